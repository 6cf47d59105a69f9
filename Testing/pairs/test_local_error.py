"""The error bound at every point. All images are simulated."""

import math
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import regsure
from regsure.imaging.geometry import apply_matrix, grid_indices, index_to_world, place
from regsure.imaging.resampling import Grid
from regsure.pairs.conclusion import conclude
from regsure.pairs.error_map import error_map_of, nodes_over, nothing_known
from regsure.pairs.judging import Judgement
from regsure.pairs.local_error.estimate import ErrorEstimate
from regsure.report.pair_record import accept, load_registration
from regsure.samples import make_pair
from regsure.samples.motion import move
from Testing.support.command import regsure as command
from Testing.support.splines import grid
from Testing.support.volumes import pushed, texture

SHAPES = {2: ((200, 200), (1, 1)), 3: ((50, 60, 60), (3, 3, 3))}


@cache
def torn(dimension, change):
    """Two images in whose first three tenths along y the tissue has moved by 15 mm, or is not the same at all."""
    shape, spacing = SHAPES[dimension]
    moving, other = (texture(shape, spacing, seed) for seed in (0, 1))
    fixed, edge = moving.voxels.copy(), 3 * shape[-2] // 10
    changed = np.roll(fixed, 15 // spacing[0], axis=2) if change == "moved" else other.voxels
    fixed[:, :edge] = changed[:, :edge]
    noise = np.random.default_rng(2).normal(0, 0.1 * fixed.std(), (2, *fixed.shape))
    return moving.with_voxels(fixed + noise[0]).to_image(), moving.with_voxels(moving.voxels + noise[1]).to_image()


def points_between(image, low, high):
    """Within those parts of the image's length along y."""
    parts = np.random.default_rng(0).uniform(0.15, 0.85, (200, image.GetDimension()))
    parts[:, 1] = np.linspace(low, high, 200)
    return parts * image.GetSize() * image.GetSpacing()


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(("change", "model"), [("moved", "rigid"), ("other", "rigid"), ("other", "deformable")])
def test_a_part_that_is_off_or_matches_nothing_is_marked_and_named(dimension, change, model):
    fixed, moving = torn(dimension, change)
    result = regsure.register(fixed, moving, model, tolerance_mm=3)
    assert result.verdict == "check"
    assert {"region_off", "next_step"} <= {reason.code for reason in result.reasons}
    assert result.worst_point[1] < 0.3 * fixed.GetHeight() * fixed.GetSpacing()[1]
    assert np.mean(result.error_at(points_between(fixed, 0.03, 0.24)) > 3) > 0.95
    assert np.mean(result.error_at(points_between(fixed, 0.55, 0.95)) <= 3) > 0.9


@pytest.mark.parametrize(("centre", "push"), [((60, 90, 70), (0, 10, 0)), ((100, 50, 90), (-6, 0, 8))])
def test_a_small_region_that_is_plainly_displaced_is_named(centre, push):
    tissue = texture((80, 80, 80), (2, 2, 2), 0)
    noise = np.random.default_rng(2).normal(0, 0.8 * tissue.voxels.std(), (2, 80, 80, 80))
    fixed, moving = (tissue.with_voxels(tissue.voxels + one).to_image() for one in noise)
    assert regsure.register(fixed, moving, tolerance_mm=3).verdict == "reliable"
    result = regsure.register(pushed(fixed, centre, push, 17), moving, tolerance_mm=3)
    assert (result.verdict, result.reasons[0].code) == ("check", "region_off")
    assert math.dist(result.worst_point, centre) < 20
    assert result.error_at([centre]) > 6


@pytest.mark.parametrize("model", ["rigid", "affine", "deformable"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_the_bound_holds_at_most_points_of_a_bent_head(dimension, model):
    pair = make_pair("head", ("T1", "T2"), "deformable", dimension=dimension, spacing=dimension - 0.5, seed=5)
    result = regsure.register(pair.fixed, pair.moving, model)
    errors = np.linalg.norm(move(result.transform, pair.fixed_points) - pair.moving_points, axis=1)
    bounds = result.error_at(pair.fixed_points)
    assert np.mean(errors <= bounds) > 0.8
    assert errors.mean() <= result.error_mm < np.median(bounds) * 2 < 20 * errors.mean()


def test_nothing_is_known_outside_the_overlap_or_of_unrelated_images():
    pair = make_pair(dimension=2, spacing=1, degrees=0, shift_mm=0)
    result = regsure.register(pair.fixed, pair.moving[: pair.moving.GetWidth() // 2, :])
    x = pair.fixed_points[:, 0] - pair.fixed.TransformIndexToPhysicalPoint((pair.fixed.GetWidth() // 2, 0))[0]
    bounds = result.error_at(pair.fixed_points)
    assert np.isinf(bounds[x > 15]).all()
    assert np.isfinite(bounds[x < -5]).all()
    assert np.mean(bounds[x < -5] < 3) > 0.9
    assert np.isinf(result.error_at([(1e6, 0)]))
    unrelated = regsure.register(*(texture((100, 100), (1, 1), seed).to_image() for seed in (1, 2)))
    assert np.isinf(sitk.GetArrayFromImage(unrelated.error_map())).all()


@pytest.mark.parametrize("thin_axis", [0, 2])
def test_an_oblique_slice_has_its_map_in_its_plane(thin_axis):
    order = [2, 0, 1] if thin_axis == 0 else [0, 1, 2]
    turn = sitk.Euler3DTransform((0, 0, 0), 0.5, -0.3, 0.2, (10, 20, 30))
    fixed, moving = (
        sitk.TransformGeometry(sitk.PermuteAxes(sitk.JoinSeries([one]), order), turn) for one in torn(2, "moved")
    )
    result = regsure.register(fixed, moving, tolerance_mm=3)
    bounds = sitk.GetArrayFromImage(sitk.PermuteAxes(result.error_map(), np.argsort(order).tolist()))[0]
    assert np.median(bounds[:50]) > 6 > 3 > np.median(bounds[100:])
    assert result.error_at([result.worst_point]) > 6


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(["2d", "2d-mirrored", "3d", "3d-oblique", "3d-mirrored"]), st.floats(3, 40), st.integers(0, 99))
def test_the_image_of_a_map_holds_the_bounds_at_its_voxels(kind, spacing, seed):
    (shape, to_world), rng = grid(kind), np.random.default_rng(seed)
    dimension = 2 if shape[0] == 1 else 3
    fixed = Grid.of(place(sitk.Image(shape[::-1][:dimension], sitk.sitkUInt8), to_world))
    voxels = apply_matrix(to_world, grid_indices(shape))
    node_shape, placement = nodes_over(fixed, voxels[rng.integers(len(voxels), size=4)], spacing)
    bounds = np.where(rng.random(node_shape) < 0.2, np.inf, rng.uniform(1, 5, node_shape))
    errors = error_map_of(bounds, placement, dimension)
    image = errors.on(fixed)
    np.testing.assert_allclose(index_to_world(image)[:dimension], to_world[:dimension], atol=1e-9)
    # A voxel that is equally near to two nodes may go to either.
    assert np.mean(np.isclose(sitk.GetArrayFromImage(image).ravel(), errors.at(voxels[:, :dimension]), 1e-4)) > 0.9
    nodes = apply_matrix(placement, grid_indices(node_shape))[:, :dimension]
    np.testing.assert_allclose(errors.at(nodes), bounds.ravel(), rtol=1e-4)


@pytest.mark.parametrize("points", [[(1, 2, 3)], [(1, np.nan)], "here", [[1, 2], [3]]])
def test_bad_points_are_refused(points):
    with pytest.raises(regsure.InputError, match="rows of 2 finite"):
        regsure.register(*torn(2, "moved")).error_at(points)


def test_the_command_writes_the_map_and_shows_it(tmp_path):
    for name, image in zip(("fixed.nrrd", "moving.nrrd"), torn(2, "moved"), strict=True):
        sitk.WriteImage(image, tmp_path / name)
    assert command("register", tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", "-o", tmp_path / "out").exit_code == 0
    stored, direct = load_registration(tmp_path / "out"), regsure.register(*torn(2, "moved"))
    points = points_between(torn(2, "moved")[0], 0, 1)
    np.testing.assert_allclose(stored.error_at(points), direct.error_at(points), rtol=1e-5)
    assert stored.worst_point == pytest.approx(direct.worst_point)
    assert "Maybe over 4 mm" in (tmp_path / "out/report.html").read_text()
    assert np.isinf(accept(stored, 1).error_at(points)).all()


@pytest.mark.parametrize(
    ("mean", "far", "least", "verdict", "codes"),
    [
        (0.2, 0.0, 0.0, "reliable", ["within_tolerance"]),
        (1.0, 0.0, 0.0, "reliable", ["within_tolerance", "worst_place"]),
        (1.0, 0.05, 0.0, "check", ["region_off", "next_step", "within_tolerance"]),
        (2.001, 0.0, 0.0, "check", ["above_tolerance", "worst_place", "next_step"]),
        (1.0, 0.0, 30.0, "check", ["above_tolerance", "rival_pose"]),
        (1.0, 0.0, math.inf, "check", []),
        (None, 0.0, 0.0, "check", ["little_overlap"]),
    ],
)
def test_the_verdict_needs_both_the_mean_and_every_sizeable_region(mean, far, least, verdict, codes):
    worst = (-12.2, 30.0, -4.6), 9 * (mean or 1)
    estimate = ErrorEstimate(nothing_known(Grid.of(sitk.Image(4, 4, 4, 1))), mean, far, *worst)
    conclusion = conclude(Judgement([], least), estimate, 2.0, deforms=False)
    assert (conclusion.verdict, [reason.code for reason in conclusion.reasons]) == (verdict, codes)
    if mean == 2.001:
        assert "2.001 mm at most, which is more than the tolerance of 2 mm" in conclusion.reasons[0]
        assert "R 12, P 30, I 5 mm" in conclusion.reasons[1]


def test_thick_slices_do_not_widen_the_default_tolerance_beyond_5_mm():
    pair = make_pair(spacing=(3, 3, 10))
    assert regsure.register(pair.fixed, pair.moving, effort="fast").tolerance_mm == 5
