"""Smoothing and pyramids, in physical units. Voxels without content neither spread nor darken their neighbours."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from math import ceil, prod
from typing import Any, TypeVar

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled
from regsure.imaging.volume import Volume
from regsure.threads import split_rows

Value = TypeVar("Value")

_BLUR = 0.45  # The standard deviation of a level's blur, in its voxels.
_LEAST_SHRINK_SIGMA = 0.55  # Below half a voxel a sampled Gaussian would no longer be centred where it should be.
_NEGLIGIBLE_SIGMA = 0.3  # In voxels. The neighbours would weigh less than one percent.
_LEAST_SIZE = 4  # Voxels along an axis of a level.
_WORTH_SHRINKING = 0.8  # An axis that would keep more than this part of its voxels keeps them all.
_LINE = 2048  # Values that are filtered together, so that they stay in the fastest cache.
_LEAST_VALUES_PER_THREAD = 100_000
# Up to this many times the finest spacing, a level is made from the base. A huge image takes a longer first step,
# which spares the memory of a level that is never used.
_FIRST_STEP, _HUGE_FIRST_STEP = 3.5, 7
_HUGE_VOXELS = 2e7


@compiled
def _filter_axis(
    start: int, stop: int, source: np.ndarray, firsts: np.ndarray, taps: np.ndarray, out: np.ndarray
) -> None:
    """Normalised convolution (Knutsson and Westin, 1993) along the middle axis of `source` (outer, length, inner).

    Fills the rows `start` to `stop` of `out`, counted over its first two axes, with weighted means of the values that
    are not NaN, or with NaN where those hold no more than half the weight. `firsts` and `taps` come from `_taps`.
    """
    _, length, inner = source.shape
    width = taps.shape[1]
    zero = float32(0)
    flat, flat_out = source.reshape(-1), out.reshape(-1)
    covered = np.empty(max(inner, _LINE), float32)
    outer, position = divmod(start, len(firsts))
    row = start
    while row < stop:
        # Away from the ends, an axis that keeps its size has the same taps throughout, so many rows go as one line.
        rows = 1
        if len(firsts) == length and position >= width // 2:
            rows = max(1, min(length - width // 2 - position, stop - row, _LINE // inner))
        count = rows * inner
        first = (outer * length + firsts[uint64(position)]) * inner
        if inner == 1 and len(firsts) != length:
            total = weight = zero
            for tap in range(width):
                value, share = flat[uint64(first + tap)], taps[uint64(position), tap]
                total += share * value if value == value else zero
                weight += share if value == value else zero
            flat_out[uint64(row)] = total / weight if weight > 0.5 else np.nan
        else:
            totals = flat_out[row * inner : row * inner + count]
            for k in range(count):
                totals[k] = covered[k] = zero
            for tap in range(width):
                line = flat[first + tap * inner : first + tap * inner + count]
                share = taps[position, tap]
                for k in range(count):
                    value = line[k]
                    totals[k] += share * value if value == value else zero
                    covered[k] += share if value == value else zero
            for k in range(count):
                totals[k] = totals[k] / covered[k] if covered[k] > float32(0.5) else float32(np.nan)
        row, position = row + rows, position + rows
        if position == len(firsts):
            outer, position = outer + 1, 0


@lru_cache(256)
def _taps(size: int, new_size: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """For each new voxel, the first old voxel that it draws on and the weights from there."""
    centres = (np.arange(new_size) + 0.5) * (size / new_size) - 0.5
    width = min(size, 2 * ceil(2 * sigma) + (1 if new_size == size else 2))
    firsts = np.clip(np.round(centres - (width - 1) / 2), 0, size - width).astype(np.intp)
    offsets = firsts[:, None] + np.arange(width) - centres[:, None]
    taps = np.exp(-0.5 * (offsets / sigma) ** 2)
    return firsts, (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)


def filter_array(array: np.ndarray, sigmas: np.ndarray, size: np.ndarray | None = None) -> np.ndarray:
    """Blur an array (z, y, x[, channel]) by `sigmas` voxels (x, y, z), and shrink it to `size` if given."""
    for axis in range(3):
        old = array.shape[axis]
        sigma = float(sigmas[2 - axis])
        new = old if size is None else int(size[2 - axis])
        if new == old and (old == 1 or sigma < _NEGLIGIBLE_SIGMA):
            continue
        source = array.reshape(prod(array.shape[:axis]), old, -1)
        out = np.empty((len(source), new, source.shape[2]), np.float32)
        firsts, taps = _taps(old, new, sigma)
        grain = 1 + _LEAST_VALUES_PER_THREAD // out.shape[2]
        split_rows(_filter_axis, len(source) * new, source, firsts, taps, out, grain=grain)
        array = out.reshape(*array.shape[:axis], new, *array.shape[axis + 1 :])
    return array


def smooth(volume: Volume, sigma_mm: float) -> Volume:
    return volume.with_voxels(filter_array(volume.voxels, sigma_mm / volume.spacing))


def shrink(volume: Volume, spacing_mm: float) -> Volume:
    """The same field of view with voxels of about `spacing_mm`. Axes that are nearly that coarse stay as they are."""
    size = np.maximum(np.round(volume.size * volume.spacing / spacing_mm), _LEAST_SIZE)
    return resized(volume, np.where(size < _WORTH_SHRINKING * volume.size, size, volume.size))


def resized(volume: Volume, size: np.ndarray) -> Volume:
    """The same field of view on `size` (x, y, z) voxels, blurred against aliasing."""
    ratio = volume.size / size
    if np.all(ratio == 1):
        return volume
    added_blur = _BLUR * np.sqrt(np.maximum(ratio**2 - 1, 0))
    sigmas = np.where(ratio == 1, 0, np.maximum(added_blur, _LEAST_SHRINK_SIGMA))
    to_old = np.diag([*ratio, 1.0])
    to_old[:3, 3] = (ratio - 1) / 2
    return Volume(filter_array(volume.voxels, sigmas, size), volume.to_world @ to_old)


def gradient_magnitude(volume: Volume) -> Volume:
    """The length of the gradient, per millimetre."""
    squares = np.zeros_like(volume.voxels)
    for axis in np.flatnonzero(volume.size > 1):
        squares += np.gradient(volume.voxels, np.float32(volume.spacing[axis]), axis=2 - axis) ** 2
    return volume.with_voxels(np.sqrt(squares))


class Pyramid:
    """A volume at any coarser spacing, with what is derived from it. Each is made once, and threads may share it."""

    def __init__(self, base: Volume) -> None:
        self.base = base
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def keep(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gave the first time that this key was asked for."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def level(self, spacing_mm: float) -> Volume:
        """The volume with voxels of about `spacing_mm`, or its own where they are coarser."""
        finest = self.base.spacing[: self.base.dimension].min()
        first_step = _FIRST_STEP if self.base.voxels.size < _HUGE_VOXELS else _HUGE_FIRST_STEP

        def make() -> Volume:
            # Each level comes from the one an octave finer, whichever was asked for first.
            source = self.level(spacing_mm / 2) if spacing_mm > first_step * finest else self.base
            return shrink(source, spacing_mm)

        return self.keep(spacing_mm, make)
