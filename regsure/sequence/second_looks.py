"""Rolling bands and a sensor's grain confirm the wrong poses that they cause. So where the frames may have either,
they are aligned again without it, and the two results compete."""

from dataclasses import replace

import numpy as np

from regsure.progress import Progress, portion
from regsure.sequence.artefacts.bands import BANDS_LEFT_OUT, BANDS_OR_TISSUE, may_have_bands
from regsure.sequence.artefacts.fixed_pattern import PATTERN_HOLDS_FRAMES, PATTERN_LEFT_OUT
from regsure.sequence.artefacts.grain import has_grain, without_grain
from regsure.sequence.estimate import AlignmentOptions
from regsure.sequence.frames.view import View
from regsure.sequence.steps import FoundMotion, find_motion
from regsure.verdict import Reason


def best_motion(view: View, options: AlignmentOptions, progress: Progress) -> FoundMotion:
    """What is left out is added to the view's notes."""
    looking_again = portion(progress, 1, 1)
    seen = view
    best = find_motion(view, options, progress)
    if may_have_bands(view):
        levelled = find_motion(view.levelled(), options, looking_again)
        chosen = _doubts(levelled, best) < _doubts(best, best) / 2 and _usual_share(levelled) > _usual_share(best)
        if not chosen and _surely_beyond_a_pixel(levelled, _distances(levelled, best, view), view):
            chosen = _shifts(levelled, view).std(axis=0).sum() < _shifts(best, view).std(axis=0).sum()
            _warn(levelled if chosen else best, BANDS_OR_TISSUE)
        if chosen:
            best, seen = levelled, view.levelled()
            view.notes.append(BANDS_LEFT_OUT)
    if not best.without_pattern and has_grain(seen):
        clean = find_motion(without_grain(seen, looking_again), options, looking_again)
        uncovered = clean.review.findings.worst_miss - best.review.findings.worst_miss
        if _surely_beyond_a_pixel(clean, np.maximum(_distances(clean, best, view), uncovered), view):
            if _doubts(clean, best):
                _warn(best, PATTERN_HOLDS_FRAMES)
            else:
                best = replace(clean, without_pattern=True)
    if best.without_pattern:
        view.notes.append(PATTERN_LEFT_OUT)
    return best


def _doubts(found: FoundMotion, rival: FoundMotion) -> int:
    """How many frames have a part out of place or an unknown error, or are poor only in `found`."""
    findings, good = found.review.findings, found.review.estimate.good
    return int(np.where(good, (findings.uneven > 0) | np.isinf(findings.error), rival.review.estimate.good).sum())


def _usual_share(found: FoundMotion) -> float:
    """Leaving out what is no artefact hides tissue, and its doubts with it. The frames then match no better."""
    return float(np.median(found.review.findings.share[found.review.estimate.good]))


def _shifts(found: FoundMotion, view: View) -> np.ndarray:
    return np.array([pose.map(view.centre[None])[0] for pose in found.review.estimate.poses])


def _distances(found: FoundMotion, rival: FoundMotion, view: View) -> np.ndarray:
    """Between the places that the two give each frame. Their anchors may differ."""
    differences = _shifts(found, view) - _shifts(rival, view)
    return np.linalg.norm(differences - differences[found.review.estimate.anchor], axis=1)


def _surely_beyond_a_pixel(found: FoundMotion, lengths: np.ndarray, view: View) -> bool:
    """In several of the frames that `found` confirms."""
    return bool(np.sum((lengths > view.spacing[1:].min()) & found.review.findings.confirmed) > 1)


def _warn(found: FoundMotion, warning: Reason) -> None:
    if warning not in found.review.estimate.warnings:
        found.review.estimate.warnings.append(warning)
