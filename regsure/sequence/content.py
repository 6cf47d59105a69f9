"""Choosing what to estimate on: the most telling channel, the user's mask, and not what surrounds the picture."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.errors import InputError
from regsure.imaging.files import read_image
from regsure.imaging.volume import Volume
from regsure.progress import Progress
from regsure.sequence.movie import Movie
from regsure.sequence.options import LEAST_SIDE
from regsure.sequence.sources import open_movie
from regsure.sequence.spectra import Spectra
from regsure.sequence.view import View

_SAMPLE_FRAMES = 12
_MOST_CHANNELS_TRIED = 16


def choose_view(movie: Movie, channel: int | None, mask: Any, progress: Progress) -> View:
    channels = movie.shape[1]
    if min(movie.frame_shape[1:]) < LEAST_SIDE:
        raise InputError(
            f"Frames of {movie.shape[4]} x {movie.shape[3]} pixels are too small to align; the least is "
            f"{LEAST_SIDE} x {LEAST_SIDE}. If that is not their size, name the 'axes'."
        )
    if channel is not None and channel not in range(channels):
        raise InputError(f"There is no channel {channel}. Channels count from 0, and this sequence has {channels}.")
    inside = None if mask is None else _read_mask(mask, movie)
    if inside is not None and min(View(movie, 0, inside).shape[1:]) < LEAST_SIDE:
        raise InputError(f"The mask is less than {LEAST_SIDE} pixels across. Draw it around more of the tissue.")
    notes = []
    if channel is None and channels > 1:
        channel = _most_telling_channel(movie, inside, progress)
        chosen = "the mean of the channels" if channel is None else f"channel {channel}"
        notes.append(f"Motion was estimated on {chosen}.")
    view = View(movie, channel, inside)
    if inside is None and (picture := _changing_picture(view)) is not None:
        view = View(movie, channel, picture)
        notes.append("The surround of the picture never changes, and was left out of the estimate.")
        inside = picture
    if (stuck := _stuck_pixels(view)).any():
        usable = np.ones(movie.frame_shape, bool) if inside is None else inside.copy()
        usable[tuple((np.argwhere(stuck) + view.start).T)] = False
        view = View(movie, channel, usable)
        notes.append(f"{np.count_nonzero(stuck)} hot or dead pixels were left out of the estimate.")
    view.notes = notes
    return view


def _most_telling_channel(movie: Movie, inside: np.ndarray | None, progress: Progress) -> int | None:
    """The channel in which neighbouring frames match most distinctly. None stands for the mean of all."""

    def distinctness(channel: int | None) -> float:
        progress(0, "Choosing a channel")
        view = View(movie, channel, inside)
        spectra, firsts = Spectra(view), np.minimum(view.sample(_SAMPLE_FRAMES), len(view) - 2)
        pairs = (spectra.of_images(view.read(frames, spectra.factors)) for frames in (firsts, firsts + 1))
        matches = spectra.match(*pairs)
        # Identical frames, as of a drawn overlay, match perfectly and tell nothing.
        return float(np.mean(matches.prominence * np.where(matches.scores > 0.9999, 0.01, 1)))

    if len(movie) == 1:
        return None
    return max([None, *range(min(movie.shape[1], _MOST_CHANNELS_TRIED))], key=distinctness)


def _changing_picture(view: View) -> np.ndarray | None:
    """The picture inside a surround that never changes, such as an ultrasound fan, whose edge would pin it in place.

    A still background that an object moves over is no surround: the object does not fill the same outline each time.
    """
    if len(view) < 3 or min(view.shape[1:]) < 4 * LEAST_SIDE:
        return None
    factors = view.binning(256**2 if view.shape[0] == 1 else 96**3)
    frames = np.concatenate([view.read(frame[None], factors) for frame in view.sample(_SAMPLE_FRAMES)])
    frames = frames[np.nan_to_num(np.ptp(np.nan_to_num(frames), axis=(1, 2, 3))) > 0]
    if len(frames) < 3:
        return None
    steps = frames[1:] != frames[:-1]
    changing = steps.any(axis=0)
    if not 0.1 < changing.mean() < 0.95:
        return None
    box = np.ones([3 if side > 4 else 1 for side in changing.shape], bool)
    picture = ndimage.binary_opening(ndimage.binary_closing(changing, box), box, iterations=2)
    core = ndimage.binary_erosion(picture, box)
    rim = picture & ~core & ndimage.binary_dilation(~changing, box)
    if core.mean() < 0.1 or not rim.any() or steps[:, rim].mean() < 0.7 * steps[:, core].mean():
        return None
    for axis, factor in enumerate(factors.tolist()):
        core = core.repeat(factor, axis)
    return np.pad(core, [(0, whole - part) for whole, part in zip(view.shape, core.shape, strict=True)])


def _stuck_pixels(view: View) -> np.ndarray:
    """Lone pixels that are far too bright or dark in every frame. They never move, and would outshine the tissue."""
    stuck = np.zeros(view.shape, bool)
    frames = view.read(view.sample(_SAMPLE_FRAMES))
    frames = frames[np.fmax.reduce(frames, axis=(1, 2, 3)) > np.fmin.reduce(frames, axis=(1, 2, 3))]
    if len(frames) < 2:
        return stuck
    steps = np.abs(np.diff(frames[len(frames) // 2, :, :: 1 + view.shape[1] // 64]))
    if not (usual_step := np.median(steps[steps == steps]) if (steps == steps).any() else 0):
        return stuck  # On an empty ground, lone pixels are the content.
    for least in frames.min(axis=0), -frames.max(axis=0):
        around = np.pad(least, [(0, 0), (1, 1), (1, 1)], mode="reflect")
        sides = around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]
        excess = least - reduce(np.maximum, sides)
        # A small spot of tissue lights its neighbours too.
        stuck |= (excess > 10 * usual_step) & (excess > 4 * (reduce(np.maximum, sides) - reduce(np.minimum, sides)))
    return stuck & (stuck.mean() < 0.02)


def _read_mask(source: Any, movie: Movie) -> np.ndarray:
    """True where a mask is not 0. An image with a place of its own in the world may have any grid."""
    shape = movie.frame_shape
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".tif", ".tiff"):
        with open_movie(source) as file:
            values = file.read(np.arange(len(file))).any(axis=1) if len(file) <= shape[0] else np.empty(file.shape)
    elif isinstance(source, str | os.PathLike | sitk.Image):
        volume = Volume.from_image(read_image(source))
        volume = volume.with_voxels(np.nan_to_num(volume.voxels) != 0)
        if all(map(_is_placed, (volume.to_world, movie.index_to_world))) and (volume.dimension == 3) == (shape[0] > 1):
            volume = volume.resampled(shape, movie.index_to_world)
        values = volume.voxels >= 0.5
    else:
        values = np.nan_to_num(np.asarray(source, float))
    sides = tuple(side for side in values.shape if side > 1)
    if sides not in (shape[1:], shape):
        wanted = shape if shape[0] > 1 else shape[1:]
        raise InputError(f"The mask has the shape {sides}, but a frame has {wanted}. Draw it on one frame.")
    if not values.any():
        raise InputError("The mask covers nothing of the frames. Draw it on one of them.")
    return np.broadcast_to(values.reshape(sides) != 0, shape)


def _is_placed(index_to_world: np.ndarray) -> bool:
    """Whether a grid has more than a spacing."""
    return not np.array_equal(index_to_world, np.abs(np.diag(np.diag(index_to_world))))
