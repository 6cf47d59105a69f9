"""Resampling a movie through an alignment. Each frame is resampled once, when it is asked for."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from regsure.engine.bspline_folding import sealed
from regsure.errors import InputError, require_choice
from regsure.imaging.resampling import background_value
from regsure.sequence.canvas import Canvas
from regsure.sequence.motion import Motion, translations
from regsure.sequence.movie import Movie
from regsure.sequence.options import INTERPOLATIONS, MOST_FRAME_VALUES
from regsure.sequence.warp import seen_through, shifted

if TYPE_CHECKING:
    from regsure.sequence.result import Alignment

_REACH = 0.5  # A voxel holds up to its edge, as in ITK.


def aligned_movie(
    alignment: "Alignment",
    movie: Movie,
    canvas: str = "auto",
    *,
    interpolation: str = "linear",
    drop_poor: bool = False,
    fill: float | None = None,
) -> Movie:
    """The aligned frames on the canvas, with the movie's own type, axes and way of being written."""
    require_choice("interpolation", interpolation, INTERPOLATIONS)
    if (len(movie), movie.frame_shape) != (len(alignment), alignment.motion.shape):
        raise InputError(
            f"The alignment is for {_described(len(alignment), alignment.motion.shape)}, but this sequence has "
            f"{_described(len(movie), movie.frame_shape)}. Apply it to frames that were recorded with those."
        )
    box = alignment.canvas(canvas)
    if math.prod(box.size) * movie.shape[1] > MOST_FRAME_VALUES:
        raise InputError(f"The canvas '{box.name}' would be {box.size} voxels, which is too large. Choose 'anchor'.")
    kept = np.flatnonzero(~alignment.poor) if drop_poor else np.arange(len(movie))
    if not len(kept):
        raise InputError("Every frame is poor, so dropping the poor ones would leave none.")
    nearest = interpolation == "nearest" or movie.dtype == bool
    resampler = Resampler(alignment.motion, box, _checked_fill(fill, movie, alignment.anchor), nearest)
    return replace(
        movie.resized((len(kept), movie.shape[1], *box.shape)),
        read=lambda indices: resampler.in_own_type(movie.read(kept[indices]), kept[indices]),
        index_to_world=movie.index_to_world @ translations(np.array(box.start, float)),
        times=None if movie.times is None else movie.times[kept],
        kept=kept,
        start=box.start,
    )


class Resampler:
    """Linear interpolation never leaves the range of its inputs, so no value can turn negative or wrap around."""

    def __init__(self, motion: Motion, canvas: Canvas, fill: float, nearest: bool = False) -> None:
        self._motion, self._canvas, self._fill, self._nearest = motion, canvas, fill, nearest
        self._to_world = motion.from_voxels @ translations(np.array(canvas.start, float))
        only_shifts = motion.bends is None and (motion.matrices[:, :3, :3] == np.eye(3)).all()
        self._shifts = (motion.voxel_matrices[:, :3, 3] + canvas.start)[:, ::-1] if only_shifts else None
        if nearest and self._shifts is not None:
            self._shifts = np.floor(self._shifts + 0.5)

    def __call__(self, frames: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Resample (n, c, z, y, x) floats, which are the frames `indices`."""
        shape, motion = self._canvas.shape, self._motion
        if self._shifts is not None:
            shifts = self._shifts[indices].repeat(frames.shape[1], axis=0)
            images = shifted(frames.reshape(-1, *motion.shape), shifts, shape, self._fill, _REACH)
        else:
            warped = [self._warped(*frame) for frame in zip(frames, indices.tolist(), strict=True)]
            images = np.stack(warped) if len(warped) > 1 else warped[0]
        return images.reshape(*frames.shape[:2], *shape)

    def _warped(self, channels: np.ndarray, index: int) -> np.ndarray:
        motion = self._motion
        pose = motion.matrices[index] if (spline := motion.spline(index)) is None else sealed(spline)
        grid = self._canvas.shape, self._to_world
        return seen_through(pose, channels, motion.from_voxels, *grid, self._fill, _REACH, self._nearest)

    def in_own_type(self, frames: np.ndarray, indices: np.ndarray) -> np.ndarray:
        exact_in_single = frames.dtype.itemsize <= 2 or frames.dtype == np.float32
        images = self(frames.astype(np.float32 if exact_in_single else float, copy=False), indices)
        if frames.dtype.kind == "f":
            return images.astype(frames.dtype, copy=False)
        if frames.dtype.itemsize == 8:  # The largest of these types rounds up to a float that is out of range.
            np.minimum(images, np.nextafter(float(np.iinfo(frames.dtype).max), 0), out=images)
        return np.rint(images, out=images).astype(frames.dtype)


def _checked_fill(fill: float | None, movie: Movie, anchor: int) -> float:
    if fill is None:
        if movie.dtype.kind in "ub" or movie.dtype.itemsize == 1:
            return 0.0
        return background_value(sitk.GetImageFromArray(movie.read(np.array([anchor]))[0, 0].astype(float)))
    if movie.dtype.kind in "ui" and not np.iinfo(movie.dtype).min <= fill <= np.iinfo(movie.dtype).max:
        raise InputError(f"Frames of type {movie.dtype} cannot hold the fill value {fill}. Choose another.")
    return float(fill)


def _described(count: int, shape: tuple[int, ...]) -> str:
    return f"{count} frames of {' x '.join(map(str, shape[::-1] if shape[0] > 1 else shape[:0:-1]))}"
