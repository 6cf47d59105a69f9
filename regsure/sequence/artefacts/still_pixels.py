"""Pixels that stay put while the tissue moves, and would pin the frames in place."""

from functools import reduce

import numpy as np
from scipy import ndimage

from regsure.progress import Progress
from regsure.sequence.frames.movie import Movie
from regsure.sequence.frames.tasks import batches, run_tasks
from regsure.sequence.frames.view import View
from regsure.sequence.options import LEAST_SIDE

_SAMPLE_FRAMES = 12
_MOST_VALUES = 2**24  # Larger frames are binned so coarsely that single pixels do not count.
_MESSAGE = "Looking at the frames"
_STUCK_STEPS = 10  # How far a stuck pixel stands out, in usual steps from one pixel to the next.


def usable_pixels(
    movie: Movie, channel: int | None, inside: np.ndarray | None, progress: Progress
) -> tuple[np.ndarray | None, list[str]]:
    """The pixels that show tissue, or None for all; and what was left out besides what is not `inside`."""
    notes = []
    if inside is None and (inside := _changing_picture(View(movie, channel), progress)) is not None:
        notes.append("The surround of the picture never changes, and was left out of the estimate.")
    view = View(movie, channel, inside)
    if view.size > _MOST_VALUES:
        return inside, notes
    frames = _sample(view, np.ones(3, int), progress)
    for find, what in (_overlay, "Pixels of burned-in text or lines"), (_stuck_pixels, "Lone hot or dead pixels"):
        progress(0, _MESSAGE)
        if len(frames) > 1 and (still := find(frames)).any():
            inside = np.ones(movie.frame_shape, bool) if inside is None else inside.copy()
            inside[tuple((np.argwhere(still) + view.start).T)] = False
            frames[:, still] = np.nan
            notes.append(f"{what} were left out of the estimate: {still.sum():,}.")
    return inside, notes


def _sample(view: View, factors: np.ndarray, progress: Progress) -> np.ndarray:
    """Some frames that are not blank."""

    def read(indices: np.ndarray) -> np.ndarray:
        frames = view.read(indices, factors)
        return frames[np.fmax.reduce(frames, axis=(1, 2, 3)) > np.fmin.reduce(frames, axis=(1, 2, 3))]

    return np.concatenate(run_tasks(read, batches(view.sample(_SAMPLE_FRAMES), view.size), progress, _MESSAGE))


def _changing_picture(view: View, progress: Progress) -> np.ndarray | None:
    """The picture inside a surround that never changes, such as an ultrasound fan, whose edge would pin it in place.

    A still background that an object moves over is no surround: the object does not fill the same outline each time.
    """
    if len(view) < 3 or min(view.shape[1:]) < 4 * LEAST_SIDE:
        return None
    factors = view.binning(256**2 if view.shape[0] == 1 else 96**3)
    frames = _sample(view, factors, progress)
    if len(frames) < 3:
        return None
    steps = frames[1:] != frames[:-1]
    shares = steps.mean(axis=(1, 2, 3))
    steps = steps[shares <= 1.25 * np.median(shares)]  # A frame of noise changes the surround too.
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


def _overlay(frames: np.ndarray) -> np.ndarray:
    """Thin strokes that keep their value, and stand out, while the picture around them changes."""
    same = (frames[1:] == frames[0]).all(axis=0)
    if len(frames) < 4 or len(same) > 1 or not 0 < same.mean() < 0.2:  # Nobody writes into a volume.
        return np.zeros_like(same)
    low, high = np.nanquantile(frames[0].ravel()[:: 1 + same.size // 20_001], [0.001, 0.75])
    same &= (frames[0] > high) | (frames[0] == low) & (np.mean(frames[0] == low) < 1.5 * same.mean())
    strokes = same & ~ndimage.grey_opening(same, (1, 7, 7))
    strokes &= ndimage.uniform_filter(strokes * np.uint8(225), (1, 3, 3)) > 60  # Not a lone pixel.
    return np.asarray(ndimage.maximum_filter(strokes, (1, 3, 3)))  # Their edges are blended with the picture.


def _stuck_pixels(frames: np.ndarray) -> np.ndarray:
    """Lone pixels that are far too bright or dark in every frame. They never move, and would outshine the tissue."""
    stuck: np.ndarray = np.zeros(frames.shape[1:], bool)
    steps = np.abs(np.diff(frames[len(frames) // 2, :, :: 1 + stuck.shape[1] // 64]))
    if not (usual_step := np.median(steps[steps == steps]) if (steps == steps).any() else 0):
        return stuck  # On an empty ground, lone pixels are the content.
    for sign, least in (1, frames.min(axis=0)), (-1, -frames.max(axis=0)):
        around = np.pad(least, [(0, 0), (1, 1), (1, 1)], mode="reflect")
        sides = around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]
        z, y, x = np.nonzero(least - reduce(np.maximum, sides) > _STUCK_STEPS * usual_step)
        rows, columns = (np.pad(np.arange(side), 1, mode="reflect") for side in stuck.shape[1:])
        ring = sign * frames[:, z, rows[y + np.c_[[0, 2, 1, 1]]], columns[x + np.c_[[1, 1, 0, 2]]]]
        excess = sign * frames[:, z, y, x] - ring.max(axis=1)
        # A small spot of tissue does not stand so far above an even ground.
        lone = np.median(excess, axis=0) > np.maximum(
            4 * np.median(np.ptp(ring, axis=1), axis=0), _STUCK_STEPS * usual_step
        )
        stuck[z[lone], y[lone], x[lone]] = True
    return stuck & (stuck.mean() < 0.02)
