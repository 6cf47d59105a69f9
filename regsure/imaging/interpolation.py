"""Trilinear interpolation. A voxel that holds NaN is not content, and gives NaN to the points beside it."""

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined

_HALF = float32(0.5)


@inlined
def _along(position: float32, size: int) -> tuple[int, float32]:
    low = max(min(int(position), size - 2), 0)
    return low, position - float32(low)


@inlined
def locate(
    matrix: np.ndarray, points: np.ndarray, i: uint64, shape: tuple[int, ...]
) -> tuple[bool, uint64, float32, float32, float32]:
    """Whether point `i`, sent to voxel indices by `matrix`, is inside; its cell's first voxel; its place in the cell."""
    px, py, pz = points[i, 0], points[i, 1], points[i, 2]
    x = matrix[0, 0] * px + matrix[0, 1] * py + matrix[0, 2] * pz + matrix[0, 3]
    y = matrix[1, 0] * px + matrix[1, 1] * py + matrix[1, 2] * pz + matrix[1, 3]
    z = matrix[2, 0] * px + matrix[2, 1] * py + matrix[2, 2] * pz + matrix[2, 3]
    inside = (x >= -_HALF) & (x <= float32(shape[2]) - _HALF) & (y >= -_HALF) & (y <= float32(shape[1]) - _HALF)
    inside &= (z >= -_HALF) & (z <= float32(shape[0]) - _HALF)
    column, fx = _along(x, shape[2])
    row, fy = _along(y, shape[1])
    plane, fz = _along(z, shape[0])
    return inside, uint64((plane * shape[1] + row) * shape[2] + column), fx, fy, fz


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
def interpolate_with_slopes(voxels: np.ndarray, matrix: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out` with a point's value, NaN if it has none, and its slopes by voxel index."""
    flat, strides = voxels.reshape(-1), cell_strides(voxels.shape, 1)
    for point in range(len(points)):
        i = uint64(point)
        inside, first, fx, fy, fz = locate(matrix, points, i, voxels.shape)
        if inside:
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = blend(flat, first, strides, fx, fy, fz)
        else:
            out[i, 0] = np.nan


@compiled
def interpolate(
    start: int, stop: int, voxels: np.ndarray, matrix: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[start:stop]` with the values at those points, NaN where there is none."""
    flat, strides = voxels.reshape(-1), cell_strides(voxels.shape, 1)
    for point in range(start, stop):
        i = uint64(point)
        inside, first, fx, fy, fz = locate(matrix, points, i, voxels.shape)
        out[i] = blend(flat, first, strides, fx, fy, fz)[0] if inside else np.nan
