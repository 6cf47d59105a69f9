"""Choosing what to estimate on: the most telling channel, inside the user's mask."""

import os
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import read_labels
from regsure.imaging.formats.itk import movie_image
from regsure.imaging.movie import Movie
from regsure.imaging.volume import Volume
from regsure.progress import Progress
from regsure.sequence.artefacts.still_pixels import usable_pixels
from regsure.sequence.drawings import is_placed, read_pages
from regsure.sequence.frames.view import View
from regsure.sequence.options import LEAST_SIDE
from regsure.sequence.spectral.spectra import Spectra
from regsure.verdict import Reason

_SAMPLE_FRAMES = 12  # Pairs of neighbours that each channel is tried on.
_MOST_CHANNELS_TRIED = 16  # Bounds the time for spectral data.
_IDENTICAL = 0.9999  # A correlation that no two noisy frames reach.
_IDENTICAL_WEIGHT = 0.01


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
        notes.append(Reason("channel_chosen", f"Motion was estimated on {chosen}."))
    usable, left_out = usable_pixels(movie, channel, inside, progress)
    view = View(movie, channel, usable)
    view.notes = notes + left_out
    return view


def _most_telling_channel(movie: Movie, inside: np.ndarray | None, progress: Progress) -> int | None:
    """The channel in which neighbouring frames match most distinctly. None stands for the mean of all."""

    def distinctness(channel: int | None) -> float:
        progress(0, "Choosing a channel")
        matches = Spectra(View(movie, channel, inside)).match_some_neighbours(_SAMPLE_FRAMES)
        # Identical frames, as of a drawn overlay, match perfectly and tell nothing.
        return float(np.mean(matches.prominence * np.where(matches.scores > _IDENTICAL, _IDENTICAL_WEIGHT, 1)))

    if len(movie) == 1:
        return None
    return max([None, *range(min(movie.shape[1], _MOST_CHANNELS_TRIED))], key=distinctness)


def read_mask(source: Any, movie: Movie) -> np.ndarray:
    """True where a mask is not 0. A volume with a place of its own in the world may have any grid."""
    shape = movie.frame_shape
    values = _mask_values(source, movie)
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


def _mask_values(source: Any, movie: Movie) -> np.ndarray:
    shape = movie.frame_shape
    if (pages := read_pages(source, shape[0])) is not None:
        return pages if len(pages) > shape[0] else np.asarray(pages.any(axis=1))
    if isinstance(source, str | os.PathLike | sitk.Image):
        drawn_on = movie_image(movie, 0) if movie.placed else None
        volume = Volume.from_image(read_labels(source, drawn_on, as_mask=True))
        volume = volume.with_voxels(np.nan_to_num(volume.voxels) != 0)
        if movie.placed and is_placed(volume.to_world) and volume.dimension == 3 and shape[0] > 1:
            volume = volume.resampled(shape, movie.index_to_world)
        return volume.voxels >= 0.5
    return np.nan_to_num(np.asarray(source, float))
