"""From evidence to an error bound, a verdict and its reasons."""

import math
from dataclasses import dataclass

import numpy as np

from regsure.pairs.evidence import Evidence

# Probabilities that the images were not matched at all. One witness is weaker evidence than a race.
_DOUBTED, _LOST = (0.15, 0.3), 0.8
_CLEAR_PEAK = 0.6  # Below it, noise alone can make a direction look flat.
_LEAST_OVERLAP = 0.1
_DOUBTED_STRETCH, _MOST_STRETCH = 1.8, 3.0
_LEAST_PEAK, _LEAST_FIRMNESS = 0.05, 0.01
_COARSEST = (1.8, 1.0)  # In units of the scale: 13 voxels across, and 24 for the weaker match of ultrasound.
_ODD_SIZE_RATIO = 7.0
_DOUBTED_MIRROR, _CLEAR_MIRROR = 1.03, 1.15
_BENDING_REACH = 2.0  # In units of the scale. A deformation chooses between poses that are nearer than this.
_SHARED_BIAS = 0.15  # Voxels.
_OPEN_POSE = "The images match about as well when slid or turned in one direction, so they leave the pose open."


def bound_terms(evidence: Evidence) -> np.ndarray:
    """The lengths whose weighted sum bounds the mean error."""
    e = evidence
    # Two modalities may place one edge half a voxel apart, so only a misfit beyond that is surely motion.
    clear_misfit = max(0.0, e.misfit - 0.5 * e.resolution)
    return np.array([e.disagreement, e.inverse, e.misfit, clear_misfit, e.resolution, e.scale * e.echo])


def lost_terms(evidence: Evidence) -> np.ndarray:
    """The numbers, none with a unit, whose weighted sum is the log odds that the images were not matched."""
    e = evidence
    lengths = np.array([e.disagreement, e.inverse, e.misfit]) / e.scale
    distinctness = [np.log(max(e.peak, 0) + 0.05), e.lead, max(e.firmness, -0.2)]
    return np.array([1, *distinctness, e.overlap, e.echo, e.resolution / e.scale, *np.log(lengths + 0.1)])


@dataclass(frozen=True)
class Calibration:
    """The weights of the terms. Row 0 is for one strategy with a witness, and row 1 for a race."""

    bound: np.ndarray
    lost: np.ndarray


@dataclass(frozen=True)
class Judgement:
    error_mm: float | None
    reasons: list[str]
    failed: bool

    def verdict(self, tolerance_mm: float) -> str:
        if self.failed:
            return "failed"
        return "reliable" if self.error_mm is not None and self.error_mm <= tolerance_mm else "check"

    def doubting(self, caveats: list[str], may_be_mirrored: bool) -> "Judgement":
        """With what the files leave in doubt."""
        return Judgement(None if may_be_mirrored else self.error_mm, self.reasons + caveats, self.failed)

    def explained(self, tolerance_mm: float) -> list[str]:
        """The reasons, after a sentence on the bound if there is one."""
        if self.error_mm is None:
            return self.reasons
        relation = "within" if self.error_mm <= tolerance_mm else "more than"
        bound = f"The mean error is estimated at {self.error_mm:.2g} mm at most"
        return [f"{bound}, which is {relation} the tolerance of {tolerance_mm:.2g} mm.", *self.reasons]


def _findings(e: Evidence) -> list[str]:
    return [
        f"Other measures of similarity put the image {e.disagreement:.2g} mm from here, and registering in the "
        f"opposite direction {e.inverse:.2g} mm.",
        f"Parts of the image, each on its own, would move by {e.misfit:.2g} mm."
        + " The anatomy may have changed shape, or a spacing may be wrong: try a freer model."
        * (e.misfit > e.resolution),
        f"{e.overlap:.0%} of the smaller image lies in the other.",
    ]


