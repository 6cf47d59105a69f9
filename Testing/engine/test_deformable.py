from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from regsure import Cancelled
from regsure.engine.deformable.bspline_motion import map_points
from regsure.engine.deformable.displacement_search import search_displacements
from regsure.engine.deformable.symmetric import register_deformable
from regsure.engine.measures.table import MEASURES
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid, smooth
from regsure.imaging.volume import Volume
from regsure.samples import make_pair
from regsure.threads import limit_threads
from regsure.transforms.folding import LEAST_JACOBIAN

IDENTITY = np.eye(4)


@cache
def bent(modalities=("T1", "T2"), dimension=2, spacing=1.5):
    """Two volumes that differ by a bend of 5 mm alone, and matching (n, 3) points."""
    pair = make_pair(
        "head", modalities, "deformable", dimension=dimension, spacing=spacing, degrees=0, shift_mm=0, bend_mm=5
    )
    points = [np.pad(each, [(0, 0), (0, 3 - dimension)]) for each in (pair.fixed_points, pair.moving_points)]
    return Volume.from_image(pair.fixed), Volume.from_image(pair.moving), *points


def texture(shape, spacing, seed=0, blur_mm=3.0):
    return smooth(Volume.from_array(np.random.default_rng(seed).normal(size=shape), spacing), blur_mm)


def deform(fixed, moving, matrix=IDENTITY, *arguments, **options):
    return register_deformable(Pyramid(fixed), Pyramid(moving), matrix, *arguments, **options)


def error(result, sources, targets):
    return np.linalg.norm(map_points(result.spline, sources) - targets, axis=1).mean()


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_recovers_a_bend(measure):
    fixed, moving, sources, targets = bent(("T2", "T2"))
    assert error(deform(fixed, moving, IDENTITY, measure), sources, targets) < 1.5


def test_steepest_descent_recovers_a_bend():
    fixed, moving, sources, targets = bent()
    assert error(deform(fixed, moving, IDENTITY, "lncc", "descent"), sources, targets) < 1.5


def test_thick_slices_of_another_contrast_are_bent_within_the_bound():
    fixed, moving, sources, targets = bent(dimension=3, spacing=(2, 2, 5))
    result = deform(fixed, moving)
    assert error(result, sources, targets) < min(2.0, result.error_mm)
    assert LEAST_JACOBIAN < result.jacobian_range[0] < 1 < result.jacobian_range[1] < 3


def test_an_organ_that_slides_20_mm_is_captured():
    moving = texture((40, 80, 70), (2.5, 2.5, 2.5))
    fixed = moving.with_voxels(moving.voxels.copy())
    fixed.voxels[:, :, 35:] = np.roll(moving.voxels, -8, axis=1)[:, :, 35:]
    rng = np.random.default_rng(0)
    still, sliding = rng.uniform((15, 30, 15), (70, 150, 85), (2, 100, 3)) + np.array([[[0, 0, 0]], [[90, 0, 0]]])
    result = deform(fixed, moving)
    assert error(result, still, still) < 0.5
    assert error(result, sliding, sliding + np.array([0, 20, 0])) < 0.5
    assert result.jacobian_range[0] > LEAST_JACOBIAN


def test_search_finds_a_shift_between_voxels():
    fixed = texture((120, 120), (1, 1), blur_mm=2)
    shift = np.eye(4)
    shift[:2, 3] = 8.6, -5.1
    matches = search_displacements(Pyramid(fixed), Pyramid(Volume(-fixed.voxels, shift)), IDENTITY, 1.5)
    np.testing.assert_allclose(np.median(matches.displacements, axis=0), shift[:3, 3], atol=0.3)
    assert matches.support > 0.8


@pytest.mark.parametrize("modalities", [("T1", "T1"), ("CT", "T2")])
def test_an_aligned_pair_stays_aligned(modalities):
    pair = make_pair("head", modalities, "translation", dimension=2, spacing=1, shift_mm=0)
    points = np.pad(pair.fixed_points, [(0, 0), (0, 1)])
    result = deform(Volume.from_image(pair.fixed), Volume.from_image(pair.moving), IDENTITY, "nmi")
    assert error(result, points, points) < 0.3


