"""Trilinear interpolation. A voxel that holds NaN is not content, and gives NaN to the points beside it."""

import numpy as np
from numpy import float32, int32, uint32, uint64

from regsure.compiled import compiled, inlined
from regsure.threads import split_rows

_ZERO, _HALF, _NAN = float32(0), float32(0.5), float32(np.nan)
_BATCH = 512  # Points that are located together, so that their places stay in the fastest cache.


@inlined
def _along(position: float32, size: int) -> tuple[float32, float32]:
    """The cell's first voxel and the place in the cell, which is NaN more than half a voxel outside."""
    low = np.floor(position if position > _ZERO else _ZERO)
    last = float32(max(size - 2, 0))
    low = low if low < last else last
    inside = (position >= -_HALF) & (position <= float32(size) - _HALF)
    return low, position - low if inside else _NAN


@compiled
def locate(
    matrix: np.ndarray, points: np.ndarray, shape: tuple[int, int, int], cells: np.ndarray, places: np.ndarray
) -> None:
    """Send points (n, 3) to voxel indices. `cells` gets each one's first voxel, and `places` (3, n) its place there."""
    flat, width, height = points.reshape(-1), uint32(shape[2]), uint32(shape[1])
    a, b, c, d = matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[0, 3]
    e, f, g, h = matrix[1, 0], matrix[1, 1], matrix[1, 2], matrix[1, 3]
    p, q, r, s = matrix[2, 0], matrix[2, 1], matrix[2, 2], matrix[2, 3]
    along_x, along_y, along_z = places[0], places[1], places[2]
    for i in range(len(points)):
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        column, along_x[i] = _along(a * x + b * y + c * z + d, shape[2])
        row, along_y[i] = _along(e * x + f * y + g * z + h, shape[1])
        plane, along_z[i] = _along(p * x + q * y + r * z + s, shape[0])
        cells[i] = (uint32(int32(plane)) * height + uint32(int32(row))) * width + uint32(int32(column))


@inlined
def cell_strides(shape: tuple[int, ...], channels: int) -> tuple[uint64, uint64, uint64]:
    """The steps to the next voxel along x, y and z; none along an axis of one voxel."""
    return (
        uint64(channels * (shape[2] > 1)),
        uint64(channels * shape[2] * (shape[1] > 1)),
        uint64(channels * shape[2] * shape[1] * (shape[0] > 1)),
    )


@inlined
def blend(
    flat: np.ndarray, first: uint64, strides: tuple[uint64, uint64, uint64], fx: float32, fy: float32, fz: float32
) -> tuple[float32, float32, float32, float32]:
    """The value in a cell, and its slopes along x, y and z."""
    sx, sy, sz = strides
    a, b, c, d = flat[first], flat[first + sy], flat[first + sz], flat[first + sy + sz]
    da, db = flat[first + sx] - a, flat[first + sy + sx] - b
    dc, dd = flat[first + sz + sx] - c, flat[first + sy + sz + sx] - d
    a, b, c, d = a + fx * da, b + fx * db, c + fx * dc, d + fx * dd
    near, far = a + fy * (b - a), c + fy * (d - c)
    near_x, far_x = da + fy * (db - da), dc + fy * (dd - dc)
    return near + fz * (far - near), near_x + fz * (far_x - near_x), b - a + fz * (d - c - b + a), far - near


@compiled
def interpolate_with_slopes(voxels: np.ndarray, cells: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (4, n) with each located point's value, NaN if it has none, and its slopes by voxel index."""
    flat, strides = voxels.reshape(-1), cell_strides(voxels.shape, 1)
    for i in range(len(cells)):
        out[0, i], out[1, i], out[2, i], out[3, i] = blend(
            flat, uint64(cells[i]), strides, places[0, i], places[1, i], places[2, i]
        )


@compiled
def interpolate(
    start: int, stop: int, voxels: np.ndarray, matrix: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[start:stop]` with the channels of `voxels` (z, y, x, channel) at those points; NaN where none."""
    shape, channels = voxels.shape[:3], voxels.shape[3]
    flat, strides = voxels.reshape(-1), cell_strides(shape, channels)
    cells, places = np.empty(_BATCH, uint32), np.empty((3, _BATCH), float32)
    for first in range(start, stop, _BATCH):
        values = out[first : min(first + _BATCH, stop)]
        locate(matrix, points[first : first + len(values)], shape, cells, places)
        for channel in range(channels):
            for i in range(len(values)):
                cell = uint64(cells[i]) * uint64(channels) + uint64(channel)
                values[i, channel] = blend(flat, cell, strides, places[0, i], places[1, i], places[2, i])[0]


def sample(voxels: np.ndarray, to_index: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The channels (n, channel) of `voxels` (z, y, x, channel) at the points (..., 3) that a 4x4 matrix indexes."""
    flat = np.require(points, np.float32, ["C", "W"]).reshape(-1, 3)
    values = np.empty((len(flat), voxels.shape[3]), np.float32)
    split_rows(interpolate, len(flat), voxels, to_index.astype(np.float32), flat, values, grain=30_000)
    return values
