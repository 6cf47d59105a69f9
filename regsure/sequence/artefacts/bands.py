"""Bands that roll down the rows, as from a lamp that flickers while a frame is scanned. They look like motion."""

import numpy as np

from regsure.sequence.evidence.cells import correlation
from regsure.sequence.frames.view import View
from regsure.verdict import Reason

_FRAMES, _VALUES = 12, 128**2  # That are looked at.
_SHARED = 0.5  # A correlation.

BANDS_LEFT_OUT = Reason(
    "bands_left_out", "Bands that roll down the rows were left out of the estimate. They remain in the aligned frames."
)
BANDS_OR_TISSUE = Reason(
    "bands_or_tissue",
    "Stripes along the rows move otherwise than the rest of the picture, and either may be the tissue. The frames were "
    "aligned on what moves less.",
)


def may_have_bands(view: View) -> bool:
    """Whether the left and the right half of the rows change alike. A long edge that moves makes them do so too."""
    if len(view) < 2:
        return False
    if view.shape[0] > 1:  # The cells lie within slices, so bands across those do no harm.
        return False
    frames = view.read(view.sample(_FRAMES), view.binning(_VALUES))[:, 0]
    changes = np.nan_to_num(np.diff(frames, axis=0))
    left, right = (half.mean(axis=2) for half in np.array_split(changes[:, 2:] - changes[:, :-2], 2, axis=2))
    return bool(np.median(correlation(left, right)) > _SHARED)
