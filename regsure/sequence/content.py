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
_STUCK_STEPS = 10  # How far a stuck pixel stands out, in usual steps from one pixel to the next.


def choose_view(movie: Movie, channel: int | None, mask: Any, progress: Progress) -> View:
    channels = movie.shape[1]
    if min(movie.frame_shape[1:]) < LEAST_SIDE:
        raise InputError(
            f"Frames of {movie.shape[4]} x {movie.shape[3]} pixels are too small to align; the least is "
            f"{LEAST_SIDE} x {LEAST_SIDE}. If that is not their size, name the 'axes'."
        )
    if channel is not None and channel not in range(channels):
        raise InputError(f"There is no channel {channel}. Channels count from 0, and this sequence has {channels}.")
    inside = None if mask is None else read_mask(mask, movie)
    notes = []
    if channel is None and channels > 1:
        channel = _most_telling_channel(movie, inside, progress)
        chosen = "the mean of the channels" if channel is None else f"channel {channel}"
        notes.append(f"Motion was estimated on {chosen}.")
    usable, left_out = usable_pixels(movie, channel, inside)
    view = View(movie, channel, usable)
    view.notes = notes + left_out
    return view


def usable_pixels(movie: Movie, channel: int | None, inside: np.ndarray | None) -> tuple[np.ndarray | None, list[str]]:
    """The pixels that show tissue, or None for all; and what was left out besides what is not `inside`."""
    notes = []
    if inside is None and (inside := _changing_picture(View(movie, channel))) is not None:
        notes.append("The surround of the picture never changes, and was left out of the estimate.")
    view = View(movie, channel, inside)
    if (stuck := _stuck_pixels(view)).any():
        inside = np.ones(movie.frame_shape, bool) if inside is None else inside.copy()
        inside[tuple((np.argwhere(stuck) + view.start).T)] = False
        notes.append(f"Lone pixels that stand out in every frame were left out of the estimate: {stuck.sum()}.")
    return inside, notes


def _most_telling_channel(movie: Movie, inside: np.ndarray | None, progress: Progress) -> int | None:
    """The channel in which neighbouring frames match most distinctly. None stands for the mean of all."""

    def distinctness(channel: int | None) -> float:
        progress(0, "Choosing a channel")
        view = View(movie, channel, inside)
        spectra, firsts = Spectra(view), np.minimum(view.sample(_SAMPLE_FRAMES), len(view) - 2)
        matches = spectra.match(spectra.of_frames(firsts), spectra.of_frames(firsts + 1))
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
    picture = ndimage.grey_opening(ndimage.grey_closing(changing, box.shape), [2 * side - 1 for side in box.shape])
    # JPEG smears the picture's edge over a few pixels, so the rim is taken from farther in.
    depth = max(1, min(changing.shape[1:]) // 50)
    core = ndimage.binary_erosion(picture, box, depth, border_value=1)
    rim = ndimage.binary_dilation(core, box) & ~core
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
    for sign, least in (1, frames.min(axis=0)), (-1, -frames.max(axis=0)):
        around = np.pad(least, [(0, 0), (1, 1), (1, 1)], mode="reflect")
        sides = around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]
        z, y, x = np.nonzero(least - reduce(np.maximum, sides) > _STUCK_STEPS * usual_step)
        rows, columns = (np.pad(np.arange(side), 1, mode="reflect") for side in view.shape[1:])
        ring = sign * frames[:, z, rows[y + np.c_[[0, 2, 1, 1]]], columns[x + np.c_[[1, 1, 0, 2]]]]
        excess = sign * frames[:, z, y, x] - ring.max(axis=1)
        # A small spot of tissue does not stand so far above an even ground.
        lone = np.median(excess, axis=0) > np.maximum(
            4 * np.median(np.ptp(ring, axis=1), axis=0), _STUCK_STEPS * usual_step
        )
        stuck[z[lone], y[lone], x[lone]] = True
    return stuck & (stuck.mean() < 0.02)


def read_mask(source: Any, movie: Movie) -> np.ndarray:
    """True where a mask is not 0. A volume with a place of its own in the world may have any grid."""
    shape = movie.frame_shape
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".tif", ".tiff"):
        with open_movie(source) as file:
            values = file.read(np.arange(len(file))).any(axis=1) if len(file) <= shape[0] else np.empty(file.shape)
    elif isinstance(source, str | os.PathLike | sitk.Image):
        volume = Volume.from_image(read_image(source))
        volume = volume.with_voxels(np.nan_to_num(volume.voxels) != 0)
        if movie.placed and _is_placed(volume.to_world) and volume.dimension == 3 and shape[0] > 1:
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
    inside = np.broadcast_to(values.reshape(sides) != 0, shape)
    if min(View(movie, 0, inside).shape[1:]) < LEAST_SIDE:
        raise InputError(f"The mask is less than {LEAST_SIDE} pixels across. Draw it around more of the tissue.")
    return inside


def _is_placed(index_to_world: np.ndarray) -> bool:
    """Whether a grid has more than a spacing."""
    return not np.array_equal(index_to_world, np.abs(np.diag(np.diag(index_to_world))))
