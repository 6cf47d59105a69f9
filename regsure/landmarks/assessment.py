"""A fit judged at its targets against a tolerance: what the report and the panel both show."""

from dataclasses import dataclass

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.lists import PointList, listed, with_dimensions
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.landmarks.common.options import KIND_NAMES, UNIT_SYMBOLS
from regsure.landmarks.fitting.linear import principal_spreads
from regsure.landmarks.fitting.plausibility import UNUSUAL
from regsure.landmarks.result import LandmarkFit
from regsure.verdict import Reason, Verdict, apart

_OFF_SLICE = 0.02  # Of the landmarks' spread.
_NOTABLE_BENDING = 0.1  # A smaller share of the scatter hardly widens the ellipsoids.
_UNUSUAL_ALLOWED = Reason("unusual_allowed", "An unusual turn or scale was allowed, as asked.")
_UNUSUAL_NOT_ALLOWED = Reason(
    "unusual_not_allowed", "If the lists are right as they are, allow an unusual turn or scale ('allow_unusual')."
)


@dataclass(frozen=True)
class Assessment:
    fit: LandmarkFit
    labels: tuple[str, ...]  # Of the placed targets.
    at_landmarks: bool  # There is no target, so the landmarks stand in.
    space: str  # The image that the targets are in. Their ellipsoids are in the other.
    targets: np.ndarray
    fixed_targets: np.ndarray  # The targets in the fixed image, whichever they were given in.
    ellipsoids: Ellipsoids
    tolerance: float
    error: float  # The longest radius at any target.
    verdict: Verdict
    reasons: list[Reason]  # The error against the tolerance, then the fit's warnings, then its reasons.


def assess(
    fit: LandmarkFit,
    targets: PointList | None,
    *,
    space: str,
    confidence: float,
    kind: str,
    method: str,
    tolerance: float,
    allow_unusual: bool = False,
) -> Assessment:
    """Judge the fit by the ellipsoids of `targets`, which lie in the image `space`.

    With `allow_unusual`, an unusual turn or scale is still named, but does not count against the verdict.
    """
    if not tolerance > 0:
        raise InputError(f"The tolerance must be more than 0, not {tolerance:g}.")
    landmarks = fit.pairs.moving if space == "moving" else fit.pairs.fixed
    unplaced = 0 if targets is None else int(np.sum(~targets.placed))
    at_landmarks = targets is None or unplaced == len(targets.positions)
    if targets is None or at_landmarks:
        targets = PointList(np.where(fit.used[:, None], landmarks, np.nan), fit.pairs.labels)
    points, labels = _placed_targets(targets, landmarks[fit.used])
    ellipsoids = fit.ellipsoids(points, confidence, kind=kind, method=method, space=space)
    fixed_targets = ellipsoids.centers if space == "moving" else points
    error = float(ellipsoids.radii.max())

    warnings = fit.warnings + _target_warnings(fit, fixed_targets, labels, method)
    accepted = UNUSUAL if allow_unusual else frozenset()
    if fit.diagnosis.unrelated:
        verdict = Verdict.FAILED
    elif error > tolerance or any(warning.code not in accepted for warning in warnings):
        verdict = Verdict.CHECK
    else:
        verdict = Verdict.RELIABLE

    where = "at the landmarks" if at_landmarks else "at the targets"
    reasons = _tolerance_reasons(ellipsoids, labels, where, tolerance, UNIT_SYMBOLS[fit.unit]) + warnings
    if any(warning.code in UNUSUAL for warning in warnings):
        reasons.append(_UNUSUAL_ALLOWED if allow_unusual else _UNUSUAL_NOT_ALLOWED)
    reasons += fit.reasons
    if kind == "position" and method == "analytic" and fit.posterior.noise.bending_share > _NOTABLE_BENDING:
        text = "Slight bending cannot be told from localisation error with these pairs, so the ellipsoids allow for it."
        if fit.asked == "auto":
            text += f" If you know that nothing bends, the model '{fit.model}' gives smaller ones than 'auto'."
        reasons.append(Reason("bending_allowed_for", text))
    if unplaced:
        reasons.append(Reason("targets_unplaced", f"Unplaced targets, which have no ellipsoid: {unplaced}."))
    return Assessment(
        fit, labels, at_landmarks, space, points, fixed_targets, ellipsoids, tolerance, error, verdict, reasons
    )


def _placed_targets(targets: PointList, landmarks: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Their positions, with as many coordinates as the landmarks have, and their labels."""
    dimensions = landmarks.shape[1]
    levels = landmarks[:, -1]
    if targets.positions.shape[1] < dimensions and np.ptp(levels) > 0:
        raise InputError("The targets are 2D, but the landmarks lie in several slices. Give the targets in 3D.")
    rows = np.flatnonzero(targets.placed)
    points = with_dimensions(targets.positions[rows], dimensions, "targets", levels[0])
    return points, tuple(targets.name(row) for row in rows.tolist())


def _tolerance_reasons(
    ellipsoids: Ellipsoids, labels: tuple[str, ...], where: str, tolerance: float, unit: str
) -> list[Reason]:
    beyond = [label for label, radii in zip(labels, ellipsoids.radii, strict=True) if radii[0] > tolerance]
    error, limit = apart(ellipsoids.radii.max(), tolerance, 3)
    text = (
        f"The estimated error {where} reaches {error} {unit}, which is {'beyond' if beyond else 'within'} "
        f"the tolerance of {limit} {unit} "
        f"({100 * ellipsoids.confidence:g}% ellipsoids for {KIND_NAMES[ellipsoids.kind]})."
    )
    if not beyond:
        return [Reason("within_tolerance", text)]
    return [Reason("beyond_tolerance", text), Reason("targets_beyond", f"Beyond the tolerance: {listed(beyond)}.")]


def _target_warnings(fit: LandmarkFit, fixed_targets: np.ndarray, labels: tuple[str, ...], method: str) -> list[Reason]:
    warnings = []
    if method != "analytic":
        text = f"The {method} method is for comparison: its ellipsoids do not keep their stated confidence."
        warnings.append(Reason("comparison_method", text))
    if fit.planes:
        limit = _OFF_SLICE * principal_spreads(fit.pairs.fixed[fit.used])[0]
        heights = np.abs(fit.planes[0].heights(fixed_targets))
        off_slice = [labels[row] for row in np.flatnonzero(heights > limit)]
        if off_slice:
            text = (
                f"These targets lie off the landmarks' slice, where nothing was measured: {listed(off_slice)}. Add a "
                "pair in another slice."
            )
            warnings.append(Reason("targets_off_slice", text))
    return warnings
