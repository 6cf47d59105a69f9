import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from regsure.engine.deformable.agreement import map_quickly
from regsure.imaging.geometry import apply_matrix, grid_indices
from Testing.support.splines import GRIDS, grid, random_field, random_points, through
from Testing.support.volumes import pose

every_grid = pytest.mark.parametrize("kind", GRIDS)


@every_grid
def test_the_saved_transform_maps_like_the_field_inside_and_outside(kind, tmp_path):
    field = random_field(kind, amplitude=1, shift=12)
    sitk.WriteTransform(field.sealed().to_itk(), tmp_path / "t.h5")
    saved = sitk.ReadTransform(tmp_path / "t.h5")
    inside, around = random_points(kind, margin=-0.1), random_points(kind, 500, margin=2)
    changes = np.linalg.norm(through(saved, inside) - field.map(inside), axis=1)
    assert np.percentile(changes, 90) < 0.03
    assert changes.max() < 0.5  # In a corner, where the fades of three faces meet and are smoothed.
    np.testing.assert_allclose(through(saved, around), field.sealed().map(around), atol=1e-6)
    np.testing.assert_allclose(map_quickly(field, around), field.map(around), atol=1e-3)


@every_grid
def test_dense_displacements_and_jacobians_match_the_points(kind):
    field, (shape, to_world) = random_field(kind), grid(kind)
    to_world[:3, 3] += to_world[:3, : field.dimension].sum(axis=1) / 2  # Between the nodes, where u has a slope.
    shape = tuple(max(1, side - 3) for side in shape)
    points = apply_matrix(to_world, grid_indices(shape))
    displacements = field.displacements_on(shape, to_world).reshape(field.dimension, -1).T
    np.testing.assert_allclose(displacements, field.displacements(points)[:, : field.dimension], atol=1e-4)
    changes = np.linalg.det(field.jacobians(points))
    np.testing.assert_allclose(field.volume_changes_on(shape, to_world).ravel(), changes, atol=2e-3)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(GRIDS), st.floats(0, 14), st.floats(-25, 25), st.integers(0, 1000))
def test_a_sealed_field_never_folds_and_can_be_inverted(kind, amplitude, shift, seed):
    field = random_field(kind, amplitude, seed, shift).sealed()
    points = random_points(kind, 2000, margin=0.5)
    assert not field.folds()
    assert np.linalg.det(field.jacobians(points)).min() > 0
    np.testing.assert_allclose(field.map_back(field.map(points[:200])), points[:200], atol=0.05)


@pytest.mark.parametrize("kind", ["2d", "3d-mirrored"])
def test_a_fold_is_found_and_mended_locally(kind):
    field = random_field(kind, amplitude=0.5)
    assert not field.folds()
    coefficients = field.coefficients.copy()
    coefficients[len(coefficients) // 2, 8, 8, 0] += 10
    folded, points = field.with_coefficients(coefficients), random_points(kind, 3000, margin=-0.1)
    assert folded.folds()
    moved = np.linalg.norm(folded.sealed().map(points) - folded.map(points), axis=1)
    assert np.median(moved) < 0.02 < 1 < moved.max()


@every_grid
def test_lifting_does_the_same_motion_in_other_frames(kind):
    field, points = random_field(kind).sealed(), random_points(kind)
    fixed_frame, moving_frame = pose(3, 30, 40), pose(3, 50, 10)
    lifted = field.lifted(fixed_frame, moving_frame).to_itk()
    expected = apply_matrix(moving_frame, field.map(points))
    np.testing.assert_allclose(through(lifted, apply_matrix(fixed_frame, points)), expected, atol=1e-6)
