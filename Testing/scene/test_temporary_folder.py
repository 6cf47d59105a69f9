"""A temporary folder that is full or cannot be written gives a message, and the scene stays as it was."""

import resource
from contextlib import contextmanager

import pytest
import slicer

from regsure import InputError
from regsure.outputs import staged_folder
from regsure.scene.scratch import scratch_folder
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
    before = slicer.app.temporaryPath
    (tmp_path / "file").touch()
    slicer.app.temporaryPath = str(tmp_path / "file")
    try:
        yield
    finally:
        slicer.app.temporaryPath = before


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


def test_a_job_that_fills_the_folder_gets_the_same_advice(host, tmp_path):
    def fill():
        with full(tmp_path), scratch_folder() as folder, staged_folder(folder / "result") as result:
            (result / "frames").write_bytes(bytes(20_000))

    with pytest.raises(InputError, match="Application Settings"):
        fill()
