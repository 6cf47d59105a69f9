"""Pixels that stay put while the tissue moves, and would pin the frames in place."""

from functools import reduce

import numpy as np
from scipy import ndimage

from regsure.imaging.movie import Movie
from regsure.progress import Progress
from regsure.sequence.frames.view import View
from regsure.sequence.options import LEAST_SIDE
from regsure.tasks import batches, run_tasks
from regsure.verdict import Reason

_SAMPLE_FRAMES = 12  # What is the same in so many, spread over the sequence, does not move.
_MOST_VALUES = 2**24  # Larger frames are binned so coarsely that single pixels do not count.
_MESSAGE = "Looking at the frames"

_SURROUND_VALUES = {2: 256**2, 3: 96**3}  # The voxels that a surround is sought on, by the number of axes.
_NOISE_FRAME = 1.25  # Times the usual share of changing pixels. A frame of noise changes the surround too.
_LEAST_PICTURE, _MOST_PICTURE = 0.1, 0.95  # Of the field. Less is a moving object, and more leaves no surround.
_RIM_DEPTH = 50  # The rim is taken one part in so many of the side farther in, as JPEG smears the picture's edge.
_LEAST_RIM_CHANGE = 0.7  # How often the rim changes, relative to the core. An object's outline changes less often.

_MOST_OVERLAY = 0.2  # Of the field. More that never changes is a background.
_DARKEST, _BRIGHT = 0.001, 0.75  # Quantiles. Text is drawn in the darkest value or in a bright one.
_QUANTILE_PIXELS = 20_001  # Odd, so that the sample does not fall on a few columns.
_DARK_EXCESS = 1.5  # If so many times more pixels are darkest than never change, that value is the background's.
_WIDEST_STROKE = (1, 7, 7)
_NEIGHBOURS = (1, 3, 3)
_LEAST_STROKE = 3  # Pixels among those nine.

_STUCK_STEPS = 10  # How far a stuck pixel stands out, in usual steps from one pixel to the next.
_STUCK_OVER_GROUND = 4  # And in ranges of its neighbours. A small spot of tissue has no such even ground.
_STEP_ROWS = 64  # That the usual step is measured on.
_MOST_STUCK = 0.02  # Of the field. More are a texture or a fixed pattern.


