"""The two reports of a landmark registration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.imaging.points.options import MILLIMETRES
from regsure.landmarks.assessment import Assessment
from regsure.landmarks.checking import Check
from regsure.landmarks.common.options import KIND_NAMES, UNIT_SYMBOLS
from regsure.landmarks.next_fiducial import suggest_fiducial
from regsure.report.landmarks.plots import layout_figure, layout_thumbnail
from regsure.report.page import write_page, write_thumbnail
from regsure.report.pairs.overlays import Overlays
from regsure.report.record import Record
from regsure.verdict import Verdict

_MOST_ROWS = 300  # Of a table on the page. report.json has them all.
_MOST_DECIMALS = 9


def landmark_values(result: Assessment, checks: Sequence[tuple[str, Check]]) -> dict[str, Any]:
    """The results that report.json holds. Positions are in LPS and in the fit's unit."""
    fit = result.fit
    regions = result.ellipsoids
    matrix = np.eye(fit.dimensions + 1)
    matrix[:-1] = np.column_stack([fit.matrix, fit.mapping.linear[: fit.dimensions, 3]])
    pairs = zip(fit.pairs.labels, fit.statuses, fit.pairs.fixed, fit.pairs.moving, fit.residuals, strict=True)
    targets = zip(result.labels, result.targets, regions.centers, regions.radii, regions.axes, strict=True)
    return {
        "verdict": result.verdict,
        "reasons": result.reasons,
        "error": result.error,
        "error_mm": result.error * MILLIMETRES[fit.unit] if fit.unit in MILLIMETRES else None,
        "unit": fit.unit,
        "tolerance": result.tolerance,
        "model": fit.model,
        "strategy": fit.model,
        "pairing": fit.pairs.pairing,
        "in_one_slice": fit.planes is not None,
        "mirrored": fit.diagnosis.mirrored,
        "rms_residual": fit.rms,
        "localization_covariance": fit.posterior.noise.covariance,
        "matrix": matrix,
        "pairs": [dict(zip(("label", "status", "fixed", "moving", "residual"), pair, strict=True)) for pair in pairs],
        "unpaired": fit.pairs.unpaired,
        "kind": regions.kind,
        "confidence": regions.confidence,
        "targets": [dict(zip(("label", "position", "center", "radii", "axes"), row, strict=True)) for row in targets],
        "next_fiducial": None if result.at_landmarks else suggest_fiducial(fit, result.fixed_targets),
        "checks": [
            {"name": name, "errors": check.errors, "mean": check.mean, "interval": check.interval}
            for name, check in checks
        ],
    } | _checked_headline(result, checks)


def _checked_headline(result: Assessment, checks: Sequence[tuple[str, Check]]) -> dict[str, Any]:
    """Checked transforms take over the verdict, and the worst one gives it. `fit_verdict` stays that of the fit."""
    if not checks:
        return {}
    unit = result.fit.unit
    verdicts, reasons = zip(*(check.judged(name, result.tolerance, unit) for name, check in checks), strict=True)
    error = max(check.mean for _, check in checks)
    return {
        "verdict": max(verdicts, key=list(Verdict).index),
        "reasons": [*reasons, *result.fit.warnings],
        "error_mm": error * MILLIMETRES[unit] if unit in MILLIMETRES else None,
        "fit_verdict": result.verdict,
        "fit_reasons": result.reasons,
    }


def write_landmark_page(
    folder: Path, record: Record, result: Assessment, fixed: sitk.Image | None, moving: sitk.Image | None
) -> None:
    fit = result.fit
    planes = {}
    if fixed is not None and moving is not None:
        planes = Overlays(fixed, moving, fit.transform).draw(fit.transform)
    suggestion = record["next_fiducial"] and np.array(record["next_fiducial"]["position"])
    layout, magnification = layout_figure(result, record["settings"]["method"], suggestion)
    write_page(
        folder,
        "landmarks.html",
        record,
        unit=UNIT_SYMBOLS[fit.unit],
        digits=_decimals(result.error),
        kind=KIND_NAMES[result.ellipsoids.kind],
        at_landmarks=result.at_landmarks,
        layout=layout,
        magnification=magnification,
        planes=planes,
        pair_rows=_worst(np.nan_to_num(fit.distances)),
        target_rows=_worst(result.ellipsoids.radii[:, 0]),
    )
    write_thumbnail(folder, next(iter(planes.values())) if planes else layout_thumbnail(result))


def _decimals(error: float) -> int:
    """As many as give the error three significant digits."""
    magnitude = np.floor(np.log10(error or 1.0))
    return int(np.clip(2 - magnitude, 0, _MOST_DECIMALS))


def _worst(errors: np.ndarray) -> list[int]:
    """The rows that the page has room for, in their own order."""
    return sorted(np.argsort(-errors, kind="stable")[:_MOST_ROWS].tolist())
