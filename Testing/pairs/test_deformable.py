"""`register(model="deformable")` on what users bring."""

from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure.samples import make_pair, make_scan
from regsure.samples.motion import move
from regsure.selection.recipes import RECIPES
from regsure.transforms.folding import LEAST_JACOBIAN
from Testing.support.command import regsure as command
from Testing.support.volumes import texture


@cache
def slices():
    return make_pair("head", ("T1", "T2"), "deformable", dimension=2, spacing=1.5, bend_mm=5, seed=2)


def bend(fixed, moving, **options):
    return regsure.register(fixed, moving, "deformable", **options)


def test_the_saved_transform_is_compact_and_reproduces_the_saved_volume(tmp_path):
    pair = make_pair("head", ("T2", "T2"), "deformable", spacing=(3, 3, 5), bend_mm=5)
    for name, image in ("fixed.nrrd", pair.fixed), ("moving.nrrd", pair.moving):
        sitk.WriteImage(image, tmp_path / name)
    run = command(
        "register", tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", "--model=deformable", "-o", tmp_path / "out"
    )
    assert run.exit_code == 0, run.output
    transform = sitk.ReadTransform(tmp_path / "out/transform.h5")
    assert pair.error(transform) < 2.5
    assert (tmp_path / "out/transform.h5").stat().st_size < 3_000_000
    saved = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/registered.nrrd"))
    np.testing.assert_array_equal(saved, sitk.GetArrayFromImage(sitk.Resample(pair.moving, pair.fixed, transform)))


def test_the_reported_jacobians_are_those_of_the_transform():
    pair = slices()
    result = bend(pair.fixed, pair.moving, tolerance_mm=3)
    assert pair.error(result.transform) < result.error_mm < 3
    assert result.verdict == "reliable"
    points = pair.fixed_points
    columns = [move(result.transform, points + step) - move(result.transform, points - step) for step in np.eye(2) / 2]
    jacobians = np.linalg.det(np.stack(columns, axis=-1))
    low, high = result.deformation.jacobian_range
    assert 0 < low - 0.02 < jacobians.min() < jacobians.max() < high + 0.02 < 2
    assert 0 < result.deformation.inverse_consistency_mm < result.error_mm


@pytest.mark.parametrize("strategy", ["edges+blocks", "ssc+powell", "local_nmi+descent"])
def test_any_strategy_can_be_named(strategy):
    pair = slices()
    result = bend(pair.fixed, pair.moving, strategy=strategy)
    assert result.strategy.startswith(strategy.partition("+")[0])
    assert pair.error(result.transform) < 3


def test_exhaustive_effort_tries_several_deformations():
    pair = slices()
    result = bend(pair.fixed, pair.moving, effort="exhaustive")
    assert set(RECIPES) <= {candidate.name for candidate in result.candidates}
    assert pair.error(result.transform) < 1.5


def test_an_oblique_single_slice_is_bent_in_its_plane():
    pair = slices()
    turn = sitk.Euler3DTransform((0, 0, 0), 0.5, -0.3, 0.2, (10, 20, 30))

    def placed(image):
        volume = sitk.JoinSeries([image])
        volume.SetOrigin(turn.TransformPoint(volume.GetOrigin()))
        volume.SetDirection(turn.GetMatrix())
        return volume

    result = bend(placed(pair.fixed), placed(pair.moving))
    sources, targets = (move(turn, np.pad(each, [(0, 0), (0, 1)])) for each in (pair.fixed_points, pair.moving_points))
    assert np.linalg.norm(move(result.transform, sources) - targets, axis=1).mean() < 1.5
    assert result.resample(placed(pair.moving)).GetSize() == (*pair.fixed.GetSize(), 1)


def test_an_initial_transform_is_part_of_the_result():
    pair = slices()
    moving = sitk.Image(pair.moving)
    moving.SetOrigin(np.add(moving.GetOrigin(), (500, 0)))
    result = bend(pair.fixed, moving, initial=sitk.TranslationTransform(2, (500, 0)))
    assert (
        np.linalg.norm(move(result.transform, pair.fixed_points) - (500, 0) - pair.moving_points, axis=1).mean() < 1.5
    )


def test_unrelated_images_are_never_reliable():
    head, heart = (make_scan(organ, "T2", dimension=2, spacing=1.5).image for organ in ("head", "heart"))
    assert bend(head, heart, tolerance_mm=5).verdict != "reliable"


@pytest.mark.parametrize("name", ["lncc+momentum/field", "NMI + newton/bspline"])
def test_a_whole_recipe_can_be_named(name):
    pair = slices()
    result = bend(pair.fixed, pair.moving, strategy=name)
    assert result.strategy == name.casefold().replace(" ", "")
    assert pair.error(result.transform) < 3


def test_thick_slices_of_another_contrast_are_bent_within_the_bound():
    pair = make_pair("head", ("T1", "T2"), "deformable", spacing=(2, 2, 5), degrees=0, shift_mm=0, bend_mm=5)
    result = bend(pair.fixed, pair.moving)
    assert pair.error(result.transform) < min(2.0, result.error_mm)
    assert LEAST_JACOBIAN < result.deformation.jacobian_range[0] < 1 < result.deformation.jacobian_range[1] < 3


@pytest.mark.parametrize(("shape", "spacing"), [((150, 150), (1, 1)), ((30, 30, 30), (3, 3, 3))])
def test_unrelated_images_get_no_bound_and_are_barely_bent(shape, spacing):
    fixed, moving = texture(shape, spacing, 1), texture(shape, spacing, 2)
    result = bend(fixed.to_image(), moving.to_image())
    points = fixed.random_points(200, np.random.default_rng(0))[:, : len(shape)].astype(float)
    linear = result.transform.GetNthTransform(0)
    assert result.error_mm is None
    assert np.linalg.norm(move(result.transform, points) - move(linear, points), axis=1).mean() < 3


@pytest.mark.parametrize("shape", [(2, 40, 40), (3, 9, 9), (8, 8), (8, 300)])
def test_thin_and_tiny_images_stay_where_they_are(shape):
    volume = texture(shape, (1.0,) * len(shape), blur_mm=1)
    corners = volume.corners[:, : len(shape)]
    result = bend(volume.to_image(), volume.to_image())
    assert np.linalg.norm(move(result.transform, corners) - corners, axis=1).mean() < 0.2


def test_progress_rises_and_can_cancel():
    fractions = []

    def progress(fraction, message):
        fractions.append(fraction)
        if fraction > 0.5:
            raise regsure.Cancelled

    with pytest.raises(regsure.Cancelled):
        bend(slices().fixed, slices().moving, progress=progress)
    assert fractions == sorted(fractions)
