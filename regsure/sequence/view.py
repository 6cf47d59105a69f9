"""The part of a movie that motion is estimated on: one channel, inside a mask, as float32 with NaN for no data."""

import math
from collections.abc import Sequence

import numpy as np

from regsure.sequence.motion import translations
from regsure.sequence.movie import Movie
from regsure.sequence.tasks import spread
from regsure.sequence.warp import binned, binned_grid

LEAST_LAYERS = 4  # No motion is sought along a thinner axis.


class View:
    """Shapes, spacings and shifts of a view are in (z, y, x) order. Without a `channel`, all are averaged."""

    def __init__(self, movie: Movie, channel: int | None = None, mask: np.ndarray | None = None) -> None:
        self._movie, self.channel = movie, 0 if movie.shape[1] == 1 else channel
        self._box = tuple(slice(0, side) for side in movie.frame_shape) if mask is None else _box_around(mask)
        self._hidden = None if mask is None or mask[self._box].all() else ~mask[self._box]
        self.start = np.array([side.start for side in self._box])
        self.shape = tuple(side.stop - side.start for side in self._box)
        self.spacing = movie.spacing[::-1]
        self.centre = ((self.start + (np.array(self.shape) - 1) / 2) * self.spacing)[::-1]  # As an (x, y, z) point.
        self.notes: list[str] = []  # What was chosen for the user.
        self._level, self._scale = 0.0, 1.0
        self._pattern: tuple[np.ndarray, np.ndarray] | None = None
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

    def read(self, indices: np.ndarray, factors: Sequence[int] | np.ndarray = (1, 1, 1)) -> np.ndarray:
        """(n, z, y, x) frames, binned by `factors`."""
        frames = self._raw(indices)
        if self._movie.dtype.itemsize > 2:
            frames = (frames - self._level) * self._scale
        frames = frames.astype(np.float32, order="C", copy=False)
        if self._movie.dtype.kind == "f":
            frames[np.isinf(frames)] = np.nan
        if self._hidden is not None:
            frames[:, self._hidden] = np.nan
        if self._pattern is not None:
            pattern, probe = self._pattern
            for frame in frames:  # A frame holds more or less of it with the light, and a blank one holds none.
                frame -= np.nansum(_slopes(frame) * probe) * pattern
        return binned(frames, factors)

    def leave_out(self, pattern: np.ndarray, mean: np.ndarray) -> None:
        """From now on, read the frames without `pattern`, which is a part of their `mean`."""
        slopes = np.nan_to_num(_slopes(pattern))
        self._pattern = pattern, slopes / np.float32(max(np.nansum(slopes * _slopes(mean), dtype=float), 1e-30))

    def binning(self, most_values: int, least_side: int = 16) -> np.ndarray:
        """The factors that leave at most `most_values` voxels, as near to cubes as can be."""
        factors, shape = np.ones(3, int), np.array(self.shape)
        while np.prod(shape // factors) > most_values and (free := shape // (factors + 1) >= least_side).any():
            widths = (factors + 1) * self.spacing
            factors += free & (widths <= 1.01 * widths[free].min())
        return factors

    def _raw(self, indices: np.ndarray) -> np.ndarray:
        frames = self._movie.read(indices)[(..., *self._box)]
        if self.channel is None:
            return frames.mean(axis=1, dtype=np.result_type(frames.dtype, np.float32))
        return frames[:, self.channel]

    def _fit_into_float32(self) -> None:
        """Wide types may hold values whose squares overflow, or whose differences vanish, in float32."""
        values = np.concatenate([self._raw(index[None]).ravel()[:: 1 + self.size // 4001] for index in self.sample(8)])
        if (values := values[np.isfinite(values)].astype(float)).size:
            self._level = float(np.median(values))
            self._scale = 1 / max(float(np.abs(values - self._level).max()) or 1.0, 1e-30)


def _slopes(image: np.ndarray) -> np.ndarray:
    return np.stack([image[:, 1:, 1:] - image[:, :-1, 1:], image[:, 1:, 1:] - image[:, 1:, :-1]])


def _box_around(mask: np.ndarray) -> tuple[slice, ...]:
    spans = (np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)
