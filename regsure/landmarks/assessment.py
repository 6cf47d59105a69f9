"""A fit judged at its targets against a tolerance: what the report and the panel both show."""

from dataclasses import dataclass

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.ellipsoids import Ellipsoids
from regsure.landmarks.fitting.linear import Array, widths
from regsure.landmarks.options import KIND_NAMES, UNIT_SYMBOLS
from regsure.landmarks.points import PointList, listed, with_dimensions
from regsure.landmarks.result import LandmarkFit

_OFF_SLICE = 0.02  # Of the landmarks' spread.
_NOTABLE_MISFIT = 0.1


@dataclass(frozen=True)
class Assessment:
    fit: LandmarkFit
    labels: tuple[str, ...]  # Of the placed targets.
    at_landmarks: bool  # There is no target, so the landmarks stand in.
    space: str  # The image that the targets are in. Their ellipsoids are in the other.
    targets: Array
    fixed_targets: Array  # The targets in the fixed image, whichever they were given in.
    ellipsoids: Ellipsoids
    tolerance: float
    error: float  # The longest radius at any target.
    verdict: str  # "reliable", "check" or "failed"
    reasons: list[str]  # The error against the tolerance, then the fit's warnings, then its reasons.


def assess(
    fit: LandmarkFit,
    targets: PointList | None,
    *,
    space: str,
    confidence: float,
    kind: str,
    method: str,
    tolerance: float,
) -> Assessment:
    """Judge the fit by the ellipsoids of `targets`, which lie in the image `space`."""
    if not tolerance > 0:
        raise InputError(f"The tolerance must be more than 0, not {tolerance:g}.")
    landmarks = fit.pairs.moving if space == "moving" else fit.pairs.fixed
    unplaced = 0 if targets is None else int(np.isnan(targets.positions[:, 0]).sum())
    at_landmarks = targets is None or unplaced == len(targets.positions)
    if targets is None or at_landmarks:
        targets = PointList(np.where(fit.used[:, None], landmarks, np.nan), fit.pairs.labels)
    levels = landmarks[fit.used, -1]
    if targets.positions.shape[1] < fit.dimensions and np.ptp(levels):
        raise InputError("The targets are 2D, but the landmarks lie in several slices. Give the targets in 3D.")
    rows = np.flatnonzero(~np.isnan(targets.positions[:, 0]))
    points = with_dimensions(targets.positions[rows], fit.dimensions, "targets", levels[0])
    labels = tuple(targets.name(row) for row in rows.tolist())
    ellipsoids = fit.ellipsoids(points, confidence, kind=kind, method=method, space=space)
    error = float(ellipsoids.radii.max())

    where, unit = "at the landmarks" if at_landmarks else "at the targets", UNIT_SYMBOLS[fit.unit]
    reasons = [
        f"The error {where} reaches {error:.3g} {unit}, which is {'beyond' if error > tolerance else 'within'} "
        f"the tolerance of {tolerance:g} {unit} ({100 * confidence:g}% ellipsoids for {KIND_NAMES[kind]})."
    ]
    beyond = [label for label, radii in zip(labels, ellipsoids.radii, strict=True) if radii[0] > tolerance]
    if beyond:
        reasons.append(f"Beyond the tolerance: {listed(beyond)}.")
    warnings = fit.warnings
    if method != "analytic":
        warnings.append(f"The {method} method is for comparison: its ellipsoids do not keep their stated confidence.")
    fixed_targets = ellipsoids.centers if space == "moving" else points
    if fit.planes:
        reach = _OFF_SLICE * widths(fit.pairs.fixed[fit.used])[0]
        if away := [labels[row] for row in np.flatnonzero(np.abs(fit.planes[0].heights(fixed_targets)) > reach)]:
            warnings.append(
                f"These targets lie off the landmarks' slice, where nothing was measured: {listed(away)}. Add a pair "
                "in another slice."
            )
    verdict = "failed" if fit.diagnosis.unrelated else "check" if warnings or error > tolerance else "reliable"
    reasons += warnings + fit.reasons
    if (kind, method) == ("position", "analytic") and fit.belief.noise.misfit > _NOTABLE_MISFIT:
        remedy = f" If you know that nothing bends, the model '{fit.model}' gives smaller ones than 'auto'."
        reasons.append(
            "Slight bending cannot be told from localisation error with these pairs, so the ellipsoids allow for it."
            + remedy * (fit.asked == "auto")
        )
    if unplaced:
        reasons.append(f"Unplaced targets, which have no ellipsoid: {unplaced}.")
    return Assessment(
        fit, labels, at_landmarks, space, points, fixed_targets, ellipsoids, tolerance, error, verdict, reasons
    )
