"""Checks on a pose as a whole: whether it is lost, mirrored, implausible or one of several."""

import math
from dataclasses import dataclass

import numpy as np

from regsure.imaging.caveats import BOUNDLESS_CODES
from regsure.pairs.evidence import PoseEvidence
from regsure.selection.selector import Calibration
from regsure.verdict import Reason, rounded

# Probabilities that the images were not matched at all. One cross-check is weaker evidence than a race.
_WEAK_ALONE, _WEAK_RACED, _LOST = 0.15, 0.3, 0.8
# A small part of any two images can be made to match, so there the pose must also stand out from the others.
_PARTIAL_OVERLAP, _LEAST_MARGIN = 0.5, 0.1
_LEAST_OVERLAP = 0.1
_LOOK_ALIKE = 0.4  # Of the best score.
_ODD_STRETCH, _MOST_STRETCH = 1.8, 3.0  # Beyond the difference of two people, and beyond any anatomy's.
_LEAST_PEAK = 0.05
_CLEAR_PEAK = 0.6  # Below it, noise alone can make a direction look flat.
_FLAT, _NEARLY_FLAT = 1e-4, 0.01  # The conditioning of a symmetric image without noise, and with it.
_ODD_SIZE_RATIO = 7.0  # Nearer to a confusion of millimetres and centimetres than to any field of view.
_POSSIBLE_MIRROR, _CLEAR_MIRROR = 1.03, 1.15
_DEFORMATION_REACH = 2.0  # In units of the scale. A deformation chooses between poses that are nearer than this.

_OPEN_POSE = Reason(
    "ambiguous_pose",
    "The images match about as well when slid or turned one way, so they do not settle the position.",
)
_ONE_OF_SEVERAL = Reason(
    "look_alike",
    "The smaller image also resembles other places, so this may be a look-alike, such as the next vertebra. Check "
    "that both images show this very place, or give an initial transform.",
)


def lost_terms(evidence: PoseEvidence) -> np.ndarray:
    """The numbers, none with a unit, whose weighted sum is the log odds that the images were not matched.

    The offsets and limits keep one extreme value from outweighing the rest.
    """
    e = evidence
    lengths = np.array([e.disagreement, e.inverse, e.misfit]) / e.scale
    distinctness = [np.log(max(e.peak, 0) + 0.05), e.margin, max(e.conditioning, -0.2)]
    return np.array([1, *distinctness, e.overlap, e.weak_match, e.resolution / e.scale, *np.log(lengths + 0.1)])


@dataclass(frozen=True)
class Judgement:
    """What the checks on the pose as a whole found. Where they leave room for a bound, the error map gives it."""

    reasons: list[Reason]
    least_error_mm: float = 0.0  # Infinite if no bound can be given.
    failed: bool = False

    def with_caveats(self, caveats: list[Reason]) -> "Judgement":
        """With what the files leave uncertain. No bound holds if that includes left and right, or the slice spacing."""
        unbounded = any(caveat.code in BOUNDLESS_CODES for caveat in caveats)
        return Judgement(self.reasons + caveats, math.inf if unbounded else self.least_error_mm, self.failed)


def _unbounded(*reasons: Reason, failed: bool = False) -> Judgement:
    return Judgement(list(reasons), math.inf, failed)


def _findings(e: PoseEvidence) -> list[Reason]:
    agreement = (
        f"Other measures of similarity put the image {rounded(e.disagreement)} mm from here, and registering in the "
        f"opposite direction {rounded(e.inverse)} mm."
    )
    misfit = Reason("regional_fit", f"Parts of the image, each on its own, would move by {rounded(e.misfit)} mm.")
    if e.misfit > e.resolution:
        advice = "The anatomy may have changed shape, or a spacing may be wrong: try a freer model."
        misfit = Reason("shape_differs", f"{misfit} {advice}")
    overlap = Reason("overlap", f"{e.overlap:.0%} of the smaller image lies in the other.")
    return [Reason("agreement", agreement), misfit, overlap]


def _remedy(e: PoseEvidence) -> Reason:
    same = "Check that both images show the same anatomy, or give an initial transform or masks."
    if e.size_ratio > _ODD_SIZE_RATIO:
        units = f"One image is {e.size_ratio:,.0f} times as wide as the other: check the unit of their spacings."
        return Reason("check_units", f"{units} {same}")
    return Reason("check_anatomy", same)


