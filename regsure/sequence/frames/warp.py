"""Resampling kernels for batches of frames. Shifts and shapes are in (z, y, x) voxels, matrices in (x, y, z).

`imaging.interpolation` serves scattered points, and the fits use it. Whole frames have these kernels, which work by
rows and keep float64. With it in their place, the benchmark of small shifted frames took 60% longer, and that of
deformed ones had 8% more error.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy import uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.geometry import translations
from regsure.transforms.transform import LinearTransform, Transform

IDENTITY = LinearTransform(np.eye(4))
VOXEL_EDGE = 0.5  # As a `reach`: a voxel holds up to its edge, as in ITK.
_ROUNDING = 1e-9  # Voxels.


def shifted(
    frames: np.ndarray, shifts: np.ndarray, shape: Sequence[int], fill: float = np.nan, reach: float = 0.0
) -> np.ndarray:
    """result[n, p] = frames[n, p + shifts[n]], with `fill` farther than `reach` outside the outermost voxels."""
    result = np.empty((len(frames), *shape), frames.dtype)
    _shift(np.ascontiguousarray(frames), np.ascontiguousarray(shifts, float), float(fill), float(reach), result)
    return result


def warped(
    pose: Transform,
    images: np.ndarray,
    images_to_world: np.ndarray,
    shape: Sequence[int],
    to_world: np.ndarray,
    fill: float = np.nan,
    reach: float = 0.0,
    nearest: bool = False,
) -> np.ndarray:
    """(..., z, y, x) images resampled on a grid of `shape`, whose points `pose` maps into them.

    The grid must be parallel to a B-spline's lattice. `fill` and `reach` are as for `shifted`.
    """
    field = np.ascontiguousarray(pose.displacements_on(shape, to_world))
    field_to_index = np.ascontiguousarray(np.linalg.solve(images_to_world, pose.linear))
    matrix = np.ascontiguousarray(np.linalg.solve(images_to_world, pose.linear @ to_world))
    result = np.empty((*images.shape[:-3], *shape), images.dtype)
    for place in np.ndindex(images.shape[:-3]):
        image = np.ascontiguousarray(images[place])
        _warp(image, matrix, field, field_to_index, float(fill), float(reach), nearest, result[place])
    return result


def binned(frames: np.ndarray, factors: Sequence[int] | np.ndarray) -> np.ndarray:
    """The means of boxes of voxels, leaving out NaN. Voxels left over at the far ends are dropped."""
    if max(factors) == 1:
        return frames
    sums = _box_sums(frames, factors)
    if not np.isnan(sums).any():
        return sums * np.float32(1 / math.prod(factors))
    seen = ~np.isnan(frames)
    with np.errstate(invalid="ignore"):
        return _box_sums(np.where(seen, frames, 0), factors) / _box_sums(seen.astype(np.float32), factors)


def binned_grid(factors: np.ndarray) -> np.ndarray:
    """From the indices of voxels binned by (x, y, z) `factors` to those of the whole ones."""
    return translations((factors - 1) / 2) @ np.diag([*factors, 1.0])


def _box_sums(frames: np.ndarray, factors: Sequence[int] | np.ndarray) -> np.ndarray:
    sums = np.zeros((len(frames), *np.floor_divide(frames.shape[1:], factors)), np.result_type(frames, np.float32))
    _add_boxes(np.ascontiguousarray(frames), int(factors[0]), int(factors[1]), int(factors[2]), sums)
    return sums


@compiled
def _add_boxes(frames: np.ndarray, depth: int, height: int, width: int, sums: np.ndarray) -> None:
    """Whole rows are added up first, which the processor does many voxels at a time."""
    length = sums.shape[3]
    line = np.empty(length * width, sums.dtype)
    for n in range(len(sums)):
        for z in range(sums.shape[1]):
            for y in range(sums.shape[2]):
                line[:] = 0
                for layer in range(z * depth, (z + 1) * depth):
                    for row in range(y * height, (y + 1) * height):
                        values = frames[n, layer, row]
                        for x in range(len(line)):
                            line[x] += sums.dtype.type(values[x])
                target = sums[n, z, y]
                for offset in range(width):
                    for x in range(length):
                        target[x] += line[uint64(x * width + offset)]


@inlined
def _inside(position: float, size: int, reach: float) -> bool:
    """The last voxel's centre is inside, but its far edge is not, as in ITK."""
    end = size - 1 + reach + (_ROUNDING if reach == 0 else -_ROUNDING)
    return (position >= -reach - _ROUNDING) & (position < end)


@inlined
def _neighbours(position: float, size: int) -> tuple[int, int, float]:
    """The voxels on both sides and the second's weight. On a voxel both are it, so that no NaN leaks in."""
    position = min(max(position, 0.0), size - 1.0)
    low = int(position)
    return low, low + 1 if position > low else low, position - low