def _mirror_reasons(e: Evidence) -> list[str]:
    return [
        f"A mirror image matches {e.mirror:.2f} times as well as this result. One image may be flipped, or the two may "
        "show opposite sides of the body.",
        "Check left and right, and the order of the slices. Correct the header, or give an initial transform that "
        "mirrors.",
    ]


def _remedy(e: Evidence) -> str:
    units = f"One image is {e.size_ratio:,.0f} times as wide as the other: check the unit of their spacings. "
    same = "Check that both images show the same anatomy, or give an initial transform or masks."
    return units * (e.size_ratio > _ODD_SIZE_RATIO) + same


def _leaves_pose_open(e: Evidence) -> bool:
    return abs(e.firmness) < 1e-4 or (e.firmness < _LEAST_FIRMNESS and e.peak > _CLEAR_PEAK)


def _rival_reason(e: Evidence) -> str:
    return f"Another pose, {e.rival:.2g} mm away, matches nearly as well."


def judge(evidence: Evidence, calibration: Calibration, raced: bool) -> Judgement:
    """On a linear result."""
    e, remedy = evidence, _remedy(evidence)
    lost = 0.5 + 0.5 * np.tanh(calibration.lost[int(raced)] @ lost_terms(e) / 2)
    # A small part of any two images can be made to match, so there the pose must also stand out from the others.
    doubted, failed = not lost <= _DOUBTED[raced] or (e.overlap < 0.5 and e.lead < 0.1), not lost <= _LOST
    too_coarse = e.resolution > _COARSEST[e.echo] * e.scale
    if e.mirror > _CLEAR_MIRROR and not too_coarse:
        return Judgement(None, _mirror_reasons(e) + [remedy] * doubted, True)
    if e.overlap < _LEAST_OVERLAP:
        return Judgement(None, [f"Only {e.overlap:.0%} of the smaller image lies in the other.", remedy], True)
    if e.stretch > _MOST_STRETCH:
        return Judgement(None, ["The transform stretches or mirrors the image beyond what is plausible.", remedy], True)
    if e.mirror > _DOUBTED_MIRROR and not (failed or too_coarse):
        return Judgement(None, _mirror_reasons(e) + [remedy] * doubted, False)
    if doubted:
        finding = "The images do not match at any pose that was tried." if failed else "The images match only weakly."
        return Judgement(None, [finding, *_findings(e), remedy], failed)
    if too_coarse:
        finding = "The images have too few voxels in common to tell a match from chance."
        return Judgement(None, [finding, *_findings(e), remedy], False)
    if e.stretch > _DOUBTED_STRETCH:
        finding = f"The transform changes lengths by {e.stretch:.1f} times. Check the spacing of both images."
        return Judgement(None, [finding, *_findings(e)], False)
    if e.peak < _LEAST_PEAK or _leaves_pose_open(e):
        return Judgement(None, [_OPEN_POSE, *_findings(e)], False)
    error, reasons = float(calibration.bound[int(raced)] @ bound_terms(e)), _findings(e)
    # A bias that all measures share shows in no evidence, and is levered where the images hardly hold the pose.
    error = max(error, _SHARED_BIAS * e.resolution / math.sqrt(max(e.firmness, 0.04)))
    if e.rival > error:
        error, reasons = e.rival, [_rival_reason(e), *reasons]
    return Judgement(error, reasons, False)


def judge_bent(start: Evidence, linear: Judgement, bent: Judgement) -> Judgement:
    """On a deformation. Its own evidence overrules a poor linear match, but cannot choose between distant poses."""
    if start.mirror > _DOUBTED_MIRROR or (linear.failed and bent.error_mm is None):
        return linear
    if bent.error_mm is None:
        doubt = linear.reasons[:1] * (linear.error_mm is None)
        return Judgement(None, doubt + bent.reasons, False)
    if _leaves_pose_open(start):
        return Judgement(None, [_OPEN_POSE, *bent.reasons], False)
    if start.rival > max(bent.error_mm, _BENDING_REACH * start.scale):
        return Judgement(start.rival, [_rival_reason(start), *bent.reasons], False)
    return bent
