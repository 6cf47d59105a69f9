"""The rows of the panel's two tables."""

import numpy as np
from slicer.i18n import tr as _

from regsure.imaging.points.lists import Pairs
from regsure.landmarks.checking import Check
from regsure.landmarks.common.options import UNIT_SYMBOLS
from regsure.scene.landmarks.scene_fit import SceneFit

PanelTable = tuple[list[str], list[list[str]]]  # The headings and the rows.

MOST_ROWS = 500  # More would slow every drag down.


def _length(value: float) -> str:
    """Three significant digits, without an exponent."""
    if np.isnan(value):
        return ""
    return np.format_float_positional(value, 3, unique=False, fractional=False).rstrip(".")


def target_table(result: SceneFit | None, unit: str) -> PanelTable:
    headings = [_("Target"), _("Radii ({unit})").format(unit=UNIT_SYMBOLS[unit]), _("Tolerance")]
    if result is None:
        return headings, []
    assessment = result.assessment
    rows = [
        [label, ", ".join(map(_length, radii)), _("beyond") if radii[0] > assessment.tolerance else _("within")]
        for label, radii in zip(assessment.labels[:MOST_ROWS], assessment.ellipsoids.radii, strict=False)
    ]
    if assessment.at_landmarks:
        headings[0] = _("Landmark")
    return headings, rows


def pair_table(pairs: Pairs | None, result: SceneFit | None, check: Check | None, unit: str) -> PanelTable:
    """There are pairs without a result when too many are left out, and the user must be able to take them back."""
    headings = [_("Pair"), _("Residual ({unit})").format(unit=UNIT_SYMBOLS[unit]), _("Status")]
    if pairs is None:
        return headings, []
    names = {"used": _("used"), "left out": _("left out"), "unplaced": _("unplaced"), "repeated": _("repeated")}
    names |= {"outlier": _("OUTLIER"), "swapped": _("SWAPPED")}
    distances = np.full(len(pairs.labels), np.nan) if result is None else result.distances
    statuses = pairs.statuses() if result is None else result.statuses
    columns = [pairs.labels[:MOST_ROWS], map(_length, distances), map(names.get, statuses)]
    if check is not None:
        headings.append(_("Checked ({unit})").format(unit=UNIT_SYMBOLS[unit]))
        columns.append(map(_length, check.errors))
    return headings, [list(row) for row in zip(*columns, strict=False)]


def check_lines(check: Check, unmoved: Check, unit: str) -> list[str]:
    values = {"unit": UNIT_SYMBOLS[unit], "mean": _length(check.mean), "percent": f"{100 * check.confidence:g}"}
    lines = [_("Mean error: {mean} {unit}.").format(**values)]
    if check.interval:
        low, high = map(_length, check.interval)
        lines.append(
            _("{percent}% interval for the mean: {low} to {high} {unit}.").format(low=low, high=high, **values)
        )
    if unmoved.mean < check.mean:
        lines.append(
            _(
                "The landmarks agree better without it. If you placed them on a volume that it had already moved, "
                "place them again with their list under that transform."
            )
        )
    return lines
