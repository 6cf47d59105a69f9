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
_LEAST_SIZE = 4
_LINE = 2048
_HUGE_VOXELS = 2e7


@compiled
def _filter_axis(
    start: int, stop: int, source: np.ndarray, firsts: np.ndarray, taps: np.ndarray, out: np.ndarray
) -> None:
    """Weighted means along the middle axis, over the values that are not NaN; NaN where they are the lesser part."""
    (_, length, inner), width, zero = source.shape, taps.shape[1], float32(0)
    flat, flat_out, covered = source.reshape(-1), out.reshape(-1), np.empty(max(inner, _LINE), float32)
    outer, position = divmod(start, len(firsts))
    row = start
    while row < stop:
        # Away from the ends, an axis that keeps its size has the same taps throughout, so many rows go as one line.
        rows = 1
        if len(firsts) == length and position >= width // 2:
            rows = max(1, min(length - width // 2 - position, stop - row, _LINE // inner))
        count, first = rows * inner, (outer * length + firsts[uint64(position)]) * inner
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
                line, share = flat[first + tap * inner : first + tap * inner + count], taps[position, tap]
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
        old, sigma = array.shape[axis], float(sigmas[2 - axis])
        new = old if size is None else int(size[2 - axis])
        if new == old and (old == 1 or sigma < 0.3):
            continue
        source = array.reshape(prod(array.shape[:axis]), old, -1)
        out = np.empty((len(source), new, source.shape[2]), np.float32)
        split_rows(
            _filter_axis, len(source) * new, source, *_taps(old, new, sigma), out, grain=1 + 100_000 // out.shape[2]
        )
        array = out.reshape(*array.shape[:axis], new, *array.shape[axis + 1 :])
    return array


def smooth(volume: Volume, sigma_mm: float) -> Volume:
    return volume.with_voxels(filter_array(volume.voxels, sigma_mm / volume.spacing))


def shrink(volume: Volume, spacing_mm: float) -> Volume:
    """The same field of view with voxels of about `spacing_mm`. Axes that are nearly that coarse stay as they are."""
    size = np.maximum(np.round(volume.size * volume.spacing / spacing_mm), _LEAST_SIZE)
    size = np.where(size < 0.8 * volume.size, size, volume.size)
    ratio = volume.size / size
    if np.all(ratio == 1):
        return volume
    # Below half a voxel a sampled Gaussian would no longer be centred where it should be.
    sigmas = np.where(ratio > 1, np.maximum(_BLUR * np.sqrt(ratio**2 - 1), 0.55), 0)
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
        # Each level comes from the one an octave finer, whichever was asked for first. A huge image takes a longer
        # first step, which spares the memory of a level that is never used.
        first_step = 3.5 if self.base.voxels.size < _HUGE_VOXELS else 7
        return self.keep(
            spacing_mm,
            lambda: shrink(self.level(spacing_mm / 2) if spacing_mm > first_step * finest else self.base, spacing_mm),
        )
