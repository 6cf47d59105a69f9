"""Acts as Slicer's user for tests, alike on the test host and in the application."""

import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

# Exceptions that PythonQt or VTK would print and swallow. A test that leaves any here fails.
swallowed = []
answers = []
dialogs = []


def ask(text, **options):
    """Takes the place of a modal dialog. A test queues the answers; a dialog that nobody expected is an error."""
    dialogs.append(text)
    assert answers, f"A dialog would block here: {text}"
    return answers.pop(0)


def window_picture(window):
    """What a render window shows, as (rows, columns, RGB)."""
    window.Render()
    capture = vtk.vtkWindowToImageFilter()
    capture.SetInput(window)
    capture.ReadFrontBufferOff()
    capture.Update()
    width, height = window.GetSize()
    return np.flipud(vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars()).reshape(height, width, 3)).copy()


def _note_error(kind, error, trace):
    """VTK and PythonQt hand an observer's or a slot's exception to sys.excepthook, and carry on."""
    swallowed.append(error)
    sys.__excepthook__(kind, error, trace)


class User:
    """A subclass adds `panel`, `slice_view`, `three_d_view`, `activate` and `run_script`."""

    def __init__(self):
        self.answers, self.dialogs = answers, dialogs
        self._open = []  # Views and panels, each with `close`.
        sys.excepthook = _note_error
        slicer.util.messageBox = ask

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
        self.activate(box)
        self.wait_until(lambda: panel.task is None)

    def save_and_reopen(self, folder):
        path = str(Path(folder) / "scene.mrb")
        assert slicer.util.saveScene(path)
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(path, {})

    def raise_swallowed(self):
        errors, swallowed[:] = list(swallowed), []
        if errors:
            raise errors[0]

    def reset(self):
        """Back to an empty scene."""
        while self._open:
            self._open.pop().close()
        slicer.mrmlScene.Clear()
        slicer.app.processEvents()
        self.answers.clear()
        self.dialogs.clear()
        self.raise_swallowed()


@cache
def start():
    """The one user of this process: of the application if this is one, else of a new test host."""
    if hasattr(slicer, "app"):
        from Testing.InSlicer.application import ApplicationUser

        return ApplicationUser()
    from Testing.SlicerHost.host import Host

    return Host()
