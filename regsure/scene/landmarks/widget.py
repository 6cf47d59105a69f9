"""The LandmarkError panel."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.lists import Pairs
from regsure.landmarks.checking import Check
from regsure.landmarks.common.options import MODELS, UNIT_SYMBOLS
from regsure.scene.landmarks import products, tables
from regsure.scene.landmarks.live import follower
from regsure.scene.landmarks.logic import LandmarkErrorLogic
from regsure.scene.landmarks.scene_fit import SceneFit
from regsure.scene.landmarks.watching import Watch
from regsure.scene.panel import Panel, fill_table, model_labels
from regsure.scene.status import verdict_title
from regsure.scene.task import Node, Steps
from regsure.scene.views import show_volumes

_LISTS = ("fixed", "moving", "targets")
_STATISTICS = ("model_chosen", "localization_error", "heavy_tails", "error_taken_as_round")
_REFRESH_MILLISECONDS = 40  # The scene follows every mouse move; the tables need not.


class LandmarkErrorWidget(Panel):
    logicClass = LandmarkErrorLogic

    def choices(self) -> Mapping[str, Mapping[str, str]]:
        automatic = {"auto": _("Automatic")}
        others = {"similarity": _("Similarity (rigid and scale)"), "thin-plate": _("Thin-plate spline")}
        models = automatic | model_labels(("rigid", "affine")) | others
        return {
            "targetsIn": {"fixed": _("Fixed image"), "moving": _("Moving image")},
            "model": {name: models[name] for name in MODELS},
            "kind": {"position": _("True position (target error)"), "observed": _("Observed position")},
            "method": {
                "analytic": _("Analytic"),
                "leave-one-out": _("Leave-one-out (for comparison)"),
                "published": _("As published: Cramér-Rao (for comparison)"),
            },
            "noise": automatic | {"round": _("Round"), "anisotropic": _("Anisotropic")},
            "pairing": automatic | {"label": _("By label"), "order": _("By order"), "geometry": _("By geometry")},
            "unit": UNIT_SYMBOLS,
            "fileCoordinates": automatic | {"LPS": "LPS", "RAS": "RAS"},
            "decimalMark": automatic | {"point": _("Point (1,234.5)"), "comma": _("Comma (1.234,5)")},
        }

    def build(self) -> None:
        ui = self.ui
        logic = self.logic
        self._pairs: Pairs | None = None
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.update)
        self._checked = Watch([slicer.vtkMRMLTransformNode.TransformModifiedEvent], self._updateSoon)
        follower().listeners.append(self._updateSoon)
        for name in _LISTS:
            place = getattr(ui, f"{name}Place")
            place.buttonsVisible = False
            place.placeButton().show()
            place.deleteButton().show()  # Slicer shows it in any case, once there is a list.
            place.placeMultipleMarkups = slicer.qSlicerMarkupsPlaceWidget.ForcePlaceMultipleMarkups
            self.onClick(getattr(ui, f"{name}FileButton"), partial(self._loadFile, name))
        ui.pointFile.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
        ui.pointFile.connect("currentPathChanged(QString)", self._updateSoon)
        ui.targetTable.connect("itemSelectionChanged()", self._jumpToTarget)
        ui.pairTable.connect("itemSelectionChanged()", self._jumpToPair)
        self.onClick(ui.sampleButton, logic.loadSample)
        self.onClick(ui.alignButton, lambda: logic.align(not logic.result.aligned))
        self.onClick(ui.regSelectButton, self._handToRegSelect)
        self.onClick(ui.leaveOutButton, self._toggleLeftOut)
        self.onClick(ui.suggestButton, self._suggest)
        self.onClick(ui.errorMapButton, self._showErrorMap)
        self.onClick(ui.resampleButton, lambda: self.start(products.add_resampled(logic.result)))
        self.onClick(ui.reportButton, lambda: self.saveReport(self._reportSteps))

    def cleanup(self) -> None:
        self._timer.stop()
        self._checked.only(())
        follower().listeners.remove(self._updateSoon)
        Panel.cleanup(self)

    def _store(self, name: str, value: Any) -> None:
        super()._store(name, value)
        if name in ("fixedVolume", "movingVolume") and value is not None:
            chosen = filter(None, (self.settings.fixedVolume, self.settings.movingVolume))
            show_volumes(*chosen, fit=name == "fixedVolume")

    def _reportSteps(self, folder: Path) -> Steps[None]:
        return products.save_report(self.logic.result, folder, self.settings.checked)

    def _updateSoon(self, cause: Any = None) -> None:
        if not self._timer.active:
            self._timer.start(_REFRESH_MILLISECONDS)

    def refresh(self) -> None:
        ui = self.ui
        settings = self.settings
        live = follower()
        live.update()
        result = live.result
        for name in _LISTS:
            if getattr(ui, f"{name}Place").currentNode() is not getattr(settings, name):
                getattr(ui, f"{name}Place").setCurrentNode(getattr(settings, name))
            self.enable(getattr(ui, f"{name}FileButton"), "" if ui.pointFile.currentPath else _("Choose a file."))
        ui.tolerance.suffix = " " + UNIT_SYMBOLS[settings.unit]
        ui.alignButton.text = _("Show before") if result and result.aligned else _("Align")
        lacks_fixed = "" if settings.fixedVolume else _("Choose the fixed volume.")
        lacks_moving = "" if settings.movingVolume else _("Choose the moving volume.")
        lacks_target = _("Place a target first.") if result and result.assessment.at_landmarks else ""
        self.enable(ui.sampleButton)
        self.enable(ui.alignButton, live.problem, hint=True)
        self.enable(ui.suggestButton, live.problem or lacks_target)
        self.enable(ui.errorMapButton, live.problem or lacks_fixed)
        self.enable(ui.resampleButton, live.problem or lacks_fixed or lacks_moving)
        self.enable(ui.reportButton, live.problem)
        self._pairs = self.logic.pairs
        check = self._check()
        self._showVerdict(result, check)
        self._showTables(result, check)

    def _showVerdict(self, result: SceneFit | None, check: Check | None) -> None:
        """A checked transform is the headline. The fit to the landmarks is then among the details."""
        banner, settings, reasons = self.status.verdict, self.settings, result.reasons if result else []
        details = [reason for reason in reasons if check or reason.code in _STATISTICS]
        self.ui.statisticsLabel.text = "\n".join(details)
        if check:
            name = settings.checked.GetName()
            verdict, reason = check.judged(name, settings.tolerance, UNIT_SYMBOLS[settings.unit])
            title = _("{name}: {verdict}").format(name=name, verdict=verdict_title(verdict))
            banner.show(verdict, title, [reason, *(result.assessment.fit.warnings if result else ())])
        elif result:
            banner.show(result.verdict, verdict_title(result.verdict), [one for one in reasons if one not in details])
        else:
            banner.clear()

    def _showTables(self, result: SceneFit | None, check: Check | None) -> None:
        ui, unit = self.ui, self.settings.unit
        fill_table(ui.targetTable, *tables.target_table(result, unit), stretch=0, fit=6)
        fill_table(ui.pairTable, *tables.pair_table(self._pairs, result, check, unit), stretch=0, fit=6)
        self._showLeaveOut()

    def _check(self) -> Check | None:
        """Check the other transform, if one is chosen, and say how it did."""
        settings = self.settings
        check = None
        lines = []
        self._checked.only([settings.checked])
        if settings.checked is not None and self._pairs is not None:
            try:
                check, unmoved = products.check(settings.request(), settings.checked)
                lines = tables.check_lines(check, unmoved, settings.unit)
            except InputError as error:
                lines = [str(error)]
        self.ui.checkLabel.text = "\n".join(lines)
        return check

    def _selectedPair(self) -> int | None:
        row = self.ui.pairTable.currentRow()
        return row if self._pairs is not None and 0 <= row < len(self._pairs.rows) else None

    def _isLeftOut(self, pair: int | None) -> bool:
        return pair is not None and self._pairs is not None and self._pairs.statuses()[pair] == "left out"

    def _showLeaveOut(self) -> None:
        pair = self._selectedPair()
        self.ui.leaveOutButton.text = _("Take back") if self._isLeftOut(pair) else _("Leave out")
        self.enable(self.ui.leaveOutButton, _("Select a pair in the table.") if pair is None else "")

    def _toggleLeftOut(self) -> None:
        pair = self._selectedPair()
        if pair is not None and self._pairs is not None:
            self.logic.leaveOut(self._pairs.rows[pair][0], not self._isLeftOut(pair))

    def _jumpToPair(self) -> None:
        self._showLeaveOut()
        pair = self._selectedPair()
        if pair is not None and self._pairs is not None:
            _jump(self.settings.fixed, self._pairs.rows[pair][0])

    def _jumpToTarget(self) -> None:
        result = follower().result
        if result is not None:
            _jump(result.ellipsoidsNode, self.ui.targetTable.currentRow())

    def _suggest(self) -> None:
        reduction = self.logic.suggest().reduction
        _jump(self.logic.result.outputs.suggestion, 0)
        detail = _("A pair there would shrink the error at the targets by about {percent:.0f}%.")
        self.status.message.show("note", _("Next landmark marked"), [detail.format(percent=100 * reduction)])

    def _handToRegSelect(self) -> None:
        self.logic.handToRegSelect()
        if slicer.util.mainWindow():
            slicer.util.selectModule("RegSelect")

    def _showErrorMap(self) -> None:
        with slicer.util.WaitCursor():
            self.logic.errorMap()
        detail = _("Green is within the tolerance, yellow is just beyond it, and red is twice that or more.")
        self.status.message.show("note", _("Error map"), [detail])

    def _loadFile(self, name: str) -> None:
        settings = self.settings
        side = settings.targetsIn if name == "targets" else name
        node = self.logic.loadPoints(
            self.ui.pointFile.currentPath, side, coordinates=settings.fileCoordinates, decimal_mark=settings.decimalMark
        )
        setattr(settings, name, node)


def _jump(node: Node, row: int) -> None:
    exists = node is not None and 0 <= row < node.GetNumberOfControlPoints()
    if exists and node.GetNthControlPointPositionStatus(row) == node.PositionDefined:
        slicer.modules.markups.logic().JumpSlicesToNthPointInMarkup(node.GetID(), row, True)
