from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from regsure.engine.deformable.displacement_search import search_displacements
from regsure.engine.deformable.symmetric import BlockSearch, RecipeRun, both_directions
from regsure.engine.measures.table import MEASURES
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.samples import make_pair
from regsure.selection.recipes import RECIPES
from regsure.threads import limit_threads
from Testing.support.volumes import texture

SPLINE, FIELD = RECIPES["lncc+newton/bspline-sliding"], RECIPES["lncc+momentum/field-sliding"]
FIRM_SPLINE, FIRM_FIELD = RECIPES["nmi+newton/bspline"], RECIPES["ssc+momentum/field"]
either_model = pytest.mark.parametrize("recipe", [SPLINE, FIELD], ids=["bspline", "field"])
either_firm_model = pytest.mark.parametrize("recipe", [FIRM_SPLINE, FIRM_FIELD], ids=["bspline", "field"])
IDENTITY = np.eye(4)


@cache
def bent(modalities=("T1", "T2"), dimension=2, spacing=1.5):
    """Two volumes that differ by a bend of 5 mm alone, and matching (n, 3) points."""
    pair = make_pair(
        "head", modalities, "deformable", dimension=dimension, spacing=spacing, degrees=0, shift_mm=0, bend_mm=5
    )
    points = [np.pad(each, [(0, 0), (0, 3 - dimension)]) for each in (pair.fixed_points, pair.moving_points)]
    return Volume.from_image(pair.fixed), Volume.from_image(pair.moving), *points


def deform(fixed, moving, recipe):
    directions = both_directions(Pyramid(fixed), Pyramid(moving), IDENTITY)
    run = RecipeRun(recipe, directions, BlockSearch.of(directions))
    run.finish()
    transform = run.transform()
    assert not transform.folds()
    return transform


def error(transform, sources, targets):
    return np.linalg.norm(transform.map(sources) - targets, axis=1).mean()


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_recovers_a_bend(measure):
    fixed, moving, sources, targets = bent(("T2", "T2"))
    assert error(deform(fixed, moving, replace(SPLINE, measure=measure)), sources, targets) < 1.5


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_lessens_a_bend(name):
    fixed, moving, sources, targets = bent(("T2", "T2"))
    assert error(deform(fixed, moving, RECIPES[name]), sources, targets) < (4 if "stiff" in name else 2.5)


@either_model
def test_steepest_descent_recovers_a_bend(recipe):
    fixed, moving, sources, targets = bent(("T2", "T2") if recipe is FIELD else ("T1", "T2"))
    assert error(deform(fixed, moving, replace(recipe, optimizer="descent")), sources, targets) < 1.5


@either_model
def test_an_organ_that_slides_20_mm_is_captured(recipe):
    moving = texture((40, 80, 70), (2.5, 2.5, 2.5))
    fixed = moving.with_voxels(moving.voxels.copy())
    fixed.voxels[:, :, 35:] = np.roll(moving.voxels, -8, axis=1)[:, :, 35:]
    rng = np.random.default_rng(0)
    still, sliding = rng.uniform((15, 30, 15), (70, 150, 85), (2, 100, 3)) + np.array([[[0, 0, 0]], [[90, 0, 0]]])
    result = deform(fixed, moving, recipe)
    assert error(result, still, still) < 0.5
    assert error(result, sliding, sliding + np.array([0, 20, 0])) < 0.5


def test_a_chamber_in_thick_slices_contracts_to_a_third():
    y, x = np.mgrid[-60:60, -60:60] * 1.5
    radii, tissue = np.hypot(x, y), 0.1 * texture((6, 120, 120), (1.5, 1.5, 10)).voxels

    def heart(cavity):
        wall = np.sqrt(cavity**2 + 600)  # The muscle keeps its area.
        rings = 0.5 + 0.8 / (1 + np.exp(radii - cavity)) - 0.3 / (1 + np.exp(radii - wall))
        return Volume.from_array(rings + tissue, (1.5, 1.5, 10))

    angles = np.linspace(0, 6, 20)
    outline = np.column_stack([90 + 26 * np.cos(angles), 90 + 26 * np.sin(angles), np.full(20, 25)])
    carried = deform(heart(26), heart(15), RECIPES["lncc+momentum/field-contraction"]).map(outline)
    assert np.linalg.norm(carried[:, :2] - 90, axis=1) == pytest.approx(15, abs=1)


def test_search_finds_a_shift_between_voxels():
    fixed = texture((120, 120), (1, 1), blur_mm=2)
    shift = np.eye(4)
    shift[:2, 3] = 8.6, -5.1
    matches = search_displacements(Pyramid(fixed), Pyramid(Volume(-fixed.voxels, shift)), lambda points: points, 1.5)
    np.testing.assert_allclose(np.median(matches.targets - matches.centres, axis=0), shift[:3, 3], atol=0.3)
    assert matches.support > 0.8


