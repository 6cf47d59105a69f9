"""The verdict on a transform, from the checks on its pose and from its error map."""

import math
from dataclasses import dataclass

import SimpleITK as sitk

from regsure.pairs.error_map import ErrorMap
from regsure.pairs.judging import Judgement
from regsure.pairs.local_error.estimate import SIZEABLE, ErrorEstimate
from regsure.verdict import Reason, Verdict, apart, rounded

PATIENT_SIDES = ("RL", "AP", "IS")  # Towards which LPS coordinates fall and rise.


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    error_mm: float | None
    reasons: list[Reason]
    local_error: ErrorMap
    worst_point: tuple[float, ...] | None


def _place(point: tuple[float, ...]) -> str:
    """As Slicer's data probe shows it."""
    if len(point) == 2:
        return "x {:.4g}, y {:.4g}".format(*point)
    return ", ".join(
        f"{sides[value >= 0]} {abs(value):.4g}" for sides, value in zip(PATIENT_SIDES, map(round, point), strict=True)
    )


def _mean_reason(error: float, tolerance: float, where: str) -> Reason:
    within, (bound, limit) = error <= tolerance, apart(error, tolerance)
    text = (
        f"The mean error{where} is estimated at {bound} mm at most, which is {'within' if within else 'more than'} "
        f"the tolerance of {limit} mm."
    )
    return Reason("within_tolerance" if within else "above_tolerance", text)


def _worst_place(estimate: ErrorEstimate) -> Reason:
    assert estimate.worst_point is not None
    place = _place(estimate.worst_point)
    text = f"The worst place is near {place} mm, where the error may reach {rounded(estimate.worst_mm)} mm."
    return Reason("worst_place", text)


def _where_reasons(estimate: ErrorEstimate, tolerance: float, subject: str, deforms: bool) -> list[Reason]:
    finding = _worst_place(estimate)
    far = f"more than {rounded(2 * tolerance)} mm off"
    if estimate.far_share > SIZEABLE:
        finding = Reason("region_off", f"About {estimate.far_share:.0%} of the {subject} may be {far}. {finding}")
    elif estimate.displaced:
        finding = Reason("region_off", f"A region of the {subject} seems to be {far}. {finding}")
    remedies = ["place a few landmarks there"]
    if not deforms:
        remedies.insert(0, "try the deformable model")
    if subject != "target":
        remedies.append("give the structure that matters as the target")
    return [finding, Reason("next_step", f"Look at that place. If it is wrong, {', or '.join(remedies)}.")]


def conclude(
    judgement: Judgement, estimate: ErrorEstimate, tolerance: float, *, deforms: bool, on_target: bool = False
) -> Conclusion:
    """`reliable` needs the bound on the mean to be within the tolerance, and no sizeable region to be far off."""
    least, reasons = judgement.least_error_mm, judgement.reasons
    error_map = ErrorMap(sitk.Maximum(estimate.map.nodes, least)) if least else estimate.map
    if least == math.inf:
        return Conclusion(Verdict.FAILED if judgement.failed else Verdict.CHECK, None, reasons, error_map, None)
    if estimate.mean_mm is None:
        text = (
            f"The moving image shows too little of the {'target' if on_target else 'fixed one'} to estimate the error."
        )
        return Conclusion(Verdict.CHECK, None, [Reason("little_overlap", text), *reasons], error_map, None)

    error = max(estimate.mean_mm, least)
    reliable = error <= tolerance and estimate.far_share <= SIZEABLE and not estimate.displaced
    findings = [_mean_reason(error, tolerance, " at the target" if on_target else "")]
    if least > estimate.mean_mm:
        findings.append(Reason("rival_pose", f"Another position, {rounded(least)} mm away, matches nearly as well."))
    elif not reliable:
        where = _where_reasons(estimate, tolerance, "target" if on_target else "anatomy", deforms)
        findings = [*findings, *where] if error > tolerance else [*where, *findings]
    elif estimate.worst_mm > 2 * tolerance:  # Too small or too uncertain for the verdict, but it may be what matters.
        findings.append(_worst_place(estimate))
    verdict = Verdict.RELIABLE if reliable else Verdict.CHECK
    return Conclusion(verdict, error, [*findings, *reasons], error_map, estimate.worst_point)
