"""The cubic B-spline basis on regular grids, one axis at a time (Unser, 1999, doi:10.1109/79.799930).

A lattice position counts nodes: position 1 is the second node.
"""

from collections.abc import Callable, Sequence

import numpy as np

# Row k holds the four node weights' coefficients of t**k, for a point at t between the middle two nodes.
_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def node_weights(positions: np.ndarray, count: int, *, slope: bool = False) -> np.ndarray:
    """The (positions, count) matrix that evaluates a row of `count` nodes, or its slope, at lattice positions."""
    if count == 1:
        return np.full((len(positions), 1), 0.0 if slope else 1.0)
    inside = np.clip(positions, 1, count - 2)
    cells = np.minimum(inside.astype(int), count - 3)
    powers = (inside - cells)[:, None] ** np.arange(4)
    weights = (powers[:, :3] * (1, 2, 3)) @ _POWERS[1:] if slope else powers @ _POWERS
    matrix = np.zeros((len(positions), count))
    np.put_along_axis(matrix, cells[:, None] + np.arange(-1, 3), weights, axis=1)
    return matrix


def linear_weights(positions: np.ndarray, count: int, *, slope: bool = False) -> np.ndarray:
    """As `node_weights`, for the B-spline of the first order: linear interpolation from the first node to the last."""
    if count == 1:
        return node_weights(positions, count, slope=slope)
    inside = np.clip(positions, 0, count - 1)
    cells = np.minimum(inside.astype(int), count - 2)
    weights = np.array([[-1, 1]]) if slope else np.column_stack([cells + 1 - inside, inside - cells])
    matrix = np.zeros((len(positions), count))
    np.put_along_axis(matrix, cells[:, None] + np.arange(2), weights, axis=1)
    return matrix


def along_axes(matrices: Sequence[np.ndarray], field: np.ndarray) -> np.ndarray:
    """Apply one matrix to each of the last three axes of `field`; the matrices come in x, y, z order."""
    along_x, along_y, along_z = (matrix.astype(field.dtype) for matrix in matrices)
    *leading, depth, height, width = field.shape
    planes = (along_z @ field.reshape(*leading, depth, -1)).reshape(*leading, -1, height, width)
    return along_y @ (planes @ along_x.T)


def in_lattice_units(coefficients: np.ndarray, to_lattice: np.ndarray) -> np.ndarray:
    """Coefficients (z, y, x, 3) in mm as (3, z, y, x), in nodes along the lattice's own axes."""
    return np.tensordot(to_lattice[:3, :3], coefficients, (1, 3))


def lattice_jacobians(
    displacements: np.ndarray, positions: Sequence[np.ndarray], basis: Callable[..., np.ndarray] = node_weights
) -> np.ndarray:
    """det(I + grad u) for (3, ..., z, y, x) coefficients in lattice units, at x, y and z lattice positions."""
    axes = list(zip(positions, displacements.shape[:-4:-1], strict=True))
    values = [basis(*axis) for axis in axes]
    slopes = [basis(*axis, slope=True) for axis in axes]
    # The columns of the Jacobian matrix: the derivatives along x, y and z.
    a, b, c = (along_axes([*values[:axis], slopes[axis], *values[axis + 1 :]], displacements) for axis in range(3))
    a[0] += 1
    b[1] += 1
    c[2] += 1
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])