def _mirror_reasons(e: PoseEvidence, weak: bool) -> list[Reason]:
    finding = (
        f"A mirror image matches {e.mirror:.2f} times as well as this result. One image may be flipped, or the two may "
        "show opposite sides of the body."
    )
    advice = (
        "Check left and right, and the order of the slices. Correct the header, or give an initial transform that "
        "mirrors."
    )
    reasons = [Reason("mirror_matches", finding), Reason("check_sides", advice)]
    return [*reasons, _remedy(e)] if weak else reasons


def _leaves_pose_open(e: PoseEvidence) -> bool:
    return abs(e.conditioning) < _FLAT or (e.conditioning < _NEARLY_FLAT and e.peak > _CLEAR_PEAK)


def _without_bound(e: PoseEvidence, weak: bool, lost: bool) -> Judgement | None:
    """The judgement on a result for which no bound can be given; None if one can."""
    if e.mirror > _CLEAR_MIRROR and not e.too_coarse:
        return _unbounded(*_mirror_reasons(e, weak), failed=True)
    if e.overlap < _LEAST_OVERLAP:
        finding = Reason("little_overlap", f"Only {e.overlap:.0%} of the smaller image lies in the other.")
        return _unbounded(finding, _remedy(e), failed=True)
    if e.stretch > _MOST_STRETCH:
        finding = Reason("implausible", "The transform stretches or mirrors the image beyond what is plausible.")
        return _unbounded(finding, _remedy(e), failed=True)
    if lost:
        finding = Reason("no_match", "The images do not match in any position that was tried.")
        return _unbounded(finding, *_findings(e), _remedy(e), failed=True)
    if e.mirror > _POSSIBLE_MIRROR and not e.too_coarse:
        return _unbounded(*_mirror_reasons(e, weak))
    if weak:
        return _unbounded(Reason("weak_match", "The images match only weakly."), *_findings(e), _remedy(e))
    if e.too_coarse:
        finding = Reason("too_coarse", "The images have too few voxels in common to tell a match from chance.")
        return _unbounded(finding, *_findings(e), _remedy(e))
    if e.look_alikes > _LOOK_ALIKE:
        return _unbounded(_ONE_OF_SEVERAL, *_findings(e))
    if e.stretch > _ODD_STRETCH:
        text = f"The transform changes lengths by {e.stretch:.1f} times. Check the spacing of both images."
        return _unbounded(Reason("large_stretch", text), *_findings(e))
    if e.peak < _LEAST_PEAK or _leaves_pose_open(e):
        return _unbounded(_OPEN_POSE, *_findings(e))
    return None


def judge(evidence: PoseEvidence, calibration: Calibration, raced: bool) -> Judgement:
    """On a linear result."""
    e, row = evidence, 1 if raced else 0
    log_odds = np.nan_to_num(calibration.lost[row] @ lost_terms(e), nan=np.inf)
    probability_lost = 0.5 + 0.5 * np.tanh(log_odds / 2)
    indistinct = e.overlap < _PARTIAL_OVERLAP and e.margin < _LEAST_MARGIN
    weak = indistinct or probability_lost > (_WEAK_RACED if raced else _WEAK_ALONE)
    if unbounded := _without_bound(e, weak, lost=probability_lost > _LOST):
        return unbounded
    return Judgement(_findings(e), e.rival)


def judge_deformed(start: PoseEvidence, linear: Judgement, deformed: Judgement) -> Judgement:
    """On a deformation. Its own evidence overrules a poor linear match, but cannot choose between distant poses."""
    unconfirmed = deformed.least_error_mm == math.inf
    if start.mirror > _POSSIBLE_MIRROR or (linear.failed and unconfirmed):
        return linear
    if unconfirmed and linear.least_error_mm == math.inf:
        return _unbounded(*linear.reasons[:1], *deformed.reasons)
    if start.look_alikes > _LOOK_ALIKE:
        return _unbounded(_ONE_OF_SEVERAL, *deformed.reasons)
    if _leaves_pose_open(start):
        return _unbounded(_OPEN_POSE, *deformed.reasons)
    return Judgement(deformed.reasons, start.rival if start.rival > _DEFORMATION_REACH * start.scale else 0.0)
