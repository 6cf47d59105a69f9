"""The RegSelect panel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from regsure.errors import Cancelled
from regsure.jobs.handover.options import Unconfirmed
from regsure.report.pair_record import described_modalities
from regsure.report.record import Record
from regsure.scene.panel import Panel, model_labels
from regsure.scene.regselect.candidates import CandidateTable, StoredCandidates
from regsure.scene.regselect.checking import StoredCheck
from regsure.scene.regselect.guide_controls import GuideControls
from regsure.scene.regselect.logic import RegSelectLogic
from regsure.scene.regselect.review_controls import ReviewControls, findings, level_labels
from regsure.scene.regselect.settings import RegSelectSettings
from regsure.scene.regselect.stored import StoredRegistration
from regsure.scene.scratch import unused_folder
from regsure.scene.status import verdict_title
from regsure.scene.task import Steps
from regsure.selection.names import readable
from regsure.selection.options import DEFORMABLE_STRATEGIES, MODALITIES, MODELS, STRATEGIES


class RegSelectWidget(Panel):
    logicClass = RegSelectLogic

    def choices(self) -> Mapping[str, Mapping[str, str]]:
        automatic = {"": _("Automatic")}
        modalities = automatic | {name: name for name in MODALITIES} | {"other": _("Other")}
        selectors = {"fitness": _("Fitness predictor"), "classifier": _("Classifier"), "file": _("From a file")}
        return {
            "model": model_labels(MODELS),
            "effort": {"fast": _("Fast"), "standard": _("Standard"), "exhaustive": _("Exhaustive")},
            "strategy": automatic | {name: readable(name) for name in STRATEGIES + DEFORMABLE_STRATEGIES},
            "targetIn": {"fixed": _("on fixed"), "moving": _("on moving")},
            "sharedFrame": {"auto": _("Automatic"), "yes": _("Probably"), "no": _("No")},
            "reviewLevel": level_labels(),
            "fixedModality": modalities,
            "movingModality": modalities,
            "selector": {"": _("Default")} | selectors,
            "exportFormat": {
                "dicom": _("DICOM registration"),
                "fsl": "FSL",
                "freesurfer": "FreeSurfer",
                "niftyreg": "NiftyReg",
                "field": _("Displacement field and Jacobian"),
            },
            "view": {
                "overlay": _("Overlay"),
                "checkerboard": _("Checkerboard"),
                "colours": _("Fixed in magenta, moving in green"),
                "errors": _("Error map"),
            },
        }

    def build(self) -> None:
        ui, logic = self.ui, self.logic
        self.candidates = CandidateTable(self, ui.candidatesArea, self._compare)
        self.rankedCandidates = CandidateTable(self, ui.rankingArea, self._compare)
        for path in (ui.selectorFile, ui.edgeForest, ui.movingEdgeForest):
            path.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
            path.nameFilters = [_("RegSure models") + " (*.npz)"]
        self.guides = GuideControls(self)
        self.reviewing = ReviewControls(self, self._compare)
        self.onClick(ui.sampleButton, self._loadSample)
        self.onClick(ui.registerButton, self._register)
        self.onClick(ui.toggleButton, self._toggle)
        self.onClick(ui.undoButton, self._undo)
        self.onClick(ui.hardenButton, self._harden)
        self.onClick(ui.reportButton, lambda: self.saveReport(logic.judged.save_report))
        self.onClick(ui.exportButton, self._export)
        self.onClick(ui.fixedEdgesButton, lambda: self._showEdges(self.settings.fixed, 0))
        self.onClick(ui.movingEdgesButton, lambda: self._showEdges(self.settings.moving, -1))
        self.onClick(ui.rankButton, self._rank)
        self.onClick(ui.rankReportButton, lambda: self.saveReport(logic.storedRanking.save_report))
        ui.view.connect("activated(int)", lambda: self._compare(self.settings))

    def cleanup(self) -> None:
        self.guides.cleanup()
        Panel.cleanup(self)

    def exit(self) -> None:
        with self.reporting():
            self.logic.endPreviews()

    def refresh(self) -> None:
        ui, settings, checked = self.ui, self.settings, self.logic.storedCheck
        stored = None if checked else self.logic.stored
        self.enable(ui.sampleButton)
        self.enable(ui.registerButton, settings.obstacle(), hint=True)
        self.guides.refresh()
        self.enable(ui.view, settings.lack_of_inputs())
        self.enable(ui.outputVolume, "" if settings.resample else _("Check Resample first."))
        self.enable(ui.selectorFile, "" if settings.selector == "file" else _("Set the method chooser to From a file."))
        self.enable(ui.movingEdgeForest, "" if settings.edgeForest else _("Choose the edge detector above."))
        self.enable(ui.fixedEdgesButton, "" if settings.fixed else _("Choose a fixed volume."))
        self.enable(ui.movingEdgesButton, "" if settings.moving else _("Choose a moving volume."))

        no_result = _("This is for a registration, not a check.") if checked else "" if stored else _("Register first.")
        applied = stored is not None and (stored.hardened or stored.correction.applied)
        obstacle = stored.obstacle() if stored else no_result
        previewing = _("Use the candidate or end its preview.") if stored and stored.previewed is not None else ""
        ui.toggleButton.text = _("Show after") if stored and not applied else _("Show before")
        self.enable(ui.toggleButton, obstacle or previewing)
        ui.undoButton.text = _("End check") if checked else _("Undo")
        self.enable(ui.undoButton, "" if checked else obstacle if stored and stored.hardened else no_result)
        self.enable(ui.hardenButton, obstacle or previewing or ("" if applied else _("Show the result first.")))
        self.enable(ui.reportButton, checked.obstacle() if checked else no_result or previewing)
        self.enable(ui.exportButton, no_result or previewing)
        if checked:
            self.reviewing.showCheck(checked)
        else:
            self._showVerdict(stored, applied)
        self.reviewing.refresh()
        self.candidates.show(stored, _("After a registration, the strategies that were tried appear here."))

        ranking = self.logic.storedRanking
        few = _("Check at least two transforms.") if len(settings.ranked) < 2 else ""
        self.enable(ui.rankButton, settings.lack_of_inputs() or few)
        self.enable(ui.rankReportButton, ranking.obstacle() if ranking else _("Rank first."))
        self.rankedCandidates.show(ranking, _("Check at least two transforms and press Rank."))

    def _showVerdict(self, stored: StoredRegistration | None, applied: bool) -> None:
        if stored is None or stored.fixed is None or stored.moving is None:
            self.status.verdict.clear()
            return
        result = stored.result
        if stored.previewed is not None and stored.previewed != stored.current:
            title = _("Previewing {name}").format(name=readable(stored.candidates[stored.previewed].name))
            self.status.verdict.show("note", title, [_("The verdict is not about this candidate.")])
            return
        title = verdict_title(result.verdict)
        details = findings(result)
        if stored.outdated():
            detail = _("A volume or a transform has been changed, so the verdict ({title}) may no longer hold.")
            self.status.verdict.show("note", _("Out of date"), [detail.format(title=title)])
            return
        if result.deformation is not None:
            low, high = result.deformation.jacobian_range
            details.append(_("Local volume changes by a factor of {low:.2f} to {high:.2f}.").format(low=low, high=high))
        modalities = described_modalities(result.modalities, result.modality_sources)
        details.append(_("Modalities: {modalities}.").format(modalities=modalities))
        names = {"moving": stored.moving.GetName(), "fixed": stored.fixed.GetName()}
        state = _("{moving} has been moved onto {fixed}.") if applied else _("{moving} is shown without this result.")
        self.status.verdict.show(result.verdict, title, [*details, state.format(**names)])

    def _compare(self, pair: StoredCandidates | StoredCheck | RegSelectSettings) -> None:
        if pair.fixed is None or pair.moving is None:
            return
        stored = self.logic.judged
        # A map is of the result alone, and says nothing of a candidate or of the volumes as they were before.
        has_map = stored is not None and (pair.fixed, pair.moving) == (stored.fixed, stored.moving)
        if isinstance(stored, StoredCheck):
            has_map = has_map and pair.moving.GetParentTransformNode() is stored.transform and not stored.obstacle()
        else:
            has_map = has_map and stored.previewed is None and (stored.hardened or stored.correction.applied)
        if self.settings.view == "errors" and has_map:
            self.logic.showErrorMap()
        elif self.settings.view in ("overlay", "errors"):
            self.logic.showOverlay(pair.fixed, pair.moving)
        else:
            self.start(self.logic.comparisonSteps(pair.fixed, pair.moving, self.settings.view))

    def _loadSample(self) -> None:
        self.logic.loadSample()
        self._compare(self.settings)

    def _register(self) -> None:
        self.guides.stopPlacing()
        self.start(self.logic.registerSteps(), lambda result: self._compare(self.logic.stored))

    def _toggle(self) -> None:
        self.logic.showAfter(not self.logic.stored.correction.applied)
        self._compare(self.logic.stored)

    def _undo(self) -> None:
        (self.logic.endCheck if self.logic.storedCheck else self.logic.undo)()
        self._compare(self.settings)

    def _harden(self) -> None:
        with slicer.util.WaitCursor():
            self.logic.harden()

    def _store(self, name: str, value: Any) -> None:
        """A change under Carry along acts at once, while the latest result is still about the chosen volumes."""
        if name != "carry":
            super()._store(name, value)
            if name == "target":
                self.guides.inferTargetSide()
            return
        with self.reporting():
            settings, stored = self.settings, self.logic.stored
            before, settings.carry = set(settings.carry), value
            if stored and not stored.obstacle() and (settings.fixed, settings.moving) == (stored.fixed, stored.moving):
                kept = [node for node in stored.carried if node in value or node not in before]
                added = [node for node in value if node not in before and node is not stored.fixed]
                self.logic.carry([*kept, *added])

    def _export(self) -> None:
        chosen = qt.QFileDialog.getExistingDirectory(self.parent, _("Export into a new folder inside"))
        if chosen:
            folder = unused_folder(Path(chosen), "RegSelect export")

            def show(record: Record) -> None:
                self.status.message.show("note", _("The export is in this folder"), [str(folder), *record["reasons"]])

            self.start(self._exportSteps(self.settings.exportFormat, folder), show)

    def _exportSteps(self, to: str, folder: Path) -> Steps[Record]:
        confirmed: list[str] = []
        while True:
            try:
                return (yield from self.logic.exportSteps(to, folder, confirm=confirmed))
            except Unconfirmed as doubt:
                question = _("{problem}\n\nExport all the same?").format(problem=doubt.problem)
                if not slicer.util.confirmOkCancelDisplay(question, "RegSure"):
                    raise Cancelled(_("Nothing was exported.")) from doubt
                confirmed.append(doubt.doubt)

    def _showEdges(self, node: Any, which: int) -> None:
        self.start(self.logic.edgeMapSteps(node, (self.settings.forests() or ["auto"])[which]))

    def _rank(self) -> None:
        settings = self.settings
        self.start(self.logic.rankSteps(settings.fixed, settings.moving, settings.ranked, **settings.masks()))
