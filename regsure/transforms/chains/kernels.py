"""The inner loops of applying a transform. They follow ITK's rules, in double precision, and give its results."""

import numpy as np
from numpy import float64, uint64

from regsure.compiled import compiled, inlined

Triple = tuple[float, float, float]
Row = tuple[float, float, float, float]

_SAME_ROW = 1e-9  # In node spacings: only rounding tells two such rows apart.
_ON_THE_EDGE = 1e-11  # In node spacings. ITK counts the edge of a spline's domain as inside.


@inlined
def _rows(matrix: np.ndarray) -> tuple[Row, Row, Row]:
    """A 4x4 matrix as plain numbers, which stay in registers while a loop writes to other arrays."""
    return (
        (matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[0, 3]),
        (matrix[1, 0], matrix[1, 1], matrix[1, 2], matrix[1, 3]),
        (matrix[2, 0], matrix[2, 1], matrix[2, 2], matrix[2, 3]),
    )


@inlined
def _mapped(rows: tuple[Row, Row, Row], x: float, y: float, z: float) -> Triple:
    first, second, third = rows
    return (
        first[0] * x + first[1] * y + first[2] * z + first[3],
        second[0] * x + second[1] * y + second[2] * z + second[3],
        third[0] * x + third[1] * y + third[2] * z + third[3],
    )


@inlined
def _cubic_weights(t: float) -> Row:
    """The uniform cubic B-spline's weights of four nodes, at the fraction `t` between the middle two."""
    s = 1 - t
    return s * s * s / 6, (t * t * (3 * t - 6) + 4) / 6, (s * s * (3 * s - 6) + 4) / 6, t * t * t / 6


@inlined
def _cell(position: float, count: int, stride: int) -> tuple[uint64, uint64, float]:
    """Along one axis of a flat array: the offset of the voxel below an index, the step to the next, and the fraction.

    The edge voxel extends outwards. As in ITK, a neighbour of no weight is not read, so that its NaN does not spread.
    """
    inside = min(max(position, 0.0), count - 1.0)
    below = np.floor(inside)
    return uint64(int(below) * stride), uint64(stride if inside > below else 0), inside - below


@inlined
def _between(first: float, second: float, fraction: float) -> float:
    return float64(first) + fraction * (float64(second) - float64(first))


@compiled
def displace(
    points: np.ndarray, values: np.ndarray, to_index: np.ndarray, domain: np.ndarray, cubic: bool, extend: bool
) -> float:
    """Move `points` (n, 3), in place, by a `Lattice`. Returns the furthest move along any axis."""
    flat, (depth, height, width, _), rows = values.reshape(-1), values.shape, _rows(to_index)
    least_x, least_y, least_z = domain[0]
    most_x, most_y, most_z = domain[1]
    reach = np.inf if extend else _ON_THE_EDGE
    # The voxels of an image's row usually follow a row of the lattice. Within a cell they then share these sums
    # along y and z: the three components at each of the cell's four columns, or at a field's two.
    sums = np.zeros(12)
    last_column, last_y, last_z, furthest = -1, 0.0, 0.0, 0.0
    for i in range(len(points)):
        free_x, free_y, free_z = _mapped(rows, points[i, 0], points[i, 1], points[i, 2])
        x = min(max(free_x, least_x), most_x)
        y = min(max(free_y, least_y), most_y)
        z = min(max(free_z, least_z), most_z)
        if not abs(x - free_x) + abs(y - free_y) + abs(z - free_z) < reach:  # Also if the point is NaN.
            continue
        column = min(int(x), width - 3 if cubic else width - 1)
        if column != last_column or abs(y - last_y) + abs(z - last_z) > _SAME_ROW:
            last_column, last_y, last_z = column, y, z
            if cubic:
                row, plane = min(int(y), height - 3), min(int(z), depth - 3)
                along_y, along_z = _cubic_weights(y - row), _cubic_weights(z - plane)
                for entry in range(12):
                    sums[entry] = 0
                for k in range(4 if depth > 1 else 1):
                    layer, layer_weight = (plane - 1 + k, along_z[k]) if depth > 1 else (0, 1.0)
                    for j in range(4):
                        start = uint64(3 * ((layer * height + row - 1 + j) * width + column - 1))
                        weight = along_y[j] * layer_weight
                        for entry in range(12):
                            sums[entry] += weight * flat[start + uint64(entry)]
            else:
                at_y, sy, fy = _cell(y, height, 3 * width)
                at_z, sz, fz = _cell(z, depth, 3 * width * height)
                for entry in range(6 if column < width - 1 else 3):
                    at = at_y + at_z + uint64(3 * column + entry)
                    near, far = _between(flat[at], flat[at + sy], fy), _between(flat[at + sz], flat[at + sy + sz], fy)
                    sums[entry] = _between(near, far, fz)
        if cubic:
            w0, w1, w2, w3 = _cubic_weights(x - column)
        else:
            w1 = min(max(x, 0.0), width - 1.0) - column
            w0, w2, w3 = 1 - w1, 0.0, 0.0
        for axis in range(3):
            move = w0 * sums[axis] + w1 * sums[3 + axis] + w2 * sums[6 + axis] + w3 * sums[9 + axis]
            points[i, axis] += move
            furthest = max(furthest, abs(move))
    return furthest


