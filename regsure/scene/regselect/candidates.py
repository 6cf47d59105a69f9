"""The table of candidates, with preview, acceptance and the ranking plots."""

from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from regsure.pairs.result import Candidate, Ranking
from regsure.report.pair_record import ranking_values
from regsure.scene.panel import Panel, fill_table
from regsure.scene.regselect import worker_side
from regsure.scene.regselect.ranking import StoredRanking
from regsure.scene.regselect.stored import StoredRegistration
from regsure.scene.scratch import scratch_folder
from regsure.scene.status import plain_label
from regsure.scene.task import Steps
from regsure.scene.worker.client import worker

Contest = StoredRegistration | StoredRanking

_PLOT_WIDTH = 380


def _button(row: Any, name: str, text: str, tip: str) -> Any:
    button = qt.QPushButton(text)
    button.objectName, button.toolTip = name, tip
    row.addWidget(button)
    return button


def _score(candidate: Candidate, metric: str) -> str:
    score = candidate.scores.get(metric, float("nan"))
    return f"{score:.3f}" if score == score else ""


class CandidateTable:
    """Fills the widget `area` of a panel. `moved` is called after it has moved the volume."""

    def __init__(self, panel: Panel, area: Any, moved: Callable[[Contest], None]) -> None:
        self._panel, self._moved = panel, moved
        self._contest: Contest | None = None
        self._shown: object = None
        self._order: list[int] = []
        layout, row, name = qt.QVBoxLayout(area), qt.QHBoxLayout(), area.objectName
        layout.setContentsMargins(0, 0, 0, 0)
        self.explanation, self.table = plain_label(), qt.QTableWidget()
        self.plots, self._captions = [qt.QLabel() for _n in range(3)], [plain_label() for _n in range(3)]
        self.table.toolTip = _("Select a row to preview it. Scores run from 0 to 1, and 1 is best.")
        self.table.connect("itemSelectionChanged()", self._onSelection)
        self.acceptButton = _button(row, name + "Accept", _("Accept"), _("Keep the selected row as the result."))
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

    def show(self, contest: Contest | None, whyNone: str) -> None:
        self._contest = contest
        candidates = contest.candidates if contest else []
        if (node := contest and contest.node) is not self._shown:
            self._shown = node
            self._order = sorted(range(len(candidates)), key=lambda index: candidates[index].rank)
            for label in (*self.plots, *self._captions):
                label.visible = False
        obstacle = contest.obstacle() if contest else whyNone
        self.explanation.text = "\n".join([*(contest.explanation if contest else ()), *[obstacle] * bool(obstacle)])
        self.table.visible = contest is not None
        if contest is not None:
            self._fill(contest)
            self.table.enabled = not obstacle and self._panel.task is None
        idle = "" if contest and contest.previewed is not None else obstacle or _("Select a row first.")
        self._panel.enable(self.acceptButton, obstacle or idle)
        self._panel.enable(self.backButton, idle)
        few = _("The plots need at least two candidates.") if len(candidates) < 2 else ""
        self._panel.enable(self.plotsButton, few if contest else whyNone)

    def _fill(self, contest: Contest) -> None:
        candidates, metrics, current, rows = contest.candidates, contest.metrics_used, contest.current, []
        for index in self._order:
            candidate = candidates[index]
            scores = [_score(candidate, metric) for metric in metrics]
            name = candidate.name + " ✓" * (index == current)
            rows.append([str(candidate.rank), name, f"{candidate.overlap:.0%}", *scores, candidate.note])
        fill_table(self.table, [_("Rank"), _("Candidate"), _("Overlap"), *metrics, _("Note")], rows, fit=8)
        blocked = self.table.blockSignals(True)
        if contest.previewed is None:
            self.table.clearSelection()
        else:
            self.table.selectRow(self._order.index(contest.previewed))
        self.table.blockSignals(blocked)

    def _onSelection(self) -> None:
        items = self.table.selectedItems()
        with self._panel.reporting():
            self._preview(self._order[items[0].row()] if items else None)
        self._panel.update()

    def _preview(self, index: int | None) -> None:
        assert self._contest is not None
        self._contest.preview(index)
        self._moved(self._contest)

    def _accept(self) -> None:
        contest = self._contest
        assert contest is not None
        assert contest.previewed is not None
        self._panel.start(contest.accept(contest.previewed), lambda nothing: self._moved(contest))

    def _drawPlots(self) -> Steps[None]:
        assert self._contest is not None
        values = ranking_values(Ranking(self._contest.candidates, self._contest.metrics_used))
        with scratch_folder() as folder:
            files = yield from worker.call(worker_side.draw_plots, values=values, folder=str(folder))
            for plot, caption, file in zip(self.plots, self._captions, files, strict=False):
                picture = qt.QPixmap(file)
                picture.setDevicePixelRatio(max(picture.width() / _PLOT_WIDTH, 1.0))
                plot.setPixmap(picture)
                caption.text = files[file]
                plot.visible = caption.visible = True
