"""A transform in degrees and millimetres. Needs only what Slicer bundles."""

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from regsure.imaging.resampling import Grid

_POINTS_PER_AXIS = 9  # At which a deformation is sampled. For a linear transform the corners do.


@dataclass(frozen=True)
class MotionSummary:
    """The affine transform closest to a transform over an image, split into its parts, and what is left over."""

    center_mm: NDArray[np.float64]  # Of the image.
    translation_mm: NDArray[np.float64]  # Of that centre, along L, P and S.
    rotation_degrees: NDArray[np.float64]  # A rotation vector: its length is the angle. One value in 2D.
    stretch: NDArray[np.float64]  # Along the principal directions, largest first; negative for a mirror image.
    matrix: NDArray[np.float64]  # Homogeneous, from fixed points to moving points.
    bend_mean_mm: float
    bend_max_mm: float


def index_to_world(grid: Grid, indices: NDArray[np.float64]) -> NDArray[np.float64]:
    axes = np.reshape(grid.direction, (len(grid.size), -1)) * grid.spacing
    points: NDArray[np.float64] = indices @ axes.T + grid.origin
    return points


def _rotation_vector(rotation: NDArray[np.float64]) -> NDArray[np.float64]:
    """A rotation matrix as its axis times its angle in degrees; in 2D, the angle alone."""
    if len(rotation) == 2:
        return np.degrees([np.arctan2(rotation[1, 0], rotation[0, 0])])
    versor = sitk.VersorTransform()
    versor.SetMatrix(rotation.ravel().tolist(), 1e-6)
    *axis, cosine = np.array(versor.GetVersor()) * np.copysign(1, versor.GetVersor()[3])
    sine = np.linalg.norm(axis)
    vector: NDArray[np.float64] = np.degrees(2 * np.arctan2(sine, cosine)) * np.array(axis) / (sine or 1.0)
    return vector


def describe_motion(transform: sitk.Transform, grid: Grid) -> MotionSummary:
    steps = 2 if transform.IsLinear() else _POINTS_PER_AXIS
    # A little beyond the voxel centres, so that a single slice has a thickness and the fit is determined.
    lattice = itertools.product(*(np.linspace(-0.01, size - 0.99, steps) for size in grid.size))
    points = index_to_world(grid, np.array(list(lattice)))
    moved = np.array([transform.TransformPoint(point) for point in points.tolist()])
    center, moved_center = points.mean(axis=0), moved.mean(axis=0)
    linear = np.linalg.lstsq(points - center, moved - moved_center)[0].T
    bends = np.linalg.norm((points - center) @ linear.T + moved_center - moved, axis=1)
    # The polar decomposition. A mirror image goes into the last stretch, so that the rest is a rotation.
    left, stretch, right = np.linalg.svd(linear)
    if np.linalg.det(left @ right) < 0:
        left[:, -1] *= -1
        stretch[-1] *= -1
    matrix = np.eye(len(center) + 1)
    matrix[:-1, :-1] = linear
    matrix[:-1, -1] = moved_center - linear @ center
    rotation = _rotation_vector(left @ right)
    return MotionSummary(
        center, moved_center - center, rotation, stretch, matrix, float(bends.mean()), float(bends.max())
    )
