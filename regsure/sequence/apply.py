"""Resampling a movie through an alignment. Each frame is resampled once, when it is asked for."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.imaging.formats.dicom.source import MODALITY_TAG
from regsure.imaging.geometry import translations
from regsure.imaging.limits import MOST_FRAME_VALUES
from regsure.imaging.movie import Movie
from regsure.imaging.resampling import air_or_zero
from regsure.sequence.canvas import OutputCanvas
from regsure.sequence.frames.cubic import CubicImage, source_voxels
from regsure.sequence.frames.warp import VOXEL_EDGE, shifted, warped
from regsure.sequence.motion import SequenceMotion
from regsure.sequence.options import INTERPOLATIONS
from regsure.tasks import slabs

_BACKGROUND_SIDE = 128  # Voxels along each axis are enough to tell CT's air.


def aligned_movie(
    movie: Movie,
    motion: SequenceMotion,
    box: OutputCanvas,
    kept: np.ndarray,
    anchor: int,
    *,
    interpolation: str = "linear",
    fill: float | None = None,
) -> Movie:
    """The frames `kept`, aligned on the canvas `box`, with the movie's own type, axes and way of being written."""
    require_choice("interpolation", interpolation, INTERPOLATIONS)
    if (len(movie), movie.frame_shape) != (len(motion), motion.shape):
        raise InputError(
            f"The alignment is for {_described(len(motion), motion.shape)}, but this sequence has "
            f"{_described(len(movie), movie.frame_shape)}. Apply it to frames that were recorded with those."
        )
    if math.prod(box.size) * movie.shape[1] > MOST_FRAME_VALUES:
        raise InputError(f"The canvas '{box.name}' would be {box.size} voxels, which is too large. Choose 'anchor'.")
    if not len(kept):
        raise InputError("Every frame is poor, so dropping the poor ones would leave none.")
    interpolation = "nearest" if movie.dtype == bool else interpolation
    resampler = _Resampler(motion, box, _checked_fill(fill, movie, anchor), interpolation, movie.progress.check)
    return replace(
        movie.resized((len(kept), movie.shape[1], *box.shape)),
        read=lambda indices: resampler(movie.read(kept[indices]), kept[indices]),
        index_to_world=movie.index_to_world @ translations(np.array(box.start, float)),
        times=None if movie.times is None else movie.times[kept],
        kept=kept,
        start=box.start,
    )


class _Resampler:
    """No interpolation leaves the range of a frame's values, so no value can turn negative or wrap around."""

    def __init__(
        self, motion: SequenceMotion, canvas: OutputCanvas, fill: float, interpolation: str, check: Callable[[], None]
    ) -> None:
        self._motion = motion
        self._canvas = canvas
        self._fill = fill
        self._nearest = interpolation == "nearest"
        self._cubic = interpolation == "cubic"
        self._check = check
        # Pure shifts have a faster kernel, which takes them as (z, y, x) voxels.
        only_shifts = motion.bends is None and (motion.matrices[:, :3, :3] == np.eye(3)).all()
        self._shifts = motion.voxel_matrices[:, 2::-1, 3] if only_shifts and not self._cubic else None
        if self._nearest and self._shifts is not None:
            self._shifts = np.floor(self._shifts + 0.5)

    def __call__(self, frames: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Resample (n, c, z, y, x) frames, which are those of `indices`, and keep their type."""
        exact_in_single = frames.dtype.itemsize <= 2 or frames.dtype == np.float32
        floats = frames.astype(np.float32 if exact_in_single else float, order="C", copy=False)
        poses = [self._motion.pose(index).sealed() for index in indices.tolist()] if self._shifts is None else []
        result = np.empty((*frames.shape[:2], *self._canvas.shape), frames.dtype)
        splines = [[CubicImage(image) for image in channels] for channels in floats] if self._cubic else []
        for depths, rows in slabs(self._canvas.shape):
            self._check()
            target = result[:, :, depths, rows]
            corner = np.add(self._canvas.start, (0.0, rows.start, depths.start))
            if self._shifts is not None:
                shifts = (self._shifts[indices] + corner[::-1]).repeat(frames.shape[1], axis=0)
                images = shifted(
                    floats.reshape(-1, *frames.shape[2:]), shifts, target.shape[2:], self._fill, VOXEL_EDGE
                )
                _store(images.reshape(target.shape), target)
            else:
                to_world = self._motion.from_voxels
                slab_to_world = to_world @ translations(corner)
                for row, (pose, channels, slab) in enumerate(zip(poses, floats, target, strict=True)):
                    images = warped(
                        pose, channels, to_world, slab.shape[1:], slab_to_world, self._fill, VOXEL_EDGE, self._nearest
                    )
                    if splines:
                        places = source_voxels(pose, to_world, slab.shape[1:], slab_to_world)
                        images = np.stack(
                            [one.at(places, image) for one, image in zip(splines[row], images, strict=True)]
                        )
                    _store(images, slab)
        return result


def _store(images: np.ndarray, target: np.ndarray) -> None:
    """Copy `images` into `target`. For whole numbers, they are rounded in place first."""
    if target.dtype.kind in "ui" and target.itemsize == 8:  # Their largest rounds up to a float that is out of range.
        np.minimum(images, np.nextafter(float(np.iinfo(target.dtype).max), 0), out=images)
    target[...] = images if target.dtype.kind == "f" else np.rint(images, out=images)


def _checked_fill(fill: float | None, movie: Movie, anchor: int) -> float:
    if fill is None:
        if movie.dtype.kind in "ub" or movie.dtype.itemsize == 1:
            return 0.0
        thinned = tuple(slice(None, None, 1 + side // _BACKGROUND_SIDE) for side in movie.frame_shape)
        values = movie.read(np.array([anchor]))[0, 0][thinned]
        return air_or_zero(values, movie.metadata.get(MODALITY_TAG, ""))
    if movie.dtype.kind in "ui" and not np.iinfo(movie.dtype).min <= fill <= np.iinfo(movie.dtype).max:
        raise InputError(f"Frames of type {movie.dtype} cannot hold the fill value {fill}. Choose another.")
    return float(fill)


def _described(count: int, shape: tuple[int, ...]) -> str:
    depth, height, width = shape
    return f"{count} frames of {width} x {height}" + (f" x {depth}" if depth > 1 else "")
