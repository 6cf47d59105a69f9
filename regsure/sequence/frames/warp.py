"""Resampling kernels for batches of frames. Shifts and shapes are in (z, y, x) voxels, matrices in (x, y, z)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.geometry import translations
from regsure.transforms.transform import LinearTransform, Transform

IDENTITY = LinearTransform(np.eye(4))


def shifted(
    frames: np.ndarray, shifts: np.ndarray, shape: Sequence[int], fill: float = np.nan, reach: float = 0.0
) -> np.ndarray:
    """result[n, p] = frames[n, p + shifts[n]], with `fill` farther than `reach` outside the outermost voxels."""
    result = np.empty((len(frames), *shape), frames.dtype)
    _shift(np.ascontiguousarray(frames), np.ascontiguousarray(shifts, float), float(fill), float(reach), result)
    return result


def seen_through(
    pose: Transform,
    images: np.ndarray,
    images_to_world: np.ndarray,
    shape: Sequence[int],
    to_world: np.ndarray,
    fill: float = np.nan,
    reach: float = 0.0,
    nearest: bool = False,
) -> np.ndarray:
    """(..., z, y, x) images on an unrotated grid of `shape`, whose points `pose` maps into them."""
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
    for axis, factor in enumerate(factors, 1):
        stop = frames.shape[axis] // factor * factor
        first, *others = (frames[(slice(None),) * axis + (slice(at, stop, factor),)] for at in range(factor))
        if others:
            frames = first + others[0]
            for other in others[1:]:
                frames += other
    return frames


@inlined
def _inside(position: float, size: int, reach: float) -> bool:
    return (position >= -reach - 1e-9) & (position < size - 1 + reach + (1e-9 if reach == 0 else -1e-9))


@inlined
def _neighbours(position: float, size: int) -> tuple[int, int, float]:
    """The voxels on both sides and the second's weight. On a voxel both are it, so that no NaN leaks in."""
    position = min(max(position, 0.0), size - 1.0)
    low = int(position)
    return low, low + (position > low), position - low


@compiled
def _shift(frames: np.ndarray, shifts: np.ndarray, fill: float, reach: float, result: np.ndarray) -> None:
    depth, height, width = frames.shape[1:]
    line = np.empty(width + 2, frames.dtype)  # One row at the right height, with its ends repeated.
    weights = np.empty(3, frames.dtype)
    for n in range(len(frames)):
        whole = math.floor(shifts[n, 2])
        weights[2] = shifts[n, 2] - whole
        first, stop = max(-whole - 1, 0), min(width - whole, result.shape[3])
        first += not _inside(first + shifts[n, 2], width, reach)
        stop -= not _inside(stop - 1 + shifts[n, 2], width, reach)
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
                a, b, middle = frames[n, z0, y0], frames[n, z0, y1], line[1:]
                for x in range(width):
                    middle[x] = a[x] + along_y * (b[x] - a[x])
                if z1 > z0:
                    a, b = frames[n, z1, y0], frames[n, z1, y1]
                    for x in range(width):
                        middle[x] += along_z * (a[x] + along_y * (b[x] - a[x]) - middle[x])
                line[0], line[width + 1] = line[1], line[width]
                left, right, target = line[first + whole + 1 :], line[first + whole + 1 + (along_x > 0) :], row[first:]
                for x in range(stop - first):
                    target[x] = left[x] + along_x * (right[x] - left[x])
                row[:first] = fill
                row[stop:] = fill


@inlined
def _in_plane(values: np.ndarray, first: uint64, right: uint64, down: uint64, along_x: float, along_y: float) -> float:
    upper = values[first] + along_x * (values[first + right] - values[first])
    lower = values[first + down] + along_x * (values[first + down + right] - values[first + down])
    return upper + along_y * (lower - upper)


@compiled
def _warp(
    frame: np.ndarray,
    m: np.ndarray,
    field: np.ndarray,
    field_to_index: np.ndarray,
    fill: float,
    reach: float,
    nearest: bool,
    result: np.ndarray,
) -> None:
    """Row by row: first where each voxel looks, in loops that the processor runs many at a time, then the values."""
    values, length = frame.reshape(-1), result.shape[2]
    sizes, strides = frame.shape[::-1], (1, frame.shape[2], frame.shape[2] * frame.shape[1])
    places, firsts, outside = np.empty(length), np.empty(length, np.uint32), np.empty(length, np.uint32)
    steps, weights = np.zeros((3, length), np.uint32), np.zeros((3, length), frame.dtype)
    for k in range(result.shape[0]):
        for j in range(result.shape[1]):
            for i in range(length):
                firsts[i] = outside[i] = 0
            for axis in range(2 if sizes[2] == 1 else 3):
                a, b, c, size, stride = m[axis, 0], m[axis, 1], m[axis, 2], sizes[axis], strides[axis]
                start, step, weight = b * j + c * k + m[axis, 3], steps[axis], weights[axis]
                for i in range(length):
                    places[i] = start + a * np.int32(i)
                for component in range(len(field)):
                    share, displacements = field_to_index[axis, component], field[component, k, j]
                    for i in range(length):
                        places[i] += share * displacements[i]
                for i in range(length):
                    outside[i] |= not _inside(places[i], size, reach)
                    place = min(max(places[i], 0.0), size - 1.0)
                    place = np.floor(place + 0.5) if nearest else place
                    low = np.int32(place)
                    firsts[i] += low * stride
                    step[i], weight[i] = stride * (place > low), place - low
            row = result[k, j]
            for i in range(length):
                first, right, down = uint64(firsts[i]), uint64(steps[0, i]), uint64(steps[1, i])
                value = _in_plane(values, first, right, down, weights[0, i], weights[1, i])
                if steps[2, i]:
                    behind = _in_plane(values, first + uint64(steps[2, i]), right, down, weights[0, i], weights[1, i])
                    value += weights[2, i] * (behind - value)
                row[i] = fill if outside[i] else value
