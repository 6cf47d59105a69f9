"""Acts as the user of the real application, with its own window, panels and views."""

import os
import subprocess
import types

import qt
import slicer

from Testing.InSlicer.launching import ROOT, slicer_command
from Testing.support.slicer_user import User, ask, dialogs, window_picture


class _View:
    """One of the layout's views, at a given size."""

    def __init__(self, view, node, size):
        self.node, self._view = node, view
        self.renderer = view.renderWindow().GetRenderers().GetFirstRenderer()
        view.setFixedSize(*size)
        slicer.app.processEvents()

    def grab(self):
        slicer.app.processEvents()
        self._view.forceRender()
        return window_picture(self._view.renderWindow())

    def close(self):
        self._view.setMinimumSize(0, 0)
        self._view.setMaximumSize(10_000, 10_000)


class ApplicationUser(User):
    def __init__(self):
        super().__init__()
        qt.QFileDialog = types.SimpleNamespace(
            **dict.fromkeys(
                ("getExistingDirectory", "getSaveFileName", "getOpenFileName"), lambda parent, caption, *_: ask(caption)
            )
        )
        qt.QDesktopServices = types.SimpleNamespace(openUrl=lambda url: dialogs.append(url.toLocalFile()))
        slicer.util.mainWindow().resize(1500, 1000)
        # Slicer makes a view's node when a layout first has it, and keeps it. Tests compare the nodes of scenes.
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutConventionalPlotView)
        self.reset()

    def panel(self, name):
        slicer.util.selectModule(name)
        self._open.append(types.SimpleNamespace(close=lambda: slicer.util.selectModule("Welcome")))
        return slicer.util.getModuleWidget(name)

    def slice_view(self, name="Red", orientation="Axial", size=(300, 300)):
        widget = slicer.app.layoutManager().sliceWidget(name)
        widget.mrmlSliceNode().SetOrientation(orientation)
        view = _View(widget.sliceView(), widget.mrmlSliceNode(), size)
        view.logic = widget.sliceLogic()
        self._open.append(view)
        return view

    def three_d_view(self, size=(300, 300)):
        widget = slicer.app.layoutManager().threeDWidget(0)
        self._open.append(_View(widget.threeDView(), widget.mrmlViewNode(), size))
        return self._open[-1]

    def activate(self, box):
        box.activated(box.currentIndex)

    def run_script(self, script, *arguments, cwd=ROOT):
        """Run a script in another Slicer, without a window, and return the ended process."""
        command = slicer_command(os.environ["REGSURE_TEST_SLICER"], script, *arguments)
        environment = slicer.util.startupEnvironment() | {
            name: value for name, value in os.environ.items() if name.startswith("REGSURE_")
        }
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=False)

    def reset(self):
        super().reset()
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
