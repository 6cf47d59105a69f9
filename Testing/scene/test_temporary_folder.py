"""A temporary folder that is full or cannot be written gives a message, and the scene stays as it was."""

import resource
from contextlib import contextmanager

import pytest
import slicer

from Testing.support.scene import scene_state


@contextmanager
def full(tmp_path):
    """No file of this process grows past 10 kB."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def unusable(tmp_path):
    """A file lies where the folder should be. Permissions would not stop root."""
    logic, before = slicer.app.applicationLogic(), slicer.app.temporaryPath
    (tmp_path / "file").touch()
    logic.SetTemporaryPath(str(tmp_path / "file"))
    try:
        yield
    finally:
        logic.SetTemporaryPath(before)


@pytest.mark.parametrize("trouble", [full, unusable])
@pytest.mark.parametrize(("module", "button"), [("RegSelect", "registerButton"), ("MSTSequence", "alignButton")])
def test_the_message_names_the_folder_and_nothing_changes(host, tmp_path, module, button, trouble):
    panel = host.panel(module)
    host.click(panel, panel.ui.sampleButton)
    state = scene_state()
    with trouble(tmp_path):
        host.click(panel, getattr(panel.ui, button))
        folder = slicer.app.temporaryPath
    assert f"temporary folder {folder}" in panel.status.message.details.text
    assert "Application Settings" in panel.status.message.details.text
    assert scene_state() == state
