"""Which part of the anchor's voxel grid the aligned frames are drawn on. Needs only numpy."""

import itertools
from dataclasses import dataclass

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.sequence.motion import SequenceMotion
from regsure.sequence.options import CANVASES

LEAST_KEPT = 0.5  # A good frame should keep more than this part of itself on the canvas.
_SLACK = 1e-6  # Voxels, so that rounding does not add or lose a whole row.
_COS_45_DEGREES = np.sqrt(0.5)


@dataclass(frozen=True)
class OutputCanvas:
    """A box of the anchor's grid, in (x, y, z) voxels. `start` is negative where it reaches past the anchor."""

    name: str
    start: tuple[int, ...]
    size: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[::-1]


def choose_canvas(motion: SequenceMotion, good: np.ndarray, name: str) -> OutputCanvas:
    """The canvas called `name`. Only the `good` frames count, as a poor frame's place is a guess."""
    require_choice("canvas", name, CANVASES)
    counted = np.flatnonzero(good) if good.any() else np.arange(len(motion))
    matrices = motion.voxel_matrices[counted]
    if name == "auto":
        name = "all" if kept_fractions(matrices, motion.size).min() <= LEAST_KEPT else "anchor"
    if name == "anchor":
        first, last = np.zeros(3), motion.size - 1
    elif name == "all":
        corners = footprints(matrices, motion.size)
        reach = _bend_reach(motion, counted)[:, None]
        first = np.ceil((corners - reach).min(axis=(0, 1)) - _SLACK)
        last = np.ceil((corners + reach).max(axis=(0, 1)) - _SLACK) - 1
    else:
        first, last = _common_box(matrices, motion.size, _bend_reach(motion, counted))
    return OutputCanvas(name, tuple(first.astype(int).tolist()), tuple((last - first + 1).astype(int).tolist()))


def footprints(matrices: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The corners of each frame on the anchor's grid: (frames, 8, 3)."""
    return _mapped(np.linalg.inv(matrices), _corners(np.full(3, -0.5), size - 0.5))


def kept_fractions(matrices: np.ndarray, size: np.ndarray) -> np.ndarray:
    """About how much of each frame falls on the anchor, judged by where its centre lies."""
    centres = footprints(matrices, size).mean(axis=1)
    return np.prod(np.clip(1 - np.abs(centres - (size - 1) / 2) / size, 0, 1), axis=1)


def _corners(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    return np.array(list(itertools.product(*zip(first, last, strict=True))))


def _mapped(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(frames, points, 3): the points through each of the matrices."""
    return points @ matrices[:, :3, :3].transpose(0, 2, 1) + matrices[:, None, :3, 3]


def _bend_reach(motion: SequenceMotion, frames: np.ndarray) -> np.ndarray:
    """For each frame, a bound on the B-spline's displacement along each axis, in voxels."""
    if motion.bends is None:
        return np.zeros((len(frames), 3))
    return np.abs(motion.bends).max(axis=(1, 2, 3))[frames] / motion.spacing


def _common_box(matrices: np.ndarray, size: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink the overlap of the frames' bounding boxes until its corners lie inside every frame."""
    corners = footprints(matrices, size)
    first = np.ceil((corners.min(axis=1) + reach).max(axis=0) - _SLACK)
    last = np.ceil((corners.max(axis=1) - reach).min(axis=0) - _SLACK) - 1
    margins = (np.abs(matrices[:, :3, :3]) @ reach[..., None]).transpose(0, 2, 1)
    while (first <= last).all():
        seen = _mapped(matrices, _corners(first, last))
        below = (seen - margins < -0.5 - _SLACK).any(axis=(0, 1))
        above = (seen + margins > size - 0.5 + _SLACK).any(axis=(0, 1))
        if not (below.any() or above.any()):
            return first, last
        # Once a frame is turned far, the side that sticks out of it is no longer the same side of the box.
        if np.diagonal(matrices, axis1=1, axis2=2).min() < _COS_45_DEGREES:
            below = above = size > 1
        first = np.where(below, first + 1, first)
        last = np.where(above, last - 1, last)
    raise InputError("No part of the field is seen in every frame, so the 'common' canvas is empty. Choose 'all'.")
