"""Resampling kernels for batches of frames. Shifts and shapes are in (z, y, x) voxels, matrices in (x, y, z)."""

import math
from collections.abc import Sequence

import numpy as np

from regsure.compiled import compiled, inlined
from regsure.engine.bspline import BSpline
from regsure.sequence.motion import Pose, linear_part

_NO_FIELD = np.zeros((3, 0, 0, 0), np.float32)


def shifted(
    frames: np.ndarray, shifts: np.ndarray, shape: Sequence[int], fill: float = np.nan, reach: float = 0.0
) -> np.ndarray:
    """result[n, p] = frames[n, p + shifts[n]], with `fill` farther than `reach` outside the outermost voxels."""
    result = np.empty((len(frames), *shape), frames.dtype)
    _shift(np.ascontiguousarray(frames), np.ascontiguousarray(shifts, float), float(fill), float(reach), result)
    return result


def seen_through(
    pose: Pose,
    images: np.ndarray,
    images_to_world: np.ndarray,
    shape: Sequence[int],
    to_world: np.ndarray,
    fill: float = np.nan,
    reach: float = 0.0,
    nearest: bool = False,
) -> np.ndarray:
    """(..., z, y, x) images on an unrotated grid of `shape`, whose points `pose` maps into them."""
    field = _NO_FIELD
    if isinstance(pose, BSpline):
        in_voxels = pose.with_coefficients(pose.coefficients / np.diagonal(to_world)[:3])
        field = np.ascontiguousarray(in_voxels.displacements_on(shape, to_world))
    matrix = np.ascontiguousarray(np.linalg.solve(images_to_world, linear_part(pose) @ to_world))
    result = np.empty((*images.shape[:-3], *shape), images.dtype)
    for place in np.ndindex(images.shape[:-3]):
        _warp(np.ascontiguousarray(images[place]), matrix, field, float(fill), float(reach), nearest, result[place])
    return result


def binned(frames: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The means of boxes of voxels, leaving out NaN. Voxels left over at the far ends are dropped."""
    if max(factors) == 1:
        return frames
    sums = _box_sums(frames, factors)
    if not np.isnan(sums).any():
        return sums * np.float32(1 / math.prod(factors))
    seen = ~np.isnan(frames)
    with np.errstate(invalid="ignore"):
        return _box_sums(np.where(seen, frames, 0), factors) / _box_sums(seen.astype(np.float32), factors)


def _box_sums(frames: np.ndarray, factors: Sequence[int]) -> np.ndarray:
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
def _in_plane(frame: np.ndarray, z: int, y: float, x: float) -> float:
    y0, y1, along_y = _neighbours(y, frame.shape[1])
    x0, x1, along_x = _neighbours(x, frame.shape[2])
    # Unsigned indices spare the test for negative ones.
    plane, up, down, left, right = np.uint64(z), np.uint64(y0), np.uint64(y1), np.uint64(x0), np.uint64(x1)
    upper = frame[plane, up, left] + along_x * (frame[plane, up, right] - frame[plane, up, left])
    lower = frame[plane, down, left] + along_x * (frame[plane, down, right] - frame[plane, down, left])
    return upper + along_y * (lower - upper)


@compiled
def _warp(
    frame: np.ndarray, m: np.ndarray, field: np.ndarray, fill: float, reach: float, nearest: bool, result: np.ndarray
) -> None:
    depth, height, width = frame.shape
    places = np.empty((3, result.shape[2]))
    for k in range(result.shape[0]):
        for j in range(result.shape[1]):
            for axis in range(3):
                place, (a, b, c) = places[axis], (m[axis, 0], m[axis, 1], m[axis, 2])
                start = b * j + c * k + m[axis, 3]
                for i in range(len(place)):
                    place[i] = start + a * i
                if field.size:
                    along_x, along_y, along_z = field[0, k, j], field[1, k, j], field[2, k, j]
                    for i in range(len(place)):
                        place[i] += a * along_x[i] + b * along_y[i] + c * along_z[i]
            for i in range(result.shape[2]):
                x, y, z = places[0, i], places[1, i], places[2, i]
                if not (_inside(x, width, reach) & _inside(y, height, reach) & _inside(z, depth, reach)):
                    result[k, j, i] = fill
                elif nearest:
                    result[k, j, i] = frame[int(z + 0.5), int(y + 0.5), int(x + 0.5)]
                else:
                    z0, z1, weight = _neighbours(z, depth)
                    value = _in_plane(frame, z0, y, x)
                    if z1 > z0:
                        value += weight * (_in_plane(frame, z1, y, x) - value)
                    result[k, j, i] = value
