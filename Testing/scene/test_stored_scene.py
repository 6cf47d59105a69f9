"""The scene that each release saved, with a result of each module on simulated data, opens whole."""

import numpy as np
import pytest
import slicer

from regsure import fit_landmarks
from regsure.report.record import read_record
from regsure.samples import make_pair
from Testing.InSlicer.launching import ROOT
from Testing.support.scene import FLIP, world_error


def reopened(host, module, release):
    panel = host.panel(module)
    slicer.util.loadScene(str(ROOT / "Testing" / "stored" / f"scene-{release}.mrb"), {})
    panel.update()
    assert not panel.status.message.title.text
    return panel


@pytest.mark.parametrize(
    ("release", "ranked", "error_mm"), [("0.1.0", ["Other"], 1.96272), ("0.2.0", ["Other", "T2 to T1"], 2.017403)]
)
def test_a_registration(host, tmp_path, release, ranked, error_mm):
    panel, pair = reopened(host, "RegSelect", release), make_pair("head", ("T1", "T2"), spacing=6.0)
    ui, result = panel.ui, panel.logic.stored.result
    assert [box.currentNode().GetName() for box in (ui.fixed, ui.moving)] == ["T1", "T2"]
    assert [node.GetName() for node in (*ui.carry.checkedNodes(), *ui.ranked.checkedNodes())] == ["Carried", *ranked]
    assert (ui.tolerance.value, ui.resample.checked, panel.candidates.table.rowCount) == (7.0, True, 5)
    assert (panel.status.verdict.title.text, result.error_mm) == ("Reliable", pytest.approx(error_mm))
    assert world_error(pair, panel.settings.fixed, panel.settings.moving) < 2
    panel.logic.saveReport(tmp_path / "report")
    assert read_record(tmp_path / "report")["strategy"] == "consensus"
    assert panel.logic.accept(1).strategy == result.candidates[1].name
    host.click(panel, ui.undoButton)
    assert panel.settings.moving.GetParentTransformNode() is None


def test_a_ranking(host, tmp_path):
    panel = reopened(host, "RegSelect", "0.2.0")
    stored, table = panel.logic.storedRanking, panel.rankedCandidates
    assert (stored.obstacle(), stored.current) == ("", 1)
    assert [(one.name, one.rank) for one in stored.candidates] == [("Other", 2), ("T2 to T1", 1)]
    assert [one.scores["nmi"] for one in stored.candidates] == pytest.approx([0.04927146, 0.1947651])
    assert stored.metrics_used == ["mif", "nmi", "cor", "woo", "red", "uni", "aum", "lncc", "lc2", "ngf"]
    assert [table.table.item(row, 1).text() for row in range(2)] == ["T2 to T1 ✓", "Other"]
    host.answers.append(str(tmp_path))
    host.click(panel, panel.ui.rankReportButton)
    assert read_record(tmp_path / "RegSelect report")["order"] == [1, 0]
    table.table.selectRow(1)
    host.click(panel, table.acceptButton)
    assert panel.settings.moving.GetParentTransformNode() is slicer.util.getNode("Other")


@pytest.mark.parametrize(
    ("release", "anchor", "frame", "shift"),
    [("0.1.0", 2, 7, (-0.42279033, -4.6369904)), ("0.2.0", 7, 1, (-5.53613787, -1.28374307))],
)
def test_an_alignment(host, tmp_path, release, anchor, frame, shift):
    panel = reopened(host, "MSTSequence", release)
    stored = panel.logic.stored
    assert (panel.ui.sequence.currentNode(), panel.ui.model.currentText) == (stored.input, "Rigid")
    assert (panel.status.verdict.title.text, stored.result.poor_frames) == ("Reliable", [4])
    assert stored.result.anchor == anchor
    np.testing.assert_allclose(stored.result.shifts[frame], shift)
    again, then = (node.GetNthDataNode(frame) for node in (panel.logic.apply(stored.input), stored.aligned))
    np.testing.assert_allclose(
        slicer.util.arrayFromVolume(again), slicer.util.arrayFromVolume(then).astype(int), atol=1
    )
    panel.logic.saveReport(tmp_path / "report")
    assert read_record(tmp_path / "report")["poor_frames"] == [4]
    host.click(panel, panel.ui.undoButton)
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode")] == ["Cine"]


@pytest.mark.parametrize(
    ("release", "first_moving"),
    [("0.1.0", (149.98830397, -129.97734297, -73.64743294)), ("0.2.0", (-7.54201629, -102.61884948, -40.22537355))],
)
def test_a_landmark_fit(host, release, first_moving):
    panel = reopened(host, "LandmarkError", release)
    result = panel.logic.result
    assert (result.model, result.statuses.index("left out"), result.aligned) == ("rigid", 2, True)
    # The scene stores the points and the options, and the fit is made from them again.
    fixed, moving, targets = (slicer.util.arrayFromMarkupsControlPoints(slicer.util.getNode(n)) * FLIP for n in "FMT")
    np.testing.assert_allclose(moving[0], first_moving)
    expected = fit_landmarks(fixed, moving, "rigid", leave_out=[2])
    radii = expected.ellipsoids(targets, confidence=0.9, kind="position").radii
    assert panel.ui.confidencePercent.value == 90
    np.testing.assert_allclose(result.assessment.ellipsoids.radii, radii, rtol=1e-4)
    assert result.modelNode is slicer.util.getNode("Error ellipsoids surfaces")
    assert result.transformNode is panel.settings.moving.GetParentTransformNode() is slicer.util.getNode("M to F")


def test_a_check_the_reviews_and_the_error_map(host, tmp_path):
    logic, pair = reopened(host, "RegSelect", "0.3.0").logic, make_pair("head", ("T1", "T2"), spacing=6.0)
    check, stored = logic.storedCheck, logic.stored
    assert (check.result.error_mm, check.review.note) == (pytest.approx(2.502302), "Not at the neck")
    assert (stored.result.error_mm, stored.review.decision) == (pytest.approx(2.546674), "accepted")
    assert stored.result.error_at(pair.fixed_points[:2]) == pytest.approx([3.759781, 3.321937])
    assert world_error(pair, stored.fixed, stored.moving) < 2
    logic.endCheck()
    logic.saveReport(tmp_path / "report")
    assert (tmp_path / "report" / "review.json").exists()


def test_a_carried_point_and_the_errors_of_the_frames(host):
    panel = reopened(host, "MSTSequence", "0.3.0")
    result, carried = (
        panel.logic.stored.result,
        slicer.util.getFirstNodeByName("Tip in all frames", "vtkMRMLSequenceNode"),
    )
    assert (result.model, result.anchor, len(result.errors)) == ("translation", 2, 8)
    again = panel.logic.propagate(slicer.util.getNode("Tip"), frame=0).sequenceNode
    for sequence in carried, again:
        assert sequence.GetNthDataNode(5).GetNthControlPointPosition(0) == pytest.approx((85.66997, 96.05993, 0))
    host.click(panel, panel.ui.undoButton)
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode")] == ["Cine"]


def test_a_view_shows_the_scene_after_one_with_its_own_views_was_closed(host):
    reopened(host, "RegSelect", "0.3.0")
    host.reset()
    assert slicer.mrmlScene.IsNodePresent(host.slice_view().logic.GetSliceNode())
