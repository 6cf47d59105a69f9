"""What only the application can show. scripts/test-in-slicer runs these with the tests in Testing/scene."""

import gc

import numpy as np
import psutil
import pytest
import slicer

from regsure.samples import make_sequence
from regsure.scene import transforms
from regsure.scene.sequence.logic import add_sequence
from Testing.InSlicer.launching import MODULES
from Testing.scene.conftest import host  # noqa: F401

MEGABYTE = 2**20


def megabytes_in_use():
    gc.collect()
    return psutil.Process().memory_info().rss / MEGABYTE


def test_twenty_runs_leave_memory_level(host):  # noqa: F811
    movie = np.tile(make_sequence("head", count=10, spacing=0.5).frames[:, None], (7, 1, 1, 1))
    panel, used = host.panel("MSTSequence"), []
    for _ in range(20):
        panel.ui.sequence.setCurrentNode(add_sequence(movie, transforms.FLIP, "Movie"))
        host.click(panel, panel.ui.alignButton)
        assert panel.logic.stored.aligned.GetNumberOfDataNodes() == len(movie)
        slicer.mrmlScene.Clear()
        used.append(round(megabytes_in_use()))
    print(f"A movie of {movie.nbytes / MEGABYTE:.0f} MB. In use after each run: {used}")
    assert np.median(used[-5:]) - np.median(used[1:6]) < movie.nbytes / MEGABYTE / 2


def test_an_aligned_sequence_plays(host):  # noqa: F811
    panel, view = host.panel("MSTSequence"), host.slice_view()
    host.click(panel, panel.ui.sampleButton)
    host.click(panel, panel.ui.alignButton)
    browser, pictures = panel.logic.stored.browser, {}
    slicer.util.findChild(panel.ui.playWidget, "pushButton_VcrPlayPause").click()
    host.wait_until(lambda: pictures.update({browser.GetSelectedItemNumber(): view.grab()}) or len(pictures) > 5, 60)
    browser.SetPlaybackActive(False)
    assert len({picture.tobytes() for picture in pictures.values()}) > 1


REOPENING = """
import sys, slicer
slicer.util.loadScene(sys.argv[-1])
targets, ellipsoids = slicer.util.getNode("Sample targets"), slicer.util.getNode(sys.argv[-2])
before = ellipsoids.GetNthControlPointPositionVector(0)[0]
targets.SetNthControlPointPosition(0, 5 + targets.GetNthControlPointPositionVector(0)[0], 0, 0)
print("Live:", ellipsoids.GetNthControlPointPositionVector(0)[0] != before)
from MSTSequence import MSTSequenceLogic
from RegSelect import RegSelectLogic
print("Kept:", RegSelectLogic().stored.result.verdict, len(MSTSequenceLogic().stored.result))
sys.exit(0)
"""


def test_another_slicer_reopens_the_results_of_all_three_modules(host, tmp_path):  # noqa: F811
    pairs, movies, points = (host.panel(name).logic for name in MODULES)
    verdict = pairs.register(*pairs.loadSample(), history=False).verdict
    frames = len(movies.align(movies.loadSample()))
    ellipsoids = points.loadSample().ellipsoidsNode
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    (tmp_path / "reopen.py").write_text(REOPENING)
    done = host.run_script(tmp_path / "reopen.py", ellipsoids.GetName(), tmp_path / "scene.mrb")
    assert "Live: True" in done.stdout, done.stdout + done.stderr
    assert f"Kept: {verdict} {frames}" in done.stdout


@pytest.mark.parametrize("name", MODULES)
def test_sample_data_offers_the_sample(host, name):  # noqa: F811
    [source] = [source for source in slicer.modules.sampleDataSources["RegSure"] if name in source.sampleName]
    buttons = slicer.util.findChildren(host.panel("SampleData").parent, text=source.sampleName)
    buttons[0].click()
    assert slicer.util.getNodesByClass("vtkMRMLVolumeNode")


@pytest.mark.parametrize("name", MODULES)
def test_reload_gives_one_working_panel_and_the_self_test_passes(host, name):  # noqa: F811
    before = host.panel(name)
    slicer.util.reloadScriptedModule(name)
    panel = slicer.util.getModuleWidget(name)
    assert panel is not before
    assert not before.form.visible
    slicer.selfTests[name](msec=0)
    host.click(panel, panel.ui.sampleButton)
    assert not panel.status.hint.text
