"""Puts the host together."""

import atexit
import os
import subprocess
import sys
import tempfile
import types

import slicer
from PySide6.QtWidgets import QApplication

from Testing.InSlicer.launching import MODULES, ROOT
from Testing.SlicerHost import application, ctk_widgets, dialogs, mrml_widgets, pythonqt, ui_loader, views
from Testing.support.slicer_user import User


def _provide(name, *classes, **members):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({kind.__name__: kind for kind in classes}, **members)
    return module


class Host(User):
    def __init__(self):
        super().__init__()
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        if "DISPLAY" not in os.environ:
            os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
        self._qt = QApplication.instance() or QApplication([])
        self._temporary = tempfile.TemporaryDirectory(prefix="Slicer é 画像 ")
        self._app = application.qSlicerApplication(self._temporary.name)
        pythonqt.install(
            QUiLoader=ui_loader.QUiLoader, QFileDialog=dialogs.QFileDialog, QDesktopServices=dialogs.QDesktopServices
        )
        from Testing.SlicerHost import scripted_modules as scripted

        _provide("ctk", **{kind.__name__: pythonqt.Class(kind) for kind in ctk_widgets.WIDGETS})
        _provide("SampleData", scripted.SampleDataLogic)
        vars(slicer).update({kind.__name__: pythonqt.Class(kind) for kind in mrml_widgets.WIDGETS})
        slicer.qSlicerScriptedLoadableModuleWidget = scripted.qSlicerScriptedLoadableModuleWidget
        slicer.app = pythonqt.wrap(self._app)
        slicer.i18n = _provide("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        bases = [kind for name, kind in vars(scripted).items() if name.startswith("ScriptedLoadableModule")]
        slicer.ScriptedLoadableModule = _provide("slicer.ScriptedLoadableModule", *bases)
        for name in MODULES:
            scripted.load_folder(ROOT / name)
        self._app.startupCompleted.emit()
        atexit.register(self._app.aboutToQuit.emit)

    def panel(self, name):
        """The module's widget, entered and shown, in an application that now has a main window."""
        self._app._windows[:] = [dialogs.main_window()]
        widget = slicer.util.getModuleWidget(name)
        widget.enter()
        widget.parent.show()
        self._open.append(types.SimpleNamespace(close=widget.exit))
        return widget

    def slice_view(self, name="Red", orientation="Axial", size=(300, 300)):
        self._open.append(views.SliceView(name, orientation, size))
        return self._open[-1]

    def three_d_view(self, size=(300, 300)):
        self._open.append(views.ThreeDView(size))
        return self._open[-1]

    def activate(self, box):
        box.target.activated.emit(box.currentIndex)

    def run_script(self, script, *arguments, cwd=ROOT):
        """Run a script in another Slicer, without a window, and return the ended process."""
        command = [sys.executable, "-m", "Testing.SlicerHost", script, *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=False)

    def reset(self):
        """Back to an empty scene with no window."""
        self._app._windows.clear()
        try:
            super().reset()
        finally:
            views.remove_nodes()