def usable_pixels(
    movie: Movie, channel: int | None, inside: np.ndarray | None, progress: Progress
) -> tuple[np.ndarray | None, list[Reason]]:
    """The pixels that show tissue, or None for all; and what was left out besides what is not `inside`."""
    notes = []
    if inside is None:
        inside = _changing_picture(View(movie, channel), progress)
        if inside is not None:
            text = "The surround of the picture never changes, and was left out of the estimate."
            notes.append(Reason("surround_left_out", text))
    view = View(movie, channel, inside)
    if view.size > _MOST_VALUES:
        return inside, notes
    frames = _sample(view, np.ones(3, int), progress)
    if len(frames) < 2:
        return inside, notes
    for find, code, what in (
        (_overlay, "overlay_left_out", "Pixels of burned-in text or lines"),
        (_stuck_pixels, "stuck_pixels_left_out", "Lone hot or dead pixels"),
    ):
        progress(0, _MESSAGE)
        still = find(frames)
        if still.any():
            inside = np.ones(movie.frame_shape, bool) if inside is None else inside.copy()
            inside[tuple((np.argwhere(still) + view.start).T)] = False
            frames[:, still] = np.nan
            notes.append(Reason(code, f"{what} were left out of the estimate: {still.sum():,}."))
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
    factors = view.binning(_SURROUND_VALUES[2 if view.shape[0] == 1 else 3])
    frames = _sample(view, factors, progress)
    if len(frames) < 3:
        return None
    steps = frames[1:] != frames[:-1]
    shares = steps.mean(axis=(1, 2, 3))
    steps = steps[shares <= _NOISE_FRAME * np.median(shares)]
    changing = steps.any(axis=0)
    if not _LEAST_PICTURE < changing.mean() < _MOST_PICTURE:
        return None
    box = np.ones([3 if side > 4 else 1 for side in changing.shape], bool)
    # Close the picture's holes, then drop what is thin, such as a running clock.
    picture = ndimage.grey_opening(ndimage.grey_closing(changing, box.shape), [2 * side - 1 for side in box.shape])
    depth = max(1, min(changing.shape[1:]) // _RIM_DEPTH)
    core = ndimage.binary_erosion(picture, box, depth, border_value=1)
    rim = ndimage.binary_dilation(core, box) & ~core
    if (
        core.mean() < _LEAST_PICTURE
        or not rim.any()
        or steps[:, rim].mean() < _LEAST_RIM_CHANGE * steps[:, core].mean()
    ):
        return None
    for axis, factor in enumerate(factors.tolist()):
        core = core.repeat(factor, axis)
    return np.pad(core, [(0, whole - part) for whole, part in zip(view.shape, core.shape, strict=True)])


def _overlay(frames: np.ndarray) -> np.ndarray:
    """Thin strokes that keep their value, and stand out, while the picture around them changes."""
    first = frames[0]
    same = (frames[1:] == first).all(axis=0)
    is_volume = len(same) > 1  # Nobody writes into one.
    if len(frames) < 4 or is_volume or not 0 < same.mean() < _MOST_OVERLAY:
        return np.zeros_like(same)
    darkest, bright = np.nanquantile(first.ravel()[:: 1 + same.size // _QUANTILE_PIXELS], [_DARKEST, _BRIGHT])
    ink = first > bright
    if np.mean(first == darkest) < _DARK_EXCESS * same.mean():
        ink |= first == darkest
    same &= ink
    strokes = same & ~ndimage.grey_opening(same, _WIDEST_STROKE)
    strokes &= ndimage.correlate(strokes.astype(np.uint8), np.ones(_NEIGHBOURS, np.uint8)) >= _LEAST_STROKE
    return np.asarray(ndimage.maximum_filter(strokes, _NEIGHBOURS))  # Their edges are blended with the picture.


def _stuck_pixels(frames: np.ndarray) -> np.ndarray:
    """Lone pixels that are far too bright or dark in every frame. They never move, and would outshine the tissue."""
    none = np.zeros(frames.shape[1:], bool)
    steps = np.abs(np.diff(frames[len(frames) // 2, :, :: 1 + frames.shape[2] // _STEP_ROWS]))
    steps = steps[~np.isnan(steps)]
    usual_step = np.median(steps) if steps.size else 0
    if not usual_step:
        return none  # On an empty ground, lone pixels are the content.
    least_excess = _STUCK_STEPS * usual_step
    hot = _lone_peaks(frames, frames.min(axis=0), 1, least_excess)
    dead = _lone_peaks(frames, -frames.max(axis=0), -1, least_excess)
    stuck = hot | dead
    return stuck if stuck.mean() < _MOST_STUCK else none


def _lone_peaks(frames: np.ndarray, lowest: np.ndarray, sign: int, least_excess: float) -> np.ndarray:
    """The pixels of `sign * frames` that stand above their four neighbours. `lowest` is its minimum over time."""
    around = np.pad(lowest, [(0, 0), (1, 1), (1, 1)], mode="reflect")
    sides = around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]
    z, y, x = np.nonzero(lowest - reduce(np.maximum, sides) > least_excess)
    # Check these candidates frame by frame. Entry i + 1 of `rows` is row i, mirrored at the border.
    rows, columns = (np.pad(np.arange(side), 1, mode="reflect") for side in lowest.shape[1:])
    neighbour_rows = rows[np.stack([y, y + 2, y + 1, y + 1])]
    neighbour_columns = columns[np.stack([x + 1, x + 1, x, x + 2])]
    neighbours = sign * frames[:, z, neighbour_rows, neighbour_columns]
    excess = np.median(sign * frames[:, z, y, x] - neighbours.max(axis=1), axis=0)
    unevenness = np.median(np.ptp(neighbours, axis=1), axis=0)
    peaks = np.zeros(lowest.shape, bool)
    peaks[z, y, x] = excess > np.maximum(_STUCK_OVER_GROUND * unevenness, least_excess)
    return peaks
