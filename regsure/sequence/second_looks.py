"""Rolling bands and a sensor's grain confirm the wrong poses that they cause. So where the frames may have either,
they are aligned again without it, and the two results compete."""

from dataclasses import replace

import numpy as np

from regsure.progress import Progress, portion
from regsure.sequence.artefacts.bands import BANDS_LEFT_OUT, BANDS_OR_TISSUE, may_have_bands
from regsure.sequence.artefacts.fixed_pattern import PATTERN_HOLDS_FRAMES, PATTERN_IN_DOUBT, PATTERN_LEFT_OUT
from regsure.sequence.artefacts.grain import can_be_left_out, grain_share, without_grain
from regsure.sequence.estimate import AlignmentOptions
from regsure.sequence.frames.view import View
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.steps import FoundMotion, find_motion
from regsure.verdict import Reason

_SPREAD = 1 / 3  # Of each side: about how far the tissue lies from the centre.
# Two layers tell a pattern from tissue that keeps its looks. Not so if many frames have under this part of their match.
_OTHER_CONTRAST, _MANY = 0.75, 0.1
_CHECKED_FRAMES, _SAME_SHIFT = 24, 0.5  # Voxels.


def best_motion(view: View, options: AlignmentOptions, progress: Progress) -> FoundMotion:
    """What is left out is added to the view's notes."""
    looking_again = portion(progress, 1, 1)
    seen = view
    best = find_motion(view, options, progress)
    if may_have_bands(view) and not _holds_on(view.levelled(), best):
        levelled = find_motion(view.levelled(), options, looking_again)
        chosen = _doubts(levelled, best) < _doubts(best, best) / 2 and _usual_share(levelled) > _usual_share(best)
        if not chosen and _surely_beyond_a_pixel(levelled, _distances(levelled, best, view), view):
            chosen = _shifts(levelled, view).std(axis=0).sum() < _shifts(best, view).std(axis=0).sum()
            _warn(levelled if chosen else best, BANDS_OR_TISSUE)
        if chosen:
            best, seen = levelled, view.levelled()
            view.notes.append(BANDS_LEFT_OUT)
    if not best.without_pattern and (share := grain_share(seen)):
        clean = find_motion(without_grain(seen, looking_again), options, looking_again)
        uncovered = clean.review.findings.worst_miss - best.review.findings.worst_miss
        if _surely_beyond_a_pixel(clean, np.maximum(_distances(clean, best, view), uncovered), view):
            if _doubts(clean, best):
                _warn(best, PATTERN_HOLDS_FRAMES)
            else:
                best = replace(clean, without_pattern=True)
        elif not can_be_left_out(seen, share) and np.ptp(_shifts(best, view), axis=0).max() < view.spacing[1:].min():
            _warn(best, PATTERN_HOLDS_FRAMES)
    if best.without_pattern:
        view.notes.append(PATTERN_LEFT_OUT)
        matches = best.review.findings.match[best.review.estimate.good]
        if np.mean(matches < _OTHER_CONTRAST) > _MANY + 1 / len(matches):  # The anchor has no match.
            _warn(best, PATTERN_IN_DOUBT)
    return best


def _holds_on(view: View, found: FoundMotion) -> bool:
    """Whether no frame is in doubt, and a sample of them shows the same shifts in another view of the movie."""
    if _doubts(found, found):
        return False
    spectra = Spectra(view)
    frames = spectra.some_of(np.flatnonzero(found.review.estimate.good), _CHECKED_FRAMES)
    sample, shifts = spectra.of_frames(frames), _shifts(found, view)[frames, ::-1] / view.spacing
    middle = np.full(len(frames), len(frames) // 2)
    return bool(np.abs(spectra.match(sample[middle], sample).shifts - (shifts - shifts[middle])).max() < _SAME_SHIFT)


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
    """Between the places that the two give each frame, as an RMS over the field. Their anchors may differ."""
    reaches = np.diag((view.spacing * view.shape)[::-1] * _SPREAD)[: len(view.moving_axes)]
    points = view.centre + np.concatenate([reaches, -reaches])
    own, other = (np.array([pose.map(points) for pose in one.review.estimate.poses]) for one in (found, rival))
    differences = own - other
    return np.sqrt(np.sum((differences - differences[found.review.estimate.anchor]) ** 2, axis=2).mean(axis=1))


def _surely_beyond_a_pixel(found: FoundMotion, lengths: np.ndarray, view: View) -> bool:
    """In several of the frames that `found` confirms."""
    return bool(np.sum((lengths > view.spacing[1:].min()) & found.review.findings.confirmed) > 1)


def _warn(found: FoundMotion, warning: Reason) -> None:
    if warning not in found.review.estimate.warnings:
        found.review.estimate.warnings.append(warning)
