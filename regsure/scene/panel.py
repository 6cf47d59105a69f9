"""What the three module widgets have in common."""

import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from regsure.errors import Cancelled, InputError
from regsure.scene.binding import Binding
from regsure.scene.scratch import unused_folder
from regsure.scene.status import Status
from regsure.scene.task import Steps, Task
from regsure.scene.worker.process import WorkerError
from regsure.verdict import Verdict

_MARGIN = 4  # Pixels. Slicer's module panel has none at its sides.


class Panel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """Loads Resources/UI/<module>.ui, which has an empty QWidget named statusArea, and binds it to the settings.

    A subclass names its `logicClass`, whose instances have `settings`, and fills in `choices`, `build` and `refresh`.
    """

    logicClass: ClassVar[type]

    def __init__(self, parent: Any = None) -> None:
        self.task: Task | None = None
        self._tips: dict[str, str] = {}
        self._observed = None
        self._updating = False
        ScriptedLoadableModuleWidget.__init__(self, parent)  # Last, because without a parent it calls setup.

    def choices(self) -> Mapping[str, Mapping[str, str]]:
        """For each plain combo box, its values and the label of each."""
        return {}

    def build(self) -> None:
        """Connect the buttons and finish the widgets. Called once."""

    def refresh(self) -> None:
        """Show the present state. Called when the settings or the scene change, and around every action."""

    @property
    def settings(self) -> Any:
        return self.logic.settings

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        self.logic = self.logicClass()
        self.form = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.form.layout().setContentsMargins(_MARGIN, 0, _MARGIN, 0)
        self.layout.addWidget(self.form)
        self.ui = slicer.util.childWidgetVariables(self.form)
        for widget in vars(self.ui).values():
            if hasattr(widget, "setMRMLScene"):
                widget.setMRMLScene(slicer.mrmlScene)
        self.status = Status(self.ui.statusArea)
        self.status.cancelButton.connect("clicked()", self.cancel)
        for name, labels in self.choices().items():
            for value, label in labels.items():
                getattr(self.ui, name).addItem(label, value)
        fields = self.settings.fields()
        self._binding = Binding({name: widget for name, widget in vars(self.ui).items() if name in fields}, self._store)
        self.build()
        scene = slicer.mrmlScene
        for event in (scene.EndBatchProcessEvent, scene.NodeRemovedEvent):
            self.addObserver(scene, event, self.update)
        self.addObserver(scene, scene.StartCloseEvent, self._forgetMessage, priority=100.0)  # Before a task's last one.
        # At these events each node selector rebuilds its list, and signals as if the user had chosen None.
        for event in (scene.EndImportEvent, scene.EndCloseEvent):
            self.addObserver(scene, event, self._beforeSelectors, priority=100.0)
            self.addObserver(scene, event, self._afterSelectors, priority=-100.0)
        self.update()

    def enter(self) -> None:
        self.update()

    def exit(self) -> None:
        """Work goes on while the user is in another module."""

    def cleanup(self) -> None:
        self.cancel()
        self.removeObservers()

    def update(self, caller: Any = None, event: Any = None) -> None:
        if self._updating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._updating = True
        try:
            node = self.logic.getParameterNode()
            if node is not self._observed:
                if self._observed is not None:
                    self.removeObserver(self._observed, vtk.vtkCommand.ModifiedEvent, self.update)
                self.addObserver(node, vtk.vtkCommand.ModifiedEvent, self.update)
                self._observed = node
            with self.reporting():
                self._binding.show(self.settings)
                self.refresh()
        finally:
            self._updating = False

    def _store(self, name: str, value: Any) -> None:
        with self.reporting():
            setattr(self.settings, name, value)

    def _forgetMessage(self, caller: Any, event: Any) -> None:
        self.status.message.clear()

    def _beforeSelectors(self, caller: Any, event: Any) -> None:
        self._binding.suspended = True

    def _afterSelectors(self, caller: Any, event: Any) -> None:
        self._binding.suspended = False
        self.status.verdict.clear()
        self.update()

    def enable(self, button: Any, whyNot: str = "", *, hint: bool = False) -> None:
        """Enable a button, or disable it and give the reason in its tooltip; with `hint`, also in the status area."""
        tip = self._tips.setdefault(button.objectName, button.toolTip)
        if hint and self.task is None:
            self.status.show_hint(whyNot)
        whyNot = whyNot or (_("Wait for the work to finish, or cancel it.") if self.task else "")
        button.enabled = not whyNot
        button.toolTip = f"<p>{html.escape(tip)}</p><p><b>{html.escape(whyNot)}</b></p>" if whyNot else tip

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show an error in the panel. One that no input explains also goes on to Slicer's error log."""
        try:
            yield
        except Cancelled as stop:
            self.status.message.show("note", str(stop))
        except (InputError, WorkerError) as error:
            self.status.message.show(Verdict.FAILED, _("Not done"), [str(error)])
        except Exception as error:
            self.status.message.show(Verdict.FAILED, _("RegSure met a fault. Please report it."), [repr(error)])
            raise

    def onClick(self, button: Any, action: Callable[[], object]) -> None:
        def clicked() -> None:
            self.status.message.clear()
            with self.reporting():
                action()
            self.update()

        button.connect("clicked()", clicked)

    def start(self, steps: Steps[Any], then: Callable[[Any], object] | None = None) -> None:
        """Run steps in the background with progress and Cancel, and hand their result to `then`."""

        def finished(task: Task) -> None:
            self.task = None
            self.status.show_busy(False)
            try:
                with self.reporting():
                    if task.error is not None:
                        raise task.error
                    if then is not None:
                        then(task.result)
            finally:
                self.update()

        self.cancel()
        self.status.message.clear()
        self.status.show_busy(True)
        self.task = Task(steps, self.status.show_progress, finished).start()
        self.update()

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()

    def saveReport(self, steps: Callable[[Path], Steps[Any]]) -> None:
        """Ask for a folder, run `steps(folder)` and open the report that they write."""
        chosen = qt.QFileDialog.getExistingDirectory(self.parent, _("Save the report in a new folder inside"))
        if chosen:
            folder = unused_folder(Path(chosen), f"{self.moduleName} report")
            self.start(steps(folder), lambda result: self.openReport(folder))

    def openReport(self, folder: Path) -> None:
        self.status.message.show("note", _("The report is in this folder"), [str(folder)])
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(folder / "report.html")))


