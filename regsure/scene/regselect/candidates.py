"""The table of candidates, with preview, acceptance and the ranking plots."""

import math
from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from regsure.report.pair_record import ranking_values
from regsure.scene.panel import Panel, fill_table
from regsure.scene.regselect import worker_side
from regsure.scene.regselect.ranking import StoredRanking
from regsure.scene.regselect.stored import StoredRegistration
from regsure.scene.scratch import scratch_folder
from regsure.scene.status import plain_label
from regsure.scene.task import Steps
from regsure.scene.worker.client import worker
from regsure.selection.candidates import Candidate, Ranking
from regsure.selection.names import metric_name, readable

StoredCandidates = StoredRegistration | StoredRanking

_PLOT_COUNT = 3
_PLOT_WIDTH = 380  # In screen pixels, which fit the module panel.


def _button(row: Any, name: str, text: str, tip: str) -> Any:
    button = qt.QPushButton(text)
    button.objectName, button.toolTip = name, tip
    row.addWidget(button)
    return button


def _score(candidate: Candidate, metric: str) -> str:
    score = candidate.scores.get(metric, float("nan"))
    return "" if math.isnan(score) else f"{score:.3f}"


class CandidateTable:
    """Fills the widget `area` of a panel. `moved` is called after it has moved the volume."""

    def __init__(self, panel: Panel, area: Any, moved: Callable[[StoredCandidates], None]) -> None:
        self._panel, self._moved = panel, moved
        self._stored: StoredCandidates | None = None
        self._shown: object = None
        self._order: list[int] = []
        name = area.objectName
        layout = qt.QVBoxLayout(area)
        row = qt.QHBoxLayout()
        layout.setContentsMargins(0, 0, 0, 0)
        self.explanation = plain_label()
        self.table = qt.QTableWidget()
        self.plots = [qt.QLabel() for _n in range(_PLOT_COUNT)]
        self._captions = [plain_label() for _n in range(_PLOT_COUNT)]
        self.table.toolTip = _("Select a row to preview it. Scores run from 0 to 1, and 1 is best.")
        self.table.connect("itemSelectionChanged()", self._onSelection)
        self.acceptButton = _button(row, name + "Accept", _("Use this one"), _("Keep the selected row as the result."))
        self.backButton = _button(row, name + "Back", _("End preview"), _("Go back to the row marked with a tick."))
        self.plotsButton = _button(
            row,
            name + "Plots",
            _("Show plots"),
            _("Draw the scores, the correlations between the metrics, and their principal components."),
        )
        layout.addWidget(self.explanation)
        layout.addWidget(self.table)
        layout.addLayout(row)
        for caption, plot in zip(self._captions, self.plots, strict=True):
            layout.addWidget(caption)
            layout.addWidget(plot)
        panel.onClick(self.acceptButton, self._accept)
        panel.onClick(self.backButton, lambda: self._preview(None))
        panel.onClick(self.plotsButton, lambda: panel.start(self._drawPlots()))

    def show(self, stored: StoredCandidates | None, whyNone: str) -> None:
        self._stored = stored
        candidates = stored.candidates if stored else []
        node = stored.node if stored else None
        if node is not self._shown:
            self._shown = node
            self._order = sorted(range(len(candidates)), key=lambda index: candidates[index].rank)
            for label in (*self.plots, *self._captions):
                label.visible = False
        obstacle = stored.obstacle() if stored else whyNone
        lines = [readable(line) for line in stored.explanation] if stored else []
        if obstacle:
            lines.append(obstacle)
        self.explanation.text = "\n".join(lines)
        self.table.visible = stored is not None
        if stored is not None:
            self._fill(stored)
            self.table.enabled = not obstacle and self._panel.task is None
        idle = "" if stored and stored.previewed is not None else obstacle or _("Select a row first.")
        self._panel.enable(self.acceptButton, obstacle or idle)
        self._panel.enable(self.backButton, idle)
        few = _("The plots need at least two candidates.") if len(candidates) < 2 else ""
        self._panel.enable(self.plotsButton, few if stored else whyNone)

    def _fill(self, stored: StoredCandidates) -> None:
        candidates = stored.candidates
        metrics = stored.metrics_used
        current = stored.current
        rows = []
        for index in self._order:
            candidate = candidates[index]
            scores = [_score(candidate, metric) for metric in metrics]
            name = readable(candidate.name) + (" ✓" if index == current else "")
            rows.append([str(candidate.rank), name, f"{candidate.overlap:.0%}", *scores, candidate.note])
        headings = [_("Rank"), _("Candidate"), _("Overlap"), *map(metric_name, metrics), _("Note")]
        fill_table(self.table, headings, rows, fit=8)
        blocked = self.table.blockSignals(True)
        if stored.previewed is None:
            self.table.clearSelection()
        else:
            self.table.selectRow(self._order.index(stored.previewed))
        self.table.blockSignals(blocked)

    def _onSelection(self) -> None:
        items = self.table.selectedItems()
        with self._panel.reporting():
            self._preview(self._order[items[0].row()] if items else None)
        self._panel.update()

    def _preview(self, index: int | None) -> None:
        assert self._stored is not None
        self._stored.preview(index)
        self._moved(self._stored)

    def _accept(self) -> None:
        stored = self._stored
        assert stored is not None
        assert stored.previewed is not None
        self._panel.start(stored.accept(stored.previewed), lambda nothing: self._moved(stored))

    def _drawPlots(self) -> Steps[None]:
        assert self._stored is not None
        values = ranking_values(Ranking(self._stored.candidates, self._stored.metrics_used))
        with scratch_folder() as folder:
            files = yield from worker.call(worker_side.draw_plots, values=values, folder=str(folder))
            for plot, caption, file in zip(self.plots, self._captions, files, strict=False):
                picture = qt.QPixmap(file)
                picture.setDevicePixelRatio(max(picture.width() / _PLOT_WIDTH, 1.0))
                plot.setPixmap(picture)
                caption.text = files[file]
                plot.visible = caption.visible = True