@pytest.mark.parametrize("mirror", [1, -1])
def test_oblique_and_left_handed_frames_give_the_same_deformation(mirror):
    fixed, moving, sources, _ = bent(dimension=3, spacing=5)
    frame = np.eye(4)
    frame[:3, :3] = Rotation.from_rotvec([20, -15, 25], degrees=True).as_matrix() * [mirror, 1, 1]
    frame[:3, 3] = 500, -300, 200
    plain = deform(fixed, moving)
    turned = deform(*(Volume(volume.voxels, frame @ volume.to_world) for volume in (fixed, moving)))
    # Rounding draws other sample points, so the two agree to a tenth of a voxel and not exactly.
    assert error(turned, apply_matrix(frame, sources), apply_matrix(frame, map_points(plain.spline, sources))) < 0.5
    assert turned.jacobian_range == pytest.approx(plain.jacobian_range, abs=0.1)


@pytest.mark.parametrize("small_is_fixed", [True, False])
def test_a_small_field_of_view_inside_a_large_one(small_is_fixed):
    large = texture((600, 600), (1, 1), blur_mm=1.5)
    points = np.indices((1, 80, 80)).reshape(3, -1)[::-1].T + np.array([400.0, 100, 0])
    targets = points + 2.5 * np.sin(points[:, [1, 0]] / 18) @ np.eye(2, 3)
    corner = np.eye(4)
    corner[:3, 3] = points[0]
    small = Volume(large.at(targets).reshape(1, 80, 80), corner)
    result = deform(small, large) if small_is_fixed else deform(large, small)
    assert error(result, *(points, targets)[:: 1 if small_is_fixed else -1]) < 0.5
    assert result.spline.coefficients.size < 10_000


def test_what_a_mask_hides_has_no_say():
    fixed, moving, sources, targets = bent()
    masked = fixed.with_voxels(np.where(np.arange(fixed.size[0]) < fixed.size[0] // 2, fixed.voxels, np.nan))
    spoilt = moving.with_voxels(moving.voxels.copy())
    spoilt.voxels[..., -moving.size[0] // 3 :] = np.roll(moving.voxels, 9, axis=1)[..., -moving.size[0] // 3 :]
    shown = ~np.isnan(masked.at(sources))
    assert error(deform(masked, spoilt), sources[shown], targets[shown]) < 1.5


@pytest.mark.parametrize(("shape", "spacing"), [((150, 150), (1, 1)), ((30, 30, 30), (3, 3, 3))])
def test_unrelated_images_get_no_bound_and_are_barely_bent(shape, spacing):
    result = deform(texture(shape, spacing, 1), texture(shape, spacing, 2))
    assert result.error_mm is None
    assert result.displacement_mm < 3


def test_a_wrong_start_is_not_given_a_small_bound():
    fixed, moving, sources, targets = bent()
    wrong = np.eye(4)
    wrong[:2, 3] = 35, -25
    result = deform(fixed, moving, wrong)
    assert error(result, sources, targets) > 10
    assert result.error_mm is None or result.error_mm > 10


@pytest.mark.parametrize("shape", [(2, 40, 40), (3, 9, 9), (8, 8), (8, 300)])
def test_thin_and_tiny_images_stay_where_they_are(shape):
    volume = texture(shape, (1.0,) * len(shape), blur_mm=1)
    assert error(deform(volume, volume), volume.corners, volume.corners) < 0.2


def test_images_that_do_not_overlap_keep_the_linear_pose():
    fixed, moving, sources, _ = bent()
    apart = np.eye(4)
    apart[0, 3] = 1000
    result = deform(fixed, moving, apart)
    assert result.error_mm is None
    assert error(result, sources, apply_matrix(apart, sources)) < 1e-3


def test_the_result_does_not_depend_on_the_thread_count():
    fixed, moving, _, _ = bent()
    results = []
    try:
        for threads in 1, 3:
            limit_threads(threads)
            results.append(deform(fixed, moving).spline.coefficients)
    finally:
        limit_threads(None)
    np.testing.assert_array_equal(*results)


def test_progress_rises_and_can_cancel():
    fractions = []

    def progress(fraction, message):
        fractions.append(fraction)
        if fraction > 0.4:
            raise Cancelled

    with pytest.raises(Cancelled):
        deform(*bent()[:2], progress=progress)
    assert fractions == sorted(fractions)


def test_small_masks_far_apart_do_not_lead_to_a_huge_lattice():
    volume = texture((70, 70, 70), (1, 1, 1), blur_mm=1.5)
    islands = np.full_like(volume.voxels, np.nan)
    for corner in np.s_[:16, :16, :16], np.s_[-16:, -16:, -16:]:
        islands[corner] = volume.voxels[corner]
    result = deform(volume.with_voxels(islands), volume)
    centres = np.array([[8.0] * 3, [62.0] * 3])
    assert error(result, centres, centres) < 0.3
    assert result.spline.counts.max() < 45