@compiled
def _shift(frames: np.ndarray, shifts: np.ndarray, fill: float, reach: float, result: np.ndarray) -> None:
    """All voxels of a frame have the same weights, so whole rows are blended: along y and z, and then along x."""
    depth, height, width = frames.shape[1:]
    line = np.empty(width + 2, frames.dtype)  # One row at the right height, with its ends repeated.
    weights = np.empty(3, frames.dtype)
    for n in range(len(frames)):
        whole = math.floor(shifts[n, 2])
        weights[2] = shifts[n, 2] - whole
        # The columns of the result that fall inside the frame.
        first = max(-whole - 1, 0)
        stop = min(width - whole, result.shape[3])
        if not _inside(first + shifts[n, 2], width, reach):
            first += 1
        if not _inside(stop - 1 + shifts[n, 2], width, reach):
            stop -= 1
        for z in range(result.shape[1]):
            z0, z1, weights[0] = _neighbours(z + shifts[n, 0], depth)
            for y in range(result.shape[2]):
                row = result[n, z, y]
                seen = _inside(z + shifts[n, 0], depth, reach) and _inside(y + shifts[n, 1], height, reach)
                if not seen or first >= stop:
                    row[:] = fill
                    continue
                y0, y1, weights[1] = _neighbours(y + shifts[n, 1], height)
                along_z, along_y, along_x = weights[0], weights[1], weights[2]
                a, b = frames[n, z0, y0], frames[n, z0, y1]
                middle = line[1:]
                for x in range(width):
                    middle[x] = a[x] + along_y * (b[x] - a[x])
                if z1 > z0:
                    a, b = frames[n, z1, y0], frames[n, z1, y1]
                    for x in range(width):
                        middle[x] += along_z * (a[x] + along_y * (b[x] - a[x]) - middle[x])
                line[0], line[width + 1] = line[1], line[width]
                left = line[first + whole + 1 :]
                right = left[1:] if along_x > 0 else left
                target = row[first:]
                for x in range(stop - first):
                    target[x] = left[x] + along_x * (right[x] - left[x])
                row[:first] = fill
                row[stop:] = fill


@inlined
def _in_plane(values: np.ndarray, first: uint64, right: uint64, down: uint64, along_x: float, along_y: float) -> float:
    """Bilinear interpolation in flat `values`. `right` and `down` are the steps to the neighbours of `first`."""
    upper = values[first] + along_x * (values[first + right] - values[first])
    lower = values[first + down] + along_x * (values[first + down + right] - values[first + down])
    return upper + along_y * (lower - upper)


@compiled
def _warp(
    frame: np.ndarray,
    matrix: np.ndarray,
    field: np.ndarray,
    field_to_index: np.ndarray,
    fill: float,
    reach: float,
    nearest: bool,
    result: np.ndarray,
) -> None:
    """Row by row: first where each voxel looks, in loops that the processor runs many at a time, then the values.

    Voxel p of `result` looks at the index matrix @ p + field_to_index @ field[:, p] of `frame`.
    """
    values = frame.reshape(-1)
    length = result.shape[2]
    sizes = frame.shape[::-1]
    strides = (1, frame.shape[2], frame.shape[2] * frame.shape[1])
    # For each voxel of a row: its position along one axis, its cell's first voxel, and whether it misses the frame.
    places = np.empty(length)
    firsts = np.empty(length, np.uint32)
    outside = np.empty(length, np.uint32)
    # Along each axis, the step to the cell's far side and that side's weight. On a voxel both are 0.
    steps = np.zeros((3, length), np.uint32)
    weights = np.zeros((3, length), frame.dtype)
    for k in range(result.shape[0]):
        for j in range(result.shape[1]):
            for i in range(length):
                firsts[i] = outside[i] = 0
            for axis in range(2 if sizes[2] == 1 else 3):
                size, stride = sizes[axis], strides[axis]
                step, weight = steps[axis], weights[axis]
                start = matrix[axis, 1] * j + matrix[axis, 2] * k + matrix[axis, 3]
                slope = matrix[axis, 0]
                for i in range(length):
                    places[i] = start + slope * np.int32(i)
                for component in range(len(field)):
                    share = field_to_index[axis, component]
                    displacements = field[component, k, j]
                    for i in range(length):
                        places[i] += share * displacements[i]
                for i in range(length):
                    outside[i] |= not _inside(places[i], size, reach)
                    place = min(max(places[i], 0.0), size - 1.0)
                    place = np.floor(place + 0.5) if nearest else place
                    low = np.int32(place)
                    firsts[i] += low * stride
                    step[i] = stride if place > low else 0
                    weight[i] = place - low
            row = result[k, j]
            for i in range(length):
                first, right, down = uint64(firsts[i]), uint64(steps[0, i]), uint64(steps[1, i])
                value = _in_plane(values, first, right, down, weights[0, i], weights[1, i])
                if steps[2, i]:
                    behind = _in_plane(values, first + uint64(steps[2, i]), right, down, weights[0, i], weights[1, i])
                    value += weights[2, i] * (behind - value)
                row[i] = fill if outside[i] else value
