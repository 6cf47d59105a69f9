"""Points and 4x4 matrices. Needs only numpy."""

from collections.abc import Sequence

import numpy as np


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