@pytest.mark.parametrize(
    ("modalities", "recipe"), [(("T1", "T1"), FIRM_SPLINE), (("CT", "T2"), FIRM_SPLINE), (("T1", "T1"), FIELD)]
)
def test_an_aligned_pair_stays_aligned(modalities, recipe):
    pair = make_pair("head", modalities, "translation", dimension=2, spacing=1, shift_mm=0)
    points = np.pad(pair.fixed_points, [(0, 0), (0, 1)])
    assert error(deform(Volume.from_image(pair.fixed), Volume.from_image(pair.moving), recipe), points, points) < 0.3


@either_firm_model
@pytest.mark.parametrize("mirror", [1, -1])
def test_oblique_and_left_handed_frames_give_the_same_deformation(mirror, recipe):
    fixed, moving, sources, _ = bent(dimension=3, spacing=5)
    frame = np.eye(4)
    frame[:3, :3] = Rotation.from_rotvec([20, -15, 25], degrees=True).as_matrix() * [mirror, 1, 1]
    frame[:3, 3] = 500, -300, 200
    plain = deform(fixed, moving, recipe)
    turned = deform(*(Volume(volume.voxels, frame @ volume.to_world) for volume in (fixed, moving)), recipe)
    # Rounding draws other sample points, so the two agree to a tenth of a voxel and not exactly.
    assert error(turned, apply_matrix(frame, sources), apply_matrix(frame, plain.map(sources))) < 0.5
    volume_changes = [
        np.linalg.det(one.jacobians(at)) for one, at in ((plain, sources), (turned, apply_matrix(frame, sources)))
    ]
    assert np.abs(np.subtract(*volume_changes)).mean() < 0.05


@either_model
@pytest.mark.parametrize("small_is_fixed", [True, False])
def test_a_small_field_of_view_inside_a_large_one(small_is_fixed, recipe):
    large = texture((600, 600), (1, 1), blur_mm=1.5)
    points = np.indices((1, 80, 80)).reshape(3, -1)[::-1].T + np.array([400.0, 100, 0])
    targets = points + 2.5 * np.sin(points[:, [1, 0]] / 18) @ np.eye(2, 3)
    corner = np.eye(4)
    corner[:3, 3] = points[0]
    small = Volume(large.at(targets).reshape(1, 80, 80), corner)
    result = deform(small, large, recipe) if small_is_fixed else deform(large, small, recipe)
    assert error(result, *(points, targets)[:: 1 if small_is_fixed else -1]) < 0.5
    assert result.coefficients.size < (10_000 if recipe is SPLINE else 30_000)


@either_firm_model
def test_what_a_mask_hides_has_no_say(recipe):
    fixed, moving, sources, targets = bent()
    masked = fixed.with_voxels(np.where(np.arange(fixed.size[0]) < fixed.size[0] // 2, fixed.voxels, np.nan))
    spoilt = moving.with_voxels(moving.voxels.copy())
    spoilt.voxels[..., -moving.size[0] // 3 :] = np.roll(moving.voxels, 9, axis=1)[..., -moving.size[0] // 3 :]
    shown = ~np.isnan(masked.at(sources))
    assert error(deform(masked, spoilt, recipe), sources[shown], targets[shown]) < 1.5


def test_images_that_do_not_overlap_have_nothing_to_deform():
    fixed, moving, _, _ = bent()
    apart = np.eye(4)
    apart[0, 3] = 1000
    assert both_directions(Pyramid(fixed), Pyramid(moving), apart) is None


@either_model
def test_the_result_does_not_depend_on_the_thread_count(recipe):
    fixed, moving, _, _ = bent()
    results = []
    try:
        for threads in 1, 3:
            limit_threads(threads)
            results.append(deform(fixed, moving, recipe).coefficients)
    finally:
        limit_threads(None)
    np.testing.assert_array_equal(*results)


@either_model
def test_small_masks_far_apart_do_not_lead_to_a_huge_lattice(recipe):
    volume = texture((70, 70, 70), (1, 1, 1), blur_mm=1.5)
    islands = np.full_like(volume.voxels, np.nan)
    for corner in np.s_[:16, :16, :16], np.s_[-16:, -16:, -16:]:
        islands[corner] = volume.voxels[corner]
    result = deform(volume.with_voxels(islands), volume, recipe)
    centres = np.array([[8.0] * 3, [62.0] * 3])
    assert error(result, centres, centres) < 0.3
    assert result.counts.max() < 45
