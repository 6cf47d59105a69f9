"""The MSTSequence panel."""

from collections.abc import Mapping
from pathlib import Path

import ctk
import slicer
from slicer.i18n import tr as _

from regsure.scene.panel import Panel, fill_table, model_labels
from regsure.scene.sequence.frames import browser_of
from regsure.scene.sequence.logic import MSTSequenceLogic, SceneAlignment, ScenePropagation
from regsure.scene.sequence.plots import show_chart
from regsure.scene.sequence.stored import StoredAlignment
from regsure.scene.status import verdict_title
from regsure.scene.task import Node
from regsure.scene.views import show_volumes, shows
from regsure.sequence.options import MODELS


class MSTSequenceWidget(Panel):
    logicClass = MSTSequenceLogic

    def choices(self) -> Mapping[str, Mapping[str, str]]:
        return {
            "source": {"scene": _("In the scene"), "file": _("A file on disk")},
            "model": {"auto": _("Automatic")} | model_labels(model for model in MODELS if model != "auto"),
            "interpolation": {"linear": _("Linear"), "cubic": _("Cubic"), "nearest": _("Nearest voxel")},
            "method": {
                "robust": _("Robust"),
                "two-stage": _("Two-stage tree, as published"),
                "one-stage": _("One-stage tree"),
                "sequential": _("Frame to frame"),
                "template": _("One template"),
            },
            "canvas": {
                "auto": _("Automatic"),
                "anchor": _("The anchor's field"),
                "common": _("What every frame covers"),
                "all": _("What any frame covers"),
            },
        }

    def build(self) -> None:
        ui = self.ui
        logic = self.logic
        paths = ctk.ctkPathLineEdit
        self._listed: object = None  # The result whose poor frames the table shows.
        ui.file.filters = paths.Files | paths.Readable
        ui.outputFolder.filters = paths.Dirs | paths.Writable
        self.onClick(ui.sampleButton, logic.loadSample)
        self.onClick(ui.alignButton, lambda: self.start(logic.alignSteps(), self._showResult))
        self.onClick(ui.toggleButton, lambda: logic.showAfter(self._showsBefore(logic.stored)))
        self.onClick(ui.undoButton, logic.undo)
        self.onClick(ui.reportButton, self._report)
        self.onClick(ui.motionButton, lambda: show_chart(logic.stored.motionChart))
        self.onClick(ui.qualityButton, lambda: show_chart(logic.stored.qualityChart))
        self.onClick(ui.applyButton, lambda: self.start(logic.applySteps(self.settings.other), self._showApplied))
        self.onClick(ui.carryButton, lambda: self.start(logic.propagateSteps(self.settings.drawing), self._showCarried))
        ui.poorTable.connect("itemSelectionChanged()", self._jump)

    def refresh(self) -> None:
        self._refreshInputs()
        self._refreshResults()

    def _refreshInputs(self) -> None:
        ui = self.ui
        settings = self.settings
        on_disk = settings.source == "file"
        ui.sequenceLabel.visible = ui.sequence.visible = not on_disk
        for widget in (ui.fileLabel, ui.file, ui.outputFolderLabel, ui.outputFolder):
            widget.visible = on_disk
        self.enable(ui.sampleButton)
        self.enable(ui.alignButton, settings.obstacle(), hint=True)
        self.enable(ui.mask, _("A mask from the scene needs a sequence in the scene.") if on_disk else "")
        for widget in (ui.axes, ui.series):
            self.enable(widget, "" if on_disk else _("This is for a file on disk."))

    def _refreshResults(self) -> None:
        ui = self.ui
        settings = self.settings
        stored = self.logic.stored
        no_result = "" if stored else _("Align first.")

        def lacks(*nodes: str) -> str:
            missing = stored is not None and any(getattr(stored, name) is None for name in nodes)
            return no_result or (_("The nodes for this are not in the scene.") if missing else "")

        ui.toggleButton.text = _("Show after") if self._showsBefore(stored) else _("Show before")
        ui.reportButton.text = _("Open report") if stored and stored.folder else _("Save report...")
        self.enable(ui.toggleButton, lacks("input", "aligned", "browser"))
        self.enable(ui.undoButton, no_result)
        self.enable(ui.reportButton, "" if stored and stored.folder else lacks("input"))
        self.enable(ui.motionButton, lacks("motionChart"))
        self.enable(ui.qualityButton, lacks("qualityChart"))
        self.enable(ui.poorTable, "" if stored and stored.folder else lacks("browser", "transforms"))
        self.enable(ui.applyButton, no_result or ("" if settings.other else _("Choose the other sequence.")))
        undrawn = "" if settings.drawing else _("Choose what to carry.")
        self.enable(ui.carryButton, lacks("input", "browser") or undrawn)
        browser = (stored and stored.browser) or (browser_of(settings.sequence) if settings.sequence else None)
        for widget in (ui.playWidget, ui.seekWidget):
            widget.setMRMLSequenceBrowserNode(browser)
            widget.visible = browser is not None and not (stored and stored.stack)
        self._describe(stored)

    def _showsBefore(self, stored: StoredAlignment | None) -> bool:
        return stored is not None and shows(stored.proxy(stored.input))

    def _describe(self, stored: StoredAlignment | None) -> None:
        result = stored.result if stored else None
        table = self.ui.poorTable
        table.visible = bool(result and result.poor_frames)
        if stored is None or result is None:
            self.status.verdict.clear()
            self.ui.poorLabel.text = _("After an alignment, the poor frames appear here.")
            return
        facts = _("{count} frames were aligned to frame {anchor} with the {model} model.").format(
            count=len(result), anchor=result.anchor, model=result.model
        )
        where = [_("The output is in {folder}.").format(folder=stored.folder)] if stored.folder else []
        self.status.verdict.show(result.verdict, verdict_title(result.verdict), [facts, *result.reasons, *where])
        self.ui.poorLabel.text = _("Poor frames: {count}").format(count=len(result.poor_frames))
        if result is not self._listed:
            self._listed = result
            rows = [[str(index), f"{result.quality[index]:.2f}"] for index in result.poor_frames]
            fill_table(table, [_("Frame"), _("Quality")], rows, fit=5)

    def _jump(self) -> None:
        items = self.ui.poorTable.selectedItems()
        stored = self.logic.stored
        if items and not stored.folder:
            with self.reporting():
                self.logic.showFrame(stored.result.poor_frames[items[0].row()])
            self.update()

    def _showResult(self, result: SceneAlignment) -> None:
        if result.browserNode is not None:
            self.logic.showFrame(result.anchor)
            show_volumes(result.stackNode or result.volumeNode, fit=True)

    def _showApplied(self, sequence: Node) -> None:
        show_volumes(browser_of(sequence).GetProxyNode(sequence))
        self.status.message.show("note", _("Made {name}").format(name=sequence.GetName()))

    def _showCarried(self, carried: ScenePropagation) -> None:
        self.logic.showAfter(False)
        if carried.node.IsA("vtkMRMLLabelMapVolumeNode"):
            slicer.util.setSliceViewerLayers(label=carried.node)
        show_chart(carried.chartNode)
        self.status.message.show("note", _("Made {name}").format(name=carried.sequenceNode.GetName()))

    def _report(self) -> None:
        stored = self.logic.stored
        if stored.folder:
            self.openReport(Path(stored.folder))
        else:
            self.saveReport(stored.save_report)
