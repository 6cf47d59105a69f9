"""The part of a movie that motion is estimated on: one channel, inside a mask, as float32 with NaN for no data."""

import copy
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import translations
from regsure.imaging.movie import Movie
from regsure.sequence.frames.warp import binned, binned_grid
from regsure.tasks import batches, slabs, spread
from regsure.verdict import Reason

LEAST_LAYERS = 4  # No motion is sought along a thinner axis.
_PROBED_SLABS = 4  # Of a large frame, to measure how much of a pattern it holds.
_LEAST_IN_MEAN = 0.1  # Of a pattern. Its share in a frame is measured against that in the mean, which must not vanish.
_BAND_BLUR = 1 / 12  # Of the height. Levelling removes what changes faster from row to row.
_SMALL_INTEGERS = (np.uint8, np.int16, np.uint16)
_SAME_WIDTH = 1.01  # Axes whose voxels are this alike are binned together.
_RANGE_FRAMES, _RANGE_VOXELS = 8, 4001  # A sample for the range of values. Odd, so as not to fall on a few columns.


class View:
    """Shapes, spacings and shifts of a view are in (z, y, x) order. Without a `channel`, all are averaged."""

    def __init__(self, movie: Movie, channel: int | None = None, mask: np.ndarray | None = None) -> None:
        self._movie = movie
        self.channel = 0 if movie.shape[1] == 1 else channel
        self._box = tuple(slice(0, side) for side in movie.frame_shape) if mask is None else _box_around(mask)
        self._hidden = None if mask is None or mask[self._box].all() else ~mask[self._box]
        self.start = np.array([side.start for side in self._box])
        self.shape = tuple(side.stop - side.start for side in self._box)
        self.spacing = movie.spacing[::-1]
        self.centre = ((self.start + (np.array(self.shape) - 1) / 2) * self.spacing)[::-1]  # As an (x, y, z) point.
        self.notes: list[Reason] = []  # What was chosen for the user.
        self._level = 0.0
        self._scale = 1.0
        self._levelled = False
        self._pattern: np.ndarray | None = None
        self._probes: list[tuple[tuple[slice, slice], np.ndarray]] = []  # Slopes that measure the pattern in a frame.
        if movie.dtype.itemsize > 2:
            self._fit_into_float32()

    def __len__(self) -> int:
        return len(self._movie)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def moving_axes(self) -> list[int]:
        return [axis for axis, side in enumerate(self.shape) if side >= LEAST_LAYERS]

    def sample(self, count: int, most_values: int = 2**24) -> np.ndarray:
        """The indices of up to `count` frames, spread over the sequence; fewer if frames are large."""
        return spread(np.arange(len(self)), min(count, max(4, most_values // self.size)))

    def placement(self, factors: np.ndarray, margin: np.ndarray | int = 0) -> np.ndarray:
        """From the voxels of a binned frame, with a margin around it, to the frame's (x, y, z) points."""
        corner = translations((self.start - margin)[::-1])
        return np.diag([*self.spacing[::-1], 1.0]) @ corner @ binned_grid(factors[::-1])

    def check(self) -> None:
        """Raises if the work was cancelled."""
        self._movie.progress.check()

    def read(self, indices: np.ndarray, factors: Sequence[int] | np.ndarray = (1, 1, 1)) -> np.ndarray:
        """(n, z, y, x) frames, binned by `factors`."""
        return _joined([self._read_batch(some, factors) for some in batches(indices, self.size)], 0)

    def _read_batch(self, indices: np.ndarray, factors: Sequence[int] | np.ndarray) -> np.ndarray:
        frames = self._movie.read(indices)[(..., *self._box)]
        # A frame holds more or less of a pattern with the light, and a blank one holds none.
        shares = sum(
            np.nansum(_slopes(self._as_floats(frames, part)) * probe, axis=(0, 2, 3, 4)) for part, probe in self._probes
        )
        # Small integers are binned as they are, which spares a pass over all their voxels.
        plain = self._hidden is None and self._pattern is None and not self._levelled and self.channel is not None
        as_they_are = plain and frames.dtype in _SMALL_INTEGERS and max(factors) > 1
        pieces = []
        for part in slabs(self.shape, factors):
            self.check()
            images = frames[:, self.channel, *part] if as_they_are else self._as_floats(frames, part)
            if self._pattern is not None:
                images -= np.multiply.outer(shares, self._pattern[part])
            pieces.append(binned(images, factors))
        return _joined(pieces, 1 if self.shape[0] > 1 else 2)

    def _as_floats(self, frames: np.ndarray, part: tuple[slice, slice]) -> np.ndarray:
        self.check()
        images = self._one_channel(frames[(slice(None), slice(None), *part)])
        if self._movie.dtype.itemsize > 2:
            images = (images - self._level) * self._scale
        images = images.astype(np.float32, order="C", copy=False)
        if self._movie.dtype.kind == "f":
            images[np.isinf(images)] = np.nan
        if self._hidden is not None:
            images[:, self._hidden[part]] = np.nan
        return _levelled_rows(images, _BAND_BLUR * self.shape[1]) if self._levelled else images

    def levelled(self) -> "View":
        """A view in which each row has about the mean and the contrast of the rows around it."""
        view = copy.copy(self)
        view._levelled = True
        return view

    def without(self, pattern: np.ndarray, mean: np.ndarray) -> "View":
        """A view that reads the frames without `pattern`, which is a part of their `mean`."""
        parts = spread(np.array(slabs(self.shape)), _PROBED_SLABS)
        probes = [(tuple(part), np.nan_to_num(_slopes(pattern[None, *part]))) for part in parts]
        in_mean = sum(float(np.nansum(probe * _slopes(mean[None, *part]))) for part, probe in probes)
        in_itself = sum(float(np.sum(probe**2)) for _, probe in probes)
        view = copy.copy(self)
        view._pattern = pattern
        view._probes = [(part, probe / max(in_mean, _LEAST_IN_MEAN * in_itself, 1e-30)) for part, probe in probes]
        return view

    def binning(self, most_values: int, least_side: int = 16) -> np.ndarray:
        """The factors that leave at most `most_values` voxels, as near to cubes as can be."""
        factors = np.ones(3, int)
        shape = np.array(self.shape)
        while np.prod(shape // factors) > most_values:
            long_enough = shape // (factors + 1) >= least_side
            if not long_enough.any():
                break
            widths = (factors + 1) * self.spacing
            factors[long_enough & (widths <= _SAME_WIDTH * widths[long_enough].min())] += 1
        return factors

    def _one_channel(self, frames: np.ndarray) -> np.ndarray:
        if self.channel is None:
            return frames.mean(axis=1, dtype=np.result_type(frames.dtype, np.float32))
        return frames[:, self.channel]

    def _fit_into_float32(self) -> None:
        """Wide types may hold values whose squares overflow, or whose differences vanish, in float32."""
        places = (
            np.unravel_index(np.arange(0, self.size, 1 + self.size // _RANGE_VOXELS), self.shape) + self.start[:, None]
        )
        values = np.concatenate(
            [self._one_channel(self._movie.read(index[None])[..., *places]) for index in self.sample(_RANGE_FRAMES)]
        )
        values = values[np.isfinite(values)].astype(float)
        if values.size:
            self._level = float(np.median(values))
            self._scale = 1 / max(float(np.abs(values - self._level).max()) or 1.0, 1e-30)


def _joined(parts: list[np.ndarray], axis: int) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _levelled_rows(images: np.ndarray, blur: float) -> np.ndarray:
    seen = ~np.isnan(images)
    counts = seen.sum(axis=3, keepdims=True, dtype=np.float32)
    means = np.nansum(images, axis=3, keepdims=True) / np.maximum(counts, 1)
    centred = images - means
    contrasts = np.sqrt(np.nansum(centred**2, axis=3, keepdims=True) / np.maximum(counts, 1))
    sums = ndimage.gaussian_filter1d(np.stack([counts, counts * means, counts * contrasts]), blur, axis=3)
    usual_means, usual_contrasts = sums[1:] / np.maximum(sums[0], 1e-30)
    return centred / np.maximum(contrasts, 1e-30) * usual_contrasts + usual_means


def _slopes(images: np.ndarray) -> np.ndarray:
    """The differences along y and along x, stacked."""
    return np.stack([images[..., 1:, 1:] - images[..., :-1, 1:], images[..., 1:, 1:] - images[..., 1:, :-1]])


def _box_around(mask: np.ndarray) -> tuple[slice, ...]:
    spans = (np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)
