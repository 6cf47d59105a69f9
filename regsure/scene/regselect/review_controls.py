"""The panel's rows for judging a result: its summary, its details, the review, and the check of another transform."""

from collections.abc import Callable
from functools import partial

import numpy as np
from slicer.i18n import tr as _

from regsure.pairs.result import Registration
from regsure.report.motion import describe_motion
from regsure.report.review import ACCEPTED, LEVELS, REJECTED, ReviewRecord
from regsure.scene.panel import Panel
from regsure.scene.placement import set_parent
from regsure.scene.regselect.checking import StoredCheck
from regsure.scene.status import verdict_title
from regsure.selection.names import readable
from regsure.verdict import Verdict, rounded

_STATISTICS = ("agreement", "regional_fit", "overlap", "deformation", "support", "second_opinion")


def level_labels() -> dict[str, str]:
    return {"": _("Not given")} | {str(level): f"{level}: {_(meaning)}" for level, meaning in enumerate(LEVELS)}


def findings(result: Registration) -> list[str]:
    """The reasons that call for a decision. The statistics are under Details."""
    shown = (reason for reason in result.reasons if reason.code not in _STATISTICS)
    return [readable(reason) for reason in shown]


def _summary(result: Registration) -> list[str]:
    motion = describe_motion(result.transform, result.fixed_grid)
    shift, angle = np.linalg.norm(motion.translation_mm), np.linalg.norm(motion.rotation_degrees)
    fixed, moving = result.modalities
    moved = _("{moving} onto {fixed}: shifted by {shift:.1f} mm and rotated by {angle:.1f}°")
    error = _("unknown") if result.error_mm is None else _("up to {error} mm").format(error=rounded(result.error_mm))
    where = _("Estimated error at the target: {error}") if result.target_centre else _("Estimated error: {error}")
    return [moved.format(moving=moving, fixed=fixed, shift=shift, angle=angle), where.format(error=error)]


def _review_line(review: ReviewRecord | None) -> str:
    if review is None:
        return str(_("Not reviewed"))
    decision = _("Accepted") if review.decision == ACCEPTED else _("Rejected")
    level = "" if review.level is None else level_labels()[str(review.level)]
    return ", ".join(filter(None, [decision, review.reviewer, f"{review.time:%Y-%m-%d}", level, review.note]))


class ReviewControls:
    """`compare` shows a pair in the slice views."""

    def __init__(self, panel: Panel, compare: Callable[[StoredCheck], None]) -> None:
        self._panel, self._compare = panel, compare
        ui = panel.ui
        panel.onClick(ui.worstButton, panel.logic.jumpToWorst)
        panel.onClick(ui.acceptButton, partial(self._record, ACCEPTED))
        panel.onClick(ui.rejectButton, partial(self._record, REJECTED))
        panel.onClick(ui.checkButton, lambda: panel.start(panel.logic.checkSteps(), lambda result: self._show()))

    def refresh(self) -> None:
        panel, ui, settings, judged = self._panel, self._panel.ui, self._panel.settings, self._panel.logic.judged
        obstacle = judged.review_obstacle() if judged else _("Register, or check a transform.")
        result = None if obstacle else judged.result
        ui.summaryLabel.text = "\n".join(_summary(result)) if result else ""
        ui.summaryLabel.visible = ui.worstButton.visible = result is not None
        ui.statisticsLabel.text = "\n".join(one for one in result.reasons if one.code in _STATISTICS) if result else ""
        ui.reviewLabel.text = _review_line(judged.review) if result else ""
        panel.enable(ui.worstButton, "" if result and result.worst_point else _("No place is known to be the worst."))
        for button in (ui.acceptButton, ui.rejectButton):
            panel.enable(button, obstacle)
        panel.enable(
            ui.checkButton, settings.lack_of_inputs() or ("" if settings.checked else _("Choose a transform."))
        )

    def showCheck(self, stored: StoredCheck) -> None:
        banner = self._panel.status.verdict
        if obstacle := stored.obstacle():
            banner.show("note", _("Out of date"), [obstacle])
            return
        result = stored.result
        title = _("{name}: {verdict}").format(name=stored.transform.GetName(), verdict=verdict_title(result.verdict))
        line = _("Within tolerance: {name} is {value}.")
        lines = findings(result) + [line.format(**row._asdict()) for row in result.measurements.rows() if row.within]
        if result.verdict == Verdict.FAILED:
            lines = [readable(reason) for reason in result.reasons]
        if result.measurements.unpaired:
            lines.append(_("On one volume only: {names}.").format(names=", ".join(result.measurements.unpaired)))
        if stored.moving.GetParentTransformNode() is not stored.transform:
            lines.append(_("{moving} is shown without this transform.").format(moving=stored.moving.GetName()))
        banner.show(result.verdict, title, lines)

    def _show(self) -> None:
        """A volume that has no transform yet goes under the checked one, with all that is drawn on it."""
        stored, settings = self._panel.logic.storedCheck, self._panel.settings
        if stored.moving.GetParentTransformNode() is None:
            for node in (stored.moving, *settings.checkGuides().on("moving")):
                set_parent(node, stored.transform)
        self._compare(stored)

    def _record(self, decision: str) -> None:
        settings = self._panel.settings
        level = int(settings.reviewLevel) if settings.reviewLevel else None
        self._panel.logic.review(
            decision,
            level=level,
            note=settings.reviewNote,
            reviewer=settings.reviewer,
            identity=settings.reviewIdentity,
        )
        settings.reviewLevel, settings.reviewNote, settings.reviewIdentity = "", "", False  # They are of this result.
