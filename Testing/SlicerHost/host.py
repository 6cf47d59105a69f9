"""Starts the host, and acts as the user for tests."""

import atexit
import os
import sys
import tempfile
import time
import types
from functools import cache
from pathlib import Path

import numpy as np
import slicer
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication

from Testing.SlicerHost import application, ctk_widgets, dialogs, mrml_widgets, pythonqt, ui_loader, views

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("RegSelect", "MSTSequence", "LandmarkError")


def _provide(name, *classes, **members):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({kind.__name__: kind for kind in classes}, **members)
    return module


def _note_error(kind, error, trace):
    """VTK hands an observer's exception to sys.excepthook and carries on."""
    pythonqt.swallowed.append(error)
    sys.__excepthook__(kind, error, trace)


class Host:
    def __init__(self, folders):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        if "DISPLAY" not in os.environ:
            os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
        self._qt = QApplication.instance() or QApplication([])
        self._temporary = tempfile.TemporaryDirectory(prefix="Slicer é 画像 ")
        self._app = application.qSlicerApplication(self._temporary.name)
        self._views = []
        self.answers, self.dialogs = dialogs.answers, dialogs.shown
        sys.excepthook = _note_error
        pythonqt.install(
            QUiLoader=ui_loader.QUiLoader, QFileDialog=dialogs.QFileDialog, QDesktopServices=dialogs.QDesktopServices
        )
        from Testing.SlicerHost import scripted_modules as scripted

        _provide("ctk", **{kind.__name__: pythonqt.Class(kind) for kind in ctk_widgets.WIDGETS})
        _provide("SampleData", scripted.SampleDataLogic)
        vars(slicer).update({kind.__name__: pythonqt.Class(kind) for kind in mrml_widgets.WIDGETS})
        slicer.qSlicerScriptedLoadableModuleWidget = scripted.qSlicerScriptedLoadableModuleWidget
        slicer.app = pythonqt.wrap(self._app)
        slicer.util.messageBox = dialogs.ask
        slicer.i18n = _provide("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        bases = [kind for name, kind in vars(scripted).items() if name.startswith("ScriptedLoadableModule")]
        slicer.ScriptedLoadableModule = _provide("slicer.ScriptedLoadableModule", *bases)
        for folder in folders:
            scripted.load_folder(folder)
        self._app.startupCompleted.emit()
        atexit.register(self._app.aboutToQuit.emit)

    def panel(self, name):
        """The module's widget, entered and shown, in an application that now has a main window."""
        self._app._windows[:] = [dialogs.main_window()]
        widget = slicer.util.getModuleWidget(name)
        widget.enter()
        widget.parent.show()
        self._views.append(types.SimpleNamespace(close=widget.exit))
        return widget

    def slice_view(self, name="Red", orientation="Axial", size=(300, 300)):
        self._views.append(views.SliceView(name, orientation, size))
        return self._views[-1]

    def three_d_view(self, size=(300, 300)):
        self._views.append(views.ThreeDView(size))
        return self._views[-1]

    def wait_until(self, condition, seconds=600):
        """Run the event loop until `condition()` holds. Returns its longest stall in seconds."""
        deadline, stall = time.monotonic() + seconds, 0.0
        while not condition():
            assert time.monotonic() < deadline, "Timed out"
            start = time.perf_counter()
            slicer.app.processEvents()
            stall = max(stall, time.perf_counter() - start)
            self.raise_swallowed()
            time.sleep(0.005)
        return stall

    def click(self, panel, button):
        """Click a button that must be enabled, and wait for the work that it starts."""
        assert button.enabled, button.toolTip
        button.click()
        self.raise_swallowed()
        return self.wait_until(lambda: panel.task is None)

    def choose(self, panel, box, value):
        """Pick the item of a combo box that stands for `value`, as with the mouse."""
        box.setCurrentIndex(box.findData(value))
        box.target.activated.emit(box.currentIndex)
        self.wait_until(lambda: panel.task is None)

    def save_and_reopen(self, folder):
        path = str(Path(folder) / "scene.mrb")
        assert slicer.util.saveScene(path)
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(path, {})

    def grab(self, widget, width=460, height=0):
        """A picture of a module's widget, as (rows, columns, RGB)."""
        for _ in range(3):  # Wrapped labels settle their height one level of layout at a time.
            slicer.app.processEvents()
            widget.parent.setFixedSize(width, height or widget.parent.layout().totalHeightForWidth(width))
        image = widget.parent.grab().target.toImage().convertToFormat(QImage.Format_RGBX8888)
        return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., :3]

    def raise_swallowed(self):
        errors, pythonqt.swallowed[:] = list(pythonqt.swallowed), []
        if errors:
            raise errors[0]

    def reset(self):
        """Back to an empty scene with no window."""
        while self._views:
            self._views.pop().close()
        slicer.mrmlScene.Clear()
        slicer.app.processEvents()
        self._app._windows.clear()
        self.answers.clear()
        self.dialogs.clear()
        self.raise_swallowed()


@cache
def start(*folders):
    """The one host of this process, with the modules of the checkout unless other folders are given."""
    return Host(folders or [ROOT / name for name in MODULES])
