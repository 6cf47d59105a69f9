"""The inner loops of applying a transform. They follow ITK's rules, in double precision, and give its results."""

import numpy as np
from numpy import uint64

from regsure.compiled import compiled, inlined

_SAME_ROW = 1e-9  # In node spacings: only rounding tells two such rows apart.
_ON_THE_EDGE = 1e-11  # In node spacings. ITK counts the edge of a spline's domain as inside.


@inlined
def _cubic_weights(t: float) -> tuple[float, float, float, float]:
    """The uniform cubic B-spline's weights of four nodes, at the fraction `t` between the middle two."""
    s = 1 - t
    return s * s * s / 6, (t * t * (3 * t - 6) + 4) / 6, (s * s * (3 * s - 6) + 4) / 6, t * t * t / 6


@inlined
def _cell(position: float, count: int) -> tuple[int, int, float]:
    """The two voxels around a continuous index, and the fraction of the way between them. The edge voxel extends."""
    inside = min(max(position, 0.0), count - 1.0)
    first = int(inside)
    return first, min(first + 1, count - 1), inside - first


@inlined
def _trilinear(flat: np.ndarray, shape: tuple[int, ...], x: float, y: float, z: float, out: np.ndarray) -> None:
    """Fill `out` with the channels of a flattened (z, y, x, channel) array at a continuous index."""
    x0, x1, fx = _cell(x, shape[2])
    y0, y1, fy = _cell(y, shape[1])
    z0, z1, fz = _cell(z, shape[0])
    row, channels = shape[2] * shape[3], shape[3]
    # As in ITK, a neighbour of no weight is not read, so that its NaN does not spread.
    sx = uint64((x1 - x0) * channels if fx > 0 else 0)
    sy = uint64((y1 - y0) * row if fy > 0 else 0)
    sz = uint64((z1 - z0) * row * shape[1] if fz > 0 else 0)
    for channel in range(channels):
        at = uint64((z0 * shape[1] + y0) * row + x0 * channels + channel)
        v00, v10 = np.float64(flat[at]), np.float64(flat[at + sy])
        v01, v11 = np.float64(flat[at + sz]), np.float64(flat[at + sy + sz])
        v00 += fx * (flat[at + sx] - v00)
        v10 += fx * (flat[at + sy + sx] - v10)
        v01 += fx * (flat[at + sz + sx] - v01)
        v11 += fx * (flat[at + sy + sz + sx] - v11)
        near, far = v00 + fy * (v10 - v00), v01 + fy * (v11 - v01)
        out[channel] = near + fz * (far - near)


@inlined
def _collapse(flat: np.ndarray, shape: tuple[int, ...], column: int, y: float, z: float, sums: np.ndarray) -> None:
    """Fill `sums` (12,) with the spline along y and z, for the three components at four columns from `column`."""
    row, plane = min(int(y), shape[1] - 3), min(int(z), shape[0] - 3)
    along_y, along_z = _cubic_weights(y - row), _cubic_weights(z - plane)
    is_flat = shape[0] == 1
    sums[:] = 0
    for k in range(1 if is_flat else 4):
        for j in range(4):
            weight = along_y[j] if is_flat else along_y[j] * along_z[k]
            layer = 0 if is_flat else plane - 1 + k
            start = uint64(3 * ((layer * shape[1] + row - 1 + j) * shape[2] + column))
            for i in range(12):
                sums[i] += weight * flat[start + uint64(i)]


@inlined
def _mapped(matrix: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@compiled
def displace(
    points: np.ndarray, values: np.ndarray, to_index: np.ndarray, domain: np.ndarray, cubic: bool, extend: bool
) -> None:
    """Move `points` (n, 3), in place, by a lattice's displacement. The arguments are those of `Lattice`."""
    flat, shape = values.reshape(-1), values.shape
    sums = np.zeros(12)
    last_column, last_y, last_z = -1, 0.0, 0.0
    for i in range(len(points)):
        free_x, free_y, free_z = _mapped(to_index, points[i, 0], points[i, 1], points[i, 2])
        x = min(max(free_x, domain[0, 0]), domain[1, 0])
        y = min(max(free_y, domain[0, 1]), domain[1, 1])
        z = min(max(free_z, domain[0, 2]), domain[1, 2])
        beyond = abs(x - free_x) + abs(y - free_y) + abs(z - free_z)  # NaN for a point that is not one.
        if not beyond < (np.inf if extend else _ON_THE_EDGE):
            continue
        if not cubic:
            _trilinear(flat, shape, x, y, z, sums)
            for axis in range(3):
                points[i, axis] += sums[axis]
            continue
        column = min(int(x), shape[2] - 3)
        # The voxels of an image's row usually follow a row of the lattice, and then they share these sums.
        if column != last_column or abs(y - last_y) + abs(z - last_z) > _SAME_ROW:
            _collapse(flat, shape, column - 1, y, z, sums)
            last_column, last_y, last_z = column, y, z
        w0, w1, w2, w3 = _cubic_weights(x - column)
        for axis in range(3):
            points[i, axis] += w0 * sums[axis] + w1 * sums[3 + axis] + w2 * sums[6 + axis] + w3 * sums[9 + axis]


@compiled
def place_rows(first_row: int, height: int, to_world: np.ndarray, points: np.ndarray) -> None:
    """Fill `points` (row, x, 3) with the positions of a grid's rows, which are numbered through all its slices."""
    for row in range(len(points)):
        z, y = divmod(first_row + row, height)
        for x in range(points.shape[1]):
            points[row, x, 0], points[row, x, 1], points[row, x, 2] = _mapped(to_world, x, y, z)


@compiled
def read_voxels(
    voxels: np.ndarray, to_index: np.ndarray, points: np.ndarray, nearest: bool, background: float, out: np.ndarray
) -> None:
    """Fill `out` (n, channel) with `voxels` (z, y, x, channel) at `points` (n, 3), and `background` beyond them."""
    flat, shape = voxels.reshape(-1), voxels.shape
    blended = np.zeros(shape[3])
    for i in range(len(points)):
        x, y, z = _mapped(to_index, points[i, 0], points[i, 1], points[i, 2])
        if not (-0.5 <= x < shape[2] - 0.5 and -0.5 <= y < shape[1] - 0.5 and -0.5 <= z < shape[0] - 0.5):
            for channel in range(shape[3]):
                out[i, channel] = background
        elif nearest:
            plane, row = min(int(z + 0.5), shape[0] - 1), min(int(y + 0.5), shape[1] - 1)
            column = min(int(x + 0.5), shape[2] - 1)
            for channel in range(shape[3]):
                out[i, channel] = voxels[plane, row, column, channel]
        else:
            _trilinear(flat, shape, x, y, z, blended)
            for channel in range(shape[3]):
                out[i, channel] = blended[channel]