def model_labels(models: Iterable[str]) -> dict[str, str]:
    labels = {
        "translation": _("Translation"),
        "rigid": _("Rigid"),
        "affine": _("Affine"),
        "deformable": _("Deformable"),
    }
    return {model: labels[model] for model in models}


def fill_table(
    table: Any, headings: Sequence[str], rows: Iterable[Sequence[str]], stretch: int = -1, fit: int = 0
) -> None:
    """Show text in a read-only QTableWidget of selectable rows.

    The column `stretch` takes the spare width. With `fit`, the table is as high as its rows, up to that many.
    """
    rows = list(rows)
    blocked = table.blockSignals(True)
    table.editTriggers = qt.QAbstractItemView.NoEditTriggers
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.selectionMode = qt.QAbstractItemView.SingleSelection
    table.verticalHeader().visible = False
    table.rowCount, table.columnCount = len(rows), len(headings)
    table.setHorizontalHeaderLabels(list(headings))
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            table.setItem(row, column, qt.QTableWidgetItem(text))
    table.resizeColumnsToContents()
    table.horizontalHeader().setSectionResizeMode(stretch % len(headings), qt.QHeaderView.Stretch)
    if fit:  # With room for the headings and a scroll bar.
        table.setFixedHeight(table.verticalHeader().defaultSectionSize * (min(len(rows), fit) + 2))
    table.blockSignals(blocked)
