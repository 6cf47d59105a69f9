import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from regsure.engine.deformable.bspline_motion import BSplineMotion, map_points
from regsure.imaging.geometry import apply_matrix
from regsure.threads import limit_threads
from regsure.transforms.bspline_basis import in_lattice_units, lattice_jacobians
from regsure.transforms.folding import LEAST_JACOBIAN
from regsure.transforms.transform import LinearTransform
from Testing.support.splines import GRIDS, grid, random_points, random_spline, through
from Testing.support.volumes import pose

every_grid = pytest.mark.parametrize("kind", GRIDS)


def voxel_centres(shape, to_world):
    return np.indices(shape).reshape(3, -1)[::-1].T @ to_world[:3, :3].T + to_world[:3, 3]


def least_jacobian(spline):
    positions = [np.arange(1, count - 2, 0.23) if count > 1 else np.zeros(1) for count in spline.counts]
    return lattice_jacobians(in_lattice_units(spline.coefficients, spline.to_lattice), positions).min()


@every_grid
def test_saved_transform_maps_like_the_spline_inside_and_outside(kind, tmp_path):
    spline = random_spline(kind, shift=12)
    sitk.WriteTransform(spline.sealed().to_itk(), tmp_path / "t.h5")
    saved = sitk.ReadTransform(tmp_path / "t.h5")
    inside, around = random_points(kind), random_points(kind, 500, margin=2)
    np.testing.assert_allclose(through(saved, inside), map_points(spline, inside), atol=1e-3)
    np.testing.assert_allclose(through(saved, around), map_points(spline.sealed(), around), atol=1e-3)
    np.testing.assert_allclose(through(saved, around), spline.sealed().map(around), atol=1e-6)


@every_grid
def test_refining_keeps_the_mapping(kind):
    spline, points = random_spline(kind), random_points(kind, margin=0.3)
    finer = spline.refined(4)
    assert (finer.spacing < 4 * np.sqrt(2)).all()
    np.testing.assert_allclose(map_points(finer, points), map_points(spline, points), atol=1e-3)


@every_grid
def test_dense_displacements_and_jacobians_match_the_points(kind):
    spline, (shape, to_world) = random_spline(kind), grid(kind)
    points = voxel_centres(shape, to_world)
    bent = points.copy()
    bent[:, : spline.dimension] += spline.displacements_on(shape, to_world).reshape(spline.dimension, -1).T
    np.testing.assert_allclose(
        bent @ spline.linear[:3, :3].T + spline.linear[:3, 3], map_points(spline, points), atol=1e-3
    )
    columns = [(map_points(spline, points + step) - map_points(spline, points - step)) / 0.2 for step in np.eye(3) / 10]
    np.testing.assert_allclose(
        spline.volume_changes_on(shape, to_world).ravel(), np.linalg.det(np.stack(columns, -1)), atol=2e-3
    )


def test_dense_evaluation_refuses_a_turned_grid():
    with pytest.raises(ValueError, match="parallel"):
        random_spline("3d").displacements_on(*grid("3d-oblique"))


@every_grid
def test_derivatives_match_finite_differences(kind):
    spline, points = random_spline(kind, amplitude=7), random_points(kind)
    motion = BSplineMotion(spline, points)
    start, direction = spline.coefficients.ravel(), random_spline(kind, 1, seed=5).coefficients.ravel()
    pulls = np.random.default_rng(2).normal(size=points.shape)
    change = (motion.map(start + direction) - motion.map(start - direction)) / 2
    assert motion.pull_back(pulls) @ direction == pytest.approx(np.sum(pulls * change), abs=2e-3)
    for weights in (0, 0), (1000, 0), (0, 5):
        cost, gradient = motion.penalty(start, *weights)
        ahead, behind = (motion.penalty(start + step * direction, *weights)[0] for step in (1e-5, -1e-5))
        assert cost > 0
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-5, rel=1e-4)


def test_bending_ignores_affine_motion():
    spline = random_spline("3d-oblique")
    nodes = voxel_centres(spline.coefficients.shape[:3], spline.to_world)
    affine = nodes @ np.random.default_rng(0).normal(0, 0.1, (3, 3)) + 5
    assert BSplineMotion(spline, nodes).penalty(affine.ravel(), 1000)[0] == pytest.approx(0, abs=1e-12)


def test_results_do_not_depend_on_the_thread_count():
    spline, points = random_spline("3d"), random_points("3d", 100_000)
    motion = BSplineMotion(spline, points)
    results = []
    try:
        for threads in 1, 3:
            limit_threads(threads)
            results.append(motion.pull_back(motion.map(spline.coefficients)))
    finally:
        limit_threads(None)
    np.testing.assert_array_equal(*results)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(GRIDS), st.floats(0, 14), st.floats(-25, 25), st.integers(0, 1000))
def test_a_sealed_spline_never_folds_and_can_be_inverted(kind, amplitude, shift, seed):
    spline = random_spline(kind, amplitude, seed, shift).sealed()
    assert least_jacobian(spline) >= LEAST_JACOBIAN
    assert spline.sealed() is spline
    points = random_points(kind, margin=1)
    np.testing.assert_allclose(spline.map_back(map_points(spline, points)), points, atol=0.05)


@pytest.mark.parametrize("kind", ["2d", "3d-mirrored"])
def test_folds_are_found_and_mended_locally(kind):
    spline = random_spline(kind, amplitude=0.5).refined(4)
    assert not spline.folds()
    coefficients = spline.coefficients.copy()
    coefficients[len(coefficients) // 2, 5, 5, 0] += 30
    folded = spline.with_coefficients(coefficients)
    assert least_jacobian(folded) < 0
    assert folded.folds()
    points = random_points(kind)
    moved = np.linalg.norm(map_points(folded.sealed(), points) - map_points(folded, points), axis=1)
    assert np.median(moved) < 1e-3 < moved.max()


@every_grid
def test_lifting_does_the_same_motion_in_other_frames(kind):
    spline, points = random_spline(kind).sealed(), random_points(kind)
    fixed_frame, moving_frame = pose(3, 30, 40), pose(3, 50, 10)
    beside = points + np.array([0, 0, 7 if spline.dimension == 2 else 0])
    for transform in spline, LinearTransform(spline.linear, spline.dimension):
        lifted = transform.lifted(fixed_frame, moving_frame)
        expected = apply_matrix(moving_frame, transform.map(points) + beside - points)
        assert lifted.dimension == 3
        np.testing.assert_allclose(through(lifted.to_itk(), apply_matrix(fixed_frame, beside)), expected, atol=1e-6)


@every_grid
def test_a_transform_composed_with_its_inverse_moves_nothing(kind):
    spline, points = random_spline(kind, amplitude=1).refined(4), random_points(kind, margin=-0.3)
    for transform in spline, LinearTransform(spline.linear, spline.dimension):
        there_and_back = transform.composed(transform.inverse(), transform)
        np.testing.assert_allclose(there_and_back.map(points), points, atol=0.02)
