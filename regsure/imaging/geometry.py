"""Points and 4x4 matrices. Needs only what Slicer bundles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import SimpleITK as sitk

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # From LPS to RAS, and back.


def apply_matrix(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Send points (..., 3) through a 4x4 matrix. Points (..., 2) lie in the plane z = 0."""
    width = np.shape(points)[-1]
    return points @ matrix[:width, :width].T + matrix[:width, 3]


def translations(shifts: np.ndarray) -> np.ndarray:
    """The 4x4 matrices of (..., 3) shifts."""
    matrices = np.tile(np.eye(4), (*shifts.shape[:-1], 1, 1))
    matrices[..., :3, 3] = shifts
    return matrices


def homogeneous(linear: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The 4x4 matrix of x -> linear @ x + offset, in 2D or 3D."""
    dimension = len(offset)
    matrix = np.eye(4)
    matrix[:dimension, :dimension] = linear
    matrix[:dimension, 3] = offset
    return matrix


def grid_indices(shape: Sequence[int]) -> np.ndarray:
    """The (x, y, z) index of every voxel of a (z, y, x) grid, as (n, 3) in the order of memory."""
    return np.indices(shape).reshape(3, -1)[::-1].T


def index_to_world(image: "sitk.Image") -> np.ndarray:
    """The 4x4 matrix from the first three indices of an image to LPS."""
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    return homogeneous(axes[:3, :3], np.array(image.GetOrigin()[:3]))


def place(image: "sitk.Image", to_world: np.ndarray) -> "sitk.Image":
    """Give an image the geometry of a 4x4 matrix, and return it. A fourth axis keeps its own."""
    count = min(image.GetDimension(), 3)
    spacing = np.linalg.norm(to_world[:3, :count], axis=0)
    direction = np.eye(image.GetDimension())
    direction[:count, :count] = to_world[:count, :count] / spacing
    image.SetOrigin([*to_world[:count, 3], *image.GetOrigin()[count:]])
    image.SetSpacing([*spacing, *image.GetSpacing()[count:]])
    image.SetDirection(direction.ravel().tolist())
    return image
