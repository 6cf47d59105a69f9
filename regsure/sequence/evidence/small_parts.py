"""Whether cells that stay out of place show a part that moves, as a heart does, or one that changes its brightness.

Such a part is too small for the regions, and bends too much to be found by a shift.
"""

from dataclasses import dataclass

import numpy as np

from regsure.sequence.evidence.cells import CellGrid, correlation
from regsure.sequence.evidence.review import Review
from regsure.sequence.frames.aligned import aligned_frames, is_clear
from regsure.sequence.frames.view import View

_TRIAL_VALUES = {2: 160**2, 3: 64**3}  # By the number of axes.
# Parts of the large changes that the fit must explain. It explains much of any change of contrast, so more is needed
# where the changes fill half of the cells, or hold more than a small part of the frame's variance.
_LIKELY_MOTION, _PLAIN_MOTION = 0.6, 0.85
_SMALL = 0.2
_UNCHANGED = 0.9  # The correlation of a cell in two frames.
_STRONG_QUANTILE = 0.6  # Of the cells' contrast. Weaker ones show much noise.
_NEAR_FRAMES = 30  # So far on either side, a frame is sought to compare with.


@dataclass(frozen=True)
class MovingPart:
    frame: int
    distance: float  # In the units of the spacing.
    voxel: np.ndarray  # (x, y, z)


def moving_part(review: Review, view: View) -> MovingPart | None:
    """What a dense fit finds between the frame with the most strained cells and a calm one nearby."""
    estimate, findings = review.estimate, review.findings
    good = np.flatnonzero(estimate.good)
    if len(good) < 2 or not findings.bends[good].any():
        return None
    frame = int(good[findings.strained[good].argmax()])
    near = good[np.argsort(np.abs(good - frame), kind="stable")[1 : 2 * _NEAR_FRAMES]]
    calm = int(near[findings.strained[near].argmin()])
    factors = view.binning(_TRIAL_VALUES[len(view.moving_axes)])
    if not is_clear(view.read(np.array([calm]), factors)):
        return None
    from regsure.sequence.refinement.trial_fit import TrialFit, changes  # It loads the engine.

    images = aligned_frames(view, estimate.poses, [frame, calm], factors, frame)
    first, second = (image.voxels for image in images)
    usual, better = _likeness(first, second, len(view.moving_axes))
    if better < _UNCHANGED:  # The whole frame has another contrast.
        return None
    small = changes(first, second).sum() < _SMALL * np.nansum((first - np.nanmean(first)) ** 2)
    needed = _LIKELY_MOTION if small and usual > _UNCHANGED else _PLAIN_MOTION
    for pair in (images, images[::-1]):  # A chamber is followed better as it shrinks than as it fills.
        trial = TrialFit.between(pair[0], pair[1], view.check)
        if trial.shows_motion(needed):
            place = estimate.poses[frame].map(trial.place[None])[0]
            return MovingPart(frame, trial.distance, place / view.spacing[::-1])
    return None


def _likeness(first: np.ndarray, second: np.ndarray, dimension: int) -> np.ndarray:
    """The median and the upper quartile of the correlations of two images' strong cells."""
    own, other = CellGrid(first.shape, dimension).at_cells(np.stack([first, second]))
    contrast = np.nan_to_num(own.std(axis=1))
    return np.quantile(correlation(own, other)[contrast >= np.quantile(contrast, _STRONG_QUANTILE)], (0.5, 0.75))