@compiled
def move_linearly(points: np.ndarray, matrix: np.ndarray) -> None:
    """Send `points` (n, 3), in place, through a 4x4 matrix."""
    rows = _rows(matrix)
    for i in range(len(points)):
        points[i, 0], points[i, 1], points[i, 2] = _mapped(rows, points[i, 0], points[i, 1], points[i, 2])


@compiled
def bounding_box(points: np.ndarray) -> tuple[Triple, Triple]:
    """The least and the greatest (x, y, z) of the points."""
    x0 = y0 = z0 = np.inf
    x1 = y1 = z1 = -np.inf
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if not np.isnan(x + y + z):
            x0, y0, z0 = min(x0, x), min(y0, y), min(z0, z)
            x1, y1, z1 = max(x1, x), max(y1, y), max(z1, z)
    return (x0, y0, z0), (x1, y1, z1)


@compiled
def place_rows(first_row: int, height: int, to_world: np.ndarray, points: np.ndarray) -> None:
    """Fill `points` (row, x, 3) with the positions of a grid's rows, which are numbered through all its slices."""
    rows = _rows(to_world)
    for row in range(len(points)):
        z, y = divmod(first_row + row, height)
        for x in range(points.shape[1]):
            points[row, x, 0], points[row, x, 1], points[row, x, 2] = _mapped(rows, x, y, z)


@compiled
def read_voxels(
    voxels: np.ndarray, to_index: np.ndarray, points: np.ndarray, nearest: bool, background: float, out: np.ndarray
) -> None:
    """Fill `out` (n, channel) with `voxels` (z, y, x, channel) at `points` (n, 3), and `background` beyond them."""
    flat, (depth, height, width, channels), rows = voxels.reshape(-1), voxels.shape, _rows(to_index)
    for i in range(len(points)):
        x, y, z = _mapped(rows, points[i, 0], points[i, 1], points[i, 2])
        if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5 and -0.5 <= z < depth - 0.5):
            for channel in range(channels):
                out[i, channel] = background
            continue
        half = 0.5 if nearest else 0.0
        at_x, sx, fx = _cell(x + half, width, channels)
        at_y, sy, fy = _cell(y + half, height, channels * width)
        at_z, sz, fz = _cell(z + half, depth, channels * width * height)
        for channel in range(channels):
            at = at_x + at_y + at_z + uint64(channel)
            if nearest:
                out[i, channel] = flat[at]
                continue
            near = _between(_between(flat[at], flat[at + sx], fx), _between(flat[at + sy], flat[at + sy + sx], fx), fy)
            at += sz
            far = _between(_between(flat[at], flat[at + sx], fx), _between(flat[at + sy], flat[at + sy + sx], fx), fy)
            out[i, channel] = _between(near, far, fz)
