"""Pixels that stay put while the tissue moves, and would pin the frames in place."""

from functools import reduce

import numpy as np
from scipy import ndimage

from regsure.sequence.movie import Movie
from regsure.sequence.options import LEAST_SIDE
from regsure.sequence.view import View

_SAMPLE_FRAMES = 12
_STUCK_STEPS = 10  # How far a stuck pixel stands out, in usual steps from one pixel to the next.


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
