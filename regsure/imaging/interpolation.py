"""Trilinear interpolation. A voxel that holds NaN is not content, and gives NaN to the points beside it."""

import numpy as np
from numpy import float32, int32, uint32, uint64

from regsure.compiled import compiled, inlined
from regsure.threads import split_rows

_ZERO, _HALF, _NAN = float32(0), float32(0.5), float32(np.nan)
_BATCH = 512  # Points that are located together, so that their fractions stay in the fastest cache.
_LEAST_POINTS_PER_THREAD = 30_000  # Fewer take less time than handing them over.


@inlined
def _locate_on_axis(position: float32, size: int) -> tuple[float32, float32]:
    """The first voxel of the cell that holds a continuous index, and the fraction of the way to the next voxel.

    Up to half a voxel outside, the border cell is extrapolated. Beyond that the fraction is NaN.
    """
    first = np.floor(position if position > _ZERO else _ZERO)
    last_cell = float32(max(size - 2, 0))
    first = first if first < last_cell else last_cell
    inside = (position >= -_HALF) & (position <= float32(size) - _HALF)
    return first, (position - first if inside else _NAN)


@compiled
def locate(
    matrix: np.ndarray, points: np.ndarray, shape: tuple[int, int, int], cells: np.ndarray, fractions: np.ndarray
) -> None:
    """Find the cell of a (z, y, x) grid that holds each of `points` (n, 3), which `matrix` sends to voxel indices.

    Fills `cells` (n,) with the flat index of the cell's first voxel, and `fractions` (3, n) with the position
    within the cell along x, y and z.
    """
    flat = points.reshape(-1)
    height, width = uint32(shape[1]), uint32(shape[2])
    # With the matrix in local variables, the compiler can vectorise the loop.
    xx, xy, xz, x_shift = matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[0, 3]
    yx, yy, yz, y_shift = matrix[1, 0], matrix[1, 1], matrix[1, 2], matrix[1, 3]
    zx, zy, zz, z_shift = matrix[2, 0], matrix[2, 1], matrix[2, 2], matrix[2, 3]
    along_x, along_y, along_z = fractions[0], fractions[1], fractions[2]
    for i in range(len(points)):
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        column, along_x[i] = _locate_on_axis(xx * x + xy * y + xz * z + x_shift, shape[2])
        row, along_y[i] = _locate_on_axis(yx * x + yy * y + yz * z + y_shift, shape[1])
        plane, along_z[i] = _locate_on_axis(zx * x + zy * y + zz * z + z_shift, shape[0])
        cells[i] = (uint32(int32(plane)) * height + uint32(int32(row))) * width + uint32(int32(column))


@inlined
def cell_strides(shape: tuple[int, ...], channels: int) -> tuple[uint64, uint64, uint64]:
    """The steps in a flat (z, y, x, channel) array to the next voxel along x, y and z; 0 along an axis of one voxel."""
    return (
        uint64(channels if shape[2] > 1 else 0),
        uint64(channels * shape[2] if shape[1] > 1 else 0),
        uint64(channels * shape[2] * shape[1] if shape[0] > 1 else 0),
    )


@inlined
def blend(
    flat: np.ndarray, first: uint64, strides: tuple[uint64, uint64, uint64], fx: float32, fy: float32, fz: float32
) -> tuple[float32, float32, float32, float32]:
    """The trilinear value at the fractions (fx, fy, fz) of a cell, and its slopes per voxel along x, y and z."""
    sx, sy, sz = strides
    # The cell's four edges along x, numbered by y and z: the value at the start of each, and its rise.
    v00, v10, v01, v11 = flat[first], flat[first + sy], flat[first + sz], flat[first + sy + sz]
    rise00, rise10 = flat[first + sx] - v00, flat[first + sy + sx] - v10
    rise01, rise11 = flat[first + sz + sx] - v01, flat[first + sy + sz + sx] - v11
    # Interpolate along x, then along y on the near and the far face, then along z.
    v00, v10, v01, v11 = v00 + fx * rise00, v10 + fx * rise10, v01 + fx * rise01, v11 + fx * rise11
    near, far = v00 + fy * (v10 - v00), v01 + fy * (v11 - v01)
    near_rise, far_rise = rise00 + fy * (rise10 - rise00), rise01 + fy * (rise11 - rise01)
    value = near + fz * (far - near)
    slope_x = near_rise + fz * (far_rise - near_rise)
    slope_y = v10 - v00 + fz * (v11 - v01 - v10 + v00)
    return value, slope_x, slope_y, far - near


@compiled
def interpolate_with_slopes(voxels: np.ndarray, cells: np.ndarray, fractions: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (4, n) with each located point's value, NaN if it has none, and its slopes by voxel index."""
    flat, strides = voxels.reshape(-1), cell_strides(voxels.shape, 1)
    for i in range(len(cells)):
        out[0, i], out[1, i], out[2, i], out[3, i] = blend(
            flat, uint64(cells[i]), strides, fractions[0, i], fractions[1, i], fractions[2, i]
        )


@compiled
def interpolate(
    start: int, stop: int, voxels: np.ndarray, matrix: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[start:stop]` with the channels of `voxels` (z, y, x, channel) at those points; NaN where none."""
    shape, channels = voxels.shape[:3], voxels.shape[3]
    flat, strides = voxels.reshape(-1), cell_strides(shape, channels)
    cells, fractions = np.empty(_BATCH, uint32), np.empty((3, _BATCH), float32)
    for first in range(start, stop, _BATCH):
        values = out[first : min(first + _BATCH, stop)]
        locate(matrix, points[first : first + len(values)], shape, cells, fractions)
        for channel in range(channels):
            for i in range(len(values)):
                cell = uint64(cells[i]) * uint64(channels) + uint64(channel)
                values[i, channel] = blend(flat, cell, strides, fractions[0, i], fractions[1, i], fractions[2, i])[0]


def sample(voxels: np.ndarray, to_index: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The channels (n, channel) of `voxels` (z, y, x, channel) at points (..., 3), indexed by the 4x4 `to_index`."""
    flat = np.require(points, np.float32, ["C", "W"]).reshape(-1, 3)
    values = np.empty((len(flat), voxels.shape[3]), np.float32)
    split_rows(
        interpolate, len(flat), voxels, to_index.astype(np.float32), flat, values, grain=_LEAST_POINTS_PER_THREAD
    )
    return values
