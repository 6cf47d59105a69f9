"""A scene that version 0.1.0 saved, with a result of each module on simulated data, opens whole."""

import numpy as np
import pytest
import slicer

from regsure import fit_landmarks
from regsure.report.record import read_record
from regsure.samples import make_pair
from Testing.SlicerHost.host import ROOT
from Testing.support.scene import FLIP, world_error


def reopened(host, module):
    panel = host.panel(module)
    slicer.util.loadScene(str(ROOT / "Testing" / "stored" / "scene-0.1.0.mrb"), {})
    panel.update()
    assert not panel.status.message.title.text
    return panel


def test_a_registration(host, tmp_path):
    panel, pair = reopened(host, "RegSelect"), make_pair("head", ("T1", "T2"), spacing=6.0)
    ui, result = panel.ui, panel.logic.stored.result
    assert [box.currentNode().GetName() for box in (ui.fixed, ui.moving)] == ["T1", "T2"]
    assert [node.GetName() for node in (*ui.carry.checkedNodes(), *ui.ranked.checkedNodes())] == ["Carried", "Other"]
    assert (ui.tolerance.value, ui.resample.checked, panel.candidates.table.rowCount) == (7.0, True, 5)
    assert (panel.status.verdict.title.text, result.error_mm) == ("Reliable", pytest.approx(1.96272))
    assert world_error(pair, panel.settings.fixed, panel.settings.moving) < 2
    panel.logic.saveReport(tmp_path / "report")
    assert read_record(tmp_path / "report")["strategy"] == "consensus"
    assert panel.logic.accept(1).strategy == result.candidates[1].name
    host.click(panel, ui.undoButton)
    assert panel.settings.moving.GetParentTransformNode() is None


def test_an_alignment(host, tmp_path):
    panel = reopened(host, "MSTSequence")
    stored = panel.logic.stored
    assert (panel.ui.sequence.currentNode(), panel.ui.model.currentText) == (stored.input, "Rigid")
    assert (panel.status.verdict.title.text, stored.result.anchor, stored.result.poor_frames) == ("Reliable", 2, [4])
    np.testing.assert_allclose(stored.result.shifts[-1], (-0.42279033, -4.6369904))
    again, then = (node.GetNthDataNode(7) for node in (panel.logic.apply(stored.input), stored.aligned))
    np.testing.assert_allclose(
        slicer.util.arrayFromVolume(again), slicer.util.arrayFromVolume(then).astype(int), atol=1
    )
    panel.logic.saveReport(tmp_path / "report")
    assert read_record(tmp_path / "report")["poor_frames"] == [4]
    host.click(panel, panel.ui.undoButton)
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode")] == ["Cine"]


def test_a_landmark_fit(host):
    panel = reopened(host, "LandmarkError")
    result = panel.logic.result
    assert (result.model, result.statuses.index("left out"), result.aligned) == ("rigid", 2, True)
    # The scene stores the points and the options, and the fit is made from them again.
    fixed, moving, targets = (slicer.util.arrayFromMarkupsControlPoints(slicer.util.getNode(n)) * FLIP for n in "FMT")
    np.testing.assert_allclose(moving[0], (149.98830397, -129.97734297, -73.64743294))
    expected = fit_landmarks(fixed, moving, "rigid", leave_out=[2])
    radii = expected.ellipsoids(targets, confidence=0.9, kind="position").radii
    assert panel.ui.confidencePercent.value == 90
    np.testing.assert_allclose(result.assessment.ellipsoids.radii, radii, rtol=1e-4)
    assert result.modelNode is slicer.util.getNode("Error ellipsoids surfaces")
    assert result.transformNode is panel.settings.moving.GetParentTransformNode() is slicer.util.getNode("M to F")
