"""Frames and places in words, for the reasons of a verdict."""

import numpy as np

from regsure.sequence.frames.view import View

MOST_RUNS_NAMED = 5


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and last index of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def frames_named(flags: np.ndarray) -> str:
    """As in "frames 3, 7 to 12 and 20 more"."""
    runs = runs_of(flags)[:MOST_RUNS_NAMED]
    names = ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in runs)
    more = np.count_nonzero(flags[runs[-1][1] + 1 :])
    noun = "frame" if flags.sum() == 1 else "frames"
    return f"{noun} {names} and {more:,} more" if more else f"{noun} {names}"


def voxel_named(view: View, voxel: np.ndarray, frame: int) -> str:
    """An (x, y, z) voxel, as in "the voxel (12, 40) of frame 3"."""
    indices = ", ".join(str(max(round(index), 0)) for index in voxel.tolist()[: len(view.moving_axes)])
    return f"the voxel ({indices}) of frame {frame}"
