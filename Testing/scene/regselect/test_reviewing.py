"""Judging a result in the panel: its summary, the review, and the check of another tool's transform."""

import json

import numpy as np
import pytest
import slicer

from regsure.errors import InputError
from regsure.report.record import read_record
from regsure.report.review import read_review
from regsure.samples import make_pair
from regsure.scene import transforms, volumes
from Testing.support.scene import add_transform, panel_with_pair, rigid, scene_state

PAIR = make_pair("head", ("T1", "T2"), degrees=8, shift_mm=6)


@pytest.fixture
def panel(host):
    return panel_with_pair(host, PAIR)


def true_transform():
    node = add_transform(rigid(), "Theirs")
    transforms.set_from_parent(node, transforms.to_vtk(PAIR.transform))
    return node


def segmentation(labels, name):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    volume = volumes.add_volume(labels != 0, "Drawn", labels=True)
    slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(volume, node)
    node.GetSegmentation().GetNthSegment(0).SetName(name)
    return node


def test_review_stays_with_its_result_in_the_scene_and_the_report(panel, host, tmp_path):
    ui, view = panel.ui, host.slice_view(size=(32, 32))
    assert not ui.acceptButton.enabled
    ui.target.setCurrentNode(segmentation(PAIR.fixed_labels, "Head"))
    host.click(panel, ui.registerButton)
    assert "MR onto MR" in ui.summaryLabel.text
    assert "Estimated error at the target: up to" in ui.summaryLabel.text
    assert "of the smaller image" in ui.statisticsLabel.text
    assert "of the smaller image" not in panel.status.verdict.details.text
    host.click(panel, ui.worstButton)
    centre = transforms.array_of(view.logic.GetSliceNode().GetSliceToRAS())[:3, 3]
    np.testing.assert_allclose(centre * [-1, -1, 1], panel.logic.stored.result.worst_point, atol=1e-3)

    host.choose(panel, ui.reviewLevel, "1")
    ui.reviewNote.text, ui.reviewer.text = "<b>Good</b>", "R1"
    host.click(panel, ui.acceptButton)
    assert ui.reviewNote.text == ""
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(str(tmp_path / "scene.mrb"))
    assert ui.reviewLabel.text.startswith("Accepted, R1")
    panel.logic.saveReport(tmp_path / "report")
    review = read_review(tmp_path / "report")
    assert (review.decision, review.level, review.note, review.identity) == ("accepted", 1, "<b>Good</b>", "")
    assert '"name": "Target"' in (tmp_path / "report" / "report.html").read_text(encoding="utf-8")

    stored = panel.logic.stored
    panel.logic.accept((stored.current + 1) % len(stored.candidates))
    assert stored.review is None
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient")
    hierarchy.SetItemAttribute(patient, "DICOM.PatientID", "P-17")
    hierarchy.CreateItem(patient, stored.fixed)
    assert "P-17" in panel.logic.review("rejected", identity=True).identity
    stored.fixed.SetOrigin(50, 0, 0)
    with pytest.raises(InputError, match="has been changed"):
        panel.logic.review("accepted")


def test_checked_transform_is_the_headline(panel, host, tmp_path):
    ui, theirs = panel.ui, true_transform()
    ui.checked.setCurrentNode(theirs)
    ui.fixedStructures.setCurrentNode(segmentation(PAIR.fixed_labels, "Head"))
    ui.movingStructures.setCurrentNode(segmentation(PAIR.moving_labels, "head"))
    for _ in range(2):  # The second time, the moving volume and its structures are under the transform.
        host.click(panel, ui.checkButton)
        assert panel.status.verdict.title.text == "Theirs: Reliable"
        assert "Head: overlap (Dice) is 0.9" in panel.status.verdict.details.text
        assert panel.settings.moving.GetParentTransformNode() is theirs
        assert panel.settings.movingStructures.GetParentTransformNode() is theirs
    assert not ui.hardenButton.enabled
    host.choose(panel, ui.view, "errors")
    assert panel.settings.comparison.GetName().startswith("Error map")
    host.click(panel, ui.rejectButton)
    panel.logic.saveReport(tmp_path / "report")
    assert list(read_record(tmp_path / "report")["measurements"]["structures"]) == ["Head"]
    assert json.loads((tmp_path / "report" / "review.json").read_text())[0]["decision"] == "rejected"

    transforms.set_from_parent(theirs, transforms.from_matrix(np.eye(4)))
    panel.update()
    assert (panel.status.verdict.title.text, ui.acceptButton.enabled) == ("Out of date", False)
    host.click(panel, ui.undoButton)
    assert panel.logic.judged is None


def test_check_in_a_script_moves_nothing(panel):
    fixed, moving = panel.settings.fixed, panel.settings.moving
    result = panel.logic.check(fixed, moving, add_transform(rigid((0, 0, 0), (0, 0, 0))))
    assert (result.verdict, moving.GetParentTransformNode()) == ("check", None)
    assert result.error_mm > 5
    drawn = {side: segmentation(getattr(PAIR, side), "Head") for side in ("fixed_labels", "moving_labels")}
    theirs = add_transform(rigid(), "Theirs", moving)
    before = scene_state()
    with pytest.raises(InputError, match="same transform as the moving volume"):
        panel.logic.check(fixed, moving, theirs, **drawn)
    assert scene_state() == before
