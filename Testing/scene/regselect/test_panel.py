"""The real panel, clicked from sample data to result."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import qt
import SimpleITK as sitk
import slicer

import regsure
from regsure.samples import make_pair
from regsure.scene import volumes
from regsure.scene.regselect.logic import sample_pair
from regsure.scene.task import run
from regsure.scene.worker.client import worker
from regsure.selection.names import readable
from Testing.support.scene import (
    add_points,
    add_transform,
    in_world,
    panel_with_pair,
    rigid,
    scene_state,
    world_error,
)

PAIR = make_pair("head", ("T1", "T2"))


@pytest.fixture
def panel(host):
    """With a small pair chosen."""
    return panel_with_pair(host, PAIR)


def error(panel):
    return world_error(PAIR, panel.settings.fixed, panel.settings.moving)


def test_two_clicks_align_the_sample_and_show_it(host):
    panel, view = host.panel("RegSelect"), host.slice_view(size=(96, 96))
    assert not panel.ui.registerButton.enabled
    assert "Choose a fixed and a moving volume" in panel.status.hint.text
    host.click(panel, panel.ui.sampleButton)
    fixed, moving = panel.ui.fixed.currentNode(), panel.ui.moving.currentNode()
    assert world_error(sample_pair(), fixed, moving) > 10
    host.click(panel, panel.ui.registerButton)
    assert world_error(sample_pair(), fixed, moving) < 1
    assert panel.status.verdict.title.text == "Reliable"
    layers = view.logic.GetSliceCompositeNode()
    assert (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID()) == (fixed.GetID(), moving.GetID())
    pictures = [view.grab().astype(int)]
    for choice in ("checkerboard", "colours"):
        host.choose(panel, panel.ui.view, choice)
        assert layers.GetBackgroundVolumeID() == panel.settings.comparison.GetID()
        pictures.append(view.grab().astype(int))
    assert np.abs(pictures[1] - pictures[0]).mean() > 5
    assert [np.ptp(picture, axis=-1).max() > 50 for picture in pictures] == [False, False, True]
    assert len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 3

    host.choose(panel, panel.ui.view, "errors")
    bands = panel.settings.comparison
    assert (layers.GetBackgroundVolumeID(), layers.GetLabelVolumeID()) == (fixed.GetID(), bands.GetID())
    red, green, _ = view.grab()[40:56, 40:56, :3].mean(axis=(0, 1))
    assert green > red + 15
    assert bands.GetDisplayNode().GetColorNode().GetColorName(1) == "Within 2 mm"
    host.click(panel, panel.ui.toggleButton)
    assert layers.GetLabelVolumeID() is None


@pytest.mark.parametrize("under", ["fixed", "moving"])
def test_the_sample_is_aligned_with_either_volume_under_a_parent(host, under):
    panel = host.panel("RegSelect")
    host.click(panel, panel.ui.sampleButton)
    node = getattr(panel.settings, under)
    parent = add_transform(rigid(), "Parent", node)
    host.click(panel, panel.ui.registerButton)
    assert world_error(sample_pair(), panel.settings.fixed, panel.settings.moving) < 1
    assert node.GetParentTransformNode() is parent


def test_before_after_and_undo_with_carried_nodes(host, panel):
    points = add_points(PAIR.moving_landmarks)
    state, before = scene_state(), error(panel)
    panel.ui.carry.setCheckState(points, qt.Qt.Checked)
    panel.ui.resample.checked = True
    host.click(panel, panel.ui.registerButton)
    assert np.abs(in_world(points, PAIR.moving_landmarks) - PAIR.fixed_landmarks).max() < 2
    host.click(panel, panel.ui.toggleButton)
    assert error(panel) == before
    assert panel.ui.toggleButton.text == "Show after"
    assert "Show the result first" in panel.ui.hardenButton.toolTip
    host.click(panel, panel.ui.toggleButton)
    assert error(panel) < 1
    host.click(panel, panel.ui.undoButton)
    assert state.items() <= scene_state().items()
    # The application's slice views have transforms of their own.
    assert all(node.GetID() in state for node in slicer.util.getNodesByClass("vtkMRMLTransformNode"))
    assert len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 2


def test_a_candidate_is_previewed_accepted_and_reported_after_reopening(host, panel, tmp_path):
    panel.ui.model.setCurrentIndex(panel.ui.model.findData("affine"))
    panel.ui.tolerance.value = 5.0
    panel.ui.carry.setCheckState(add_points(PAIR.moving_landmarks), qt.Qt.Checked)
    panel.ui.resample.checked = True
    host.click(panel, panel.ui.registerButton)
    host.save_and_reopen(tmp_path)
    assert (panel.ui.model.currentText, panel.ui.tolerance.value) == ("Affine", 5.0)
    assert panel.ui.moving.currentNode().GetName() == "Moving"
    assert [node.GetName() for node in panel.ui.carry.checkedNodes()] == ["Points"]
    assert panel.status.verdict.title.text

    table, moving, result = panel.candidates, panel.settings.moving, panel.logic.stored.result
    assert table.table.rowCount == len(result.candidates) > 1
    row = next(row for row in range(table.table.rowCount) if "✓" not in table.table.item(row, 1).text())
    other = next(
        candidate for candidate in result.candidates if readable(candidate.name) == table.table.item(row, 1).text()
    )

    def shows(transform):
        partner = [transform.TransformPoint(point) for point in PAIR.fixed_landmarks.tolist()]
        return np.allclose(in_world(moving, partner), PAIR.fixed_landmarks, atol=1e-4)

    table.table.selectRow(row)
    assert shows(other.transform)
    assert panel.status.verdict.title.text == f"Previewing {readable(other.name)}"
    panel.exit()
    assert shows(result.transform)
    panel.enter()
    table.table.selectRow(row)
    host.click(panel, table.acceptButton)
    assert shows(other.transform)
    assert panel.status.verdict.title.text == "Check the result"
    host.click(panel, table.plotsButton)
    assert table.plots[0].pixmap.width() > 300

    host.click(panel, panel.ui.hardenButton)
    assert moving.GetParentTransformNode() is None
    assert "hardened" in panel.ui.undoButton.toolTip
    host.answers.append(str(tmp_path))
    host.click(panel, panel.ui.reportButton)
    folder = tmp_path / "RegSelect report"
    assert host.dialogs[-1] == str(folder / "report.html")
    assert json.loads((folder / "report.json").read_text())["strategy"] == other.name
    saved = sitk.GetArrayFromImage(sitk.ReadImage(folder / "registered.nrrd")).astype(float)
    assert np.mean(np.abs(saved - slicer.util.arrayFromVolume(panel.logic.stored.volume)) <= 1) > 0.999


@pytest.mark.parametrize("edited", ["result", "volume"])
def test_the_verdict_is_withdrawn_while_the_scene_differs_from_the_result(host, panel, edited):
    parent = add_transform(rigid(), "Shared", panel.settings.fixed, panel.settings.moving)
    host.click(panel, panel.ui.registerButton)
    node, titles = panel.logic.stored.corrections[0] if edited == "result" else parent, []
    for _ in range(3):
        panel.enter()
        titles.append(panel.status.verdict.title.text)
        node.Inverse()
    assert titles == ["Reliable", "Out of date", "Reliable"]


def test_after_a_failure_the_volume_stays(host, panel):
    noise = sitk.GetImageFromArray(np.random.default_rng(0).random((40, 40, 40)))
    noise.SetSpacing((4, 4, 4))
    moving = volumes.add_volume(noise, "<b>Noise</b>")
    panel.ui.moving.setCurrentNode(moving)
    host.click(panel, panel.ui.registerButton)
    assert panel.status.verdict.title.text == "Failed"
    assert "<b>Noise</b> is shown without this result" in panel.status.verdict.details.text
    assert moving.GetParentTransformNode() is None


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda panel: panel.status.cancelButton.click(), "Cancelled"),
        (lambda panel: os.kill(worker.process.pid, signal.SIGKILL), "worker process stopped"),
        (lambda panel: slicer.mrmlScene.RemoveNode(panel.settings.moving), "Moving was deleted"),
        (lambda panel: slicer.mrmlScene.Clear(), "scene was closed"),
        (lambda panel: add_transform(rigid(), "Nudge", panel.settings.fixed), "Fixed was moved or edited"),
    ],
)
def test_a_mishap_gives_a_message_and_leaves_the_scene_intact(host, panel, mishap, message):
    panel.ui.registerButton.click()
    host.wait_until(lambda: panel.status.bar.value > 5)
    assert not panel.ui.registerButton.enabled
    mishap(panel)
    state = scene_state()
    host.wait_until(lambda: panel.task is None)
    assert message in panel.status.message.title.text + panel.status.message.details.text
    assert scene_state() == state
    assert panel.logic.stored is None


def test_transforms_from_other_tools_are_ranked_and_previewed_after_reopening(host, panel, tmp_path):
    moving = panel.settings.moving
    near = sitk.CompositeTransform([PAIR.transform, rigid((2, 0, 0), (3, 0, 0))])
    nodes = [add_transform(rigid(), "Far", moving), add_transform(PAIR.transform, "True"), add_transform(near, "Near")]
    assert "two transforms" in panel.ui.rankButton.toolTip
    for node in nodes:
        panel.ui.ranked.setCheckState(node, qt.Qt.Checked)
    host.click(panel, panel.ui.rankButton)
    host.save_and_reopen(tmp_path)
    table, moving, nodes = panel.rankedCandidates, panel.settings.moving, panel.ui.ranked.checkedNodes()
    assert [table.table.item(row, 1).text() for row in range(3)] == ["True", "Near", "Far ✓"]
    table.table.selectRow(1)
    host.click(panel, table.backButton)
    assert moving.GetParentTransformNode() is nodes[0]
    table.table.selectRow(0)
    host.click(panel, table.acceptButton)
    assert error(panel) < 1e-6
    host.answers.append(str(tmp_path))
    host.click(panel, panel.ui.rankReportButton)
    assert json.loads((tmp_path / "RegSelect report" / "report.json").read_text())["order"] == [1, 2, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda panel, node: node.Inverse(), "has changed"),
        (lambda panel, node: slicer.util.arrayFromVolume(panel.settings.fixed).fill(1), "has changed"),
        (lambda panel, node: slicer.mrmlScene.RemoveNode(node), "has been deleted"),
    ],
)
def test_a_ranking_that_no_longer_holds_says_so_and_its_preview_still_ends(host, panel, change, message):
    nodes = [add_transform(rigid(), "Far"), add_transform(PAIR.transform, "True")]
    panel.logic.rank(panel.settings.fixed, panel.settings.moving, nodes)
    table = panel.rankedCandidates
    table.table.selectRow(0)
    change(panel, nodes[0])
    panel.update()
    assert message in table.explanation.text
    assert not any(widget.enabled for widget in (table.table, table.acceptButton, panel.ui.rankReportButton))
    host.click(panel, table.backButton)
    assert panel.settings.moving.GetParentTransformNode() is None


def test_the_edge_map_of_a_chosen_forest_lies_on_its_volume(host, panel):
    moving = panel.settings.moving
    parent = add_transform(rigid(), "Parent", moving)
    panel.ui.edgeForest.currentPath = "missing.npz"
    host.click(panel, panel.ui.movingEdgesButton)
    assert "missing.npz" in panel.status.message.details.text
    panel.ui.edgeForest.currentPath = str(next(Path(regsure.__file__).parent.glob("edges/**/mr-3d.npz")))
    host.click(panel, panel.ui.movingEdgesButton)
    edges = slicer.util.getNode("Moving edges")
    assert edges.GetParentTransformNode() is parent
    lattice = volumes.PlacedVolume.of(moving).lattice
    strength = run(volumes.PlacedVolume.of(edges).resampled(lattice)).voxels
    boundary = sitk.GetArrayFromImage(sitk.LabelContour(PAIR.moving_labels)) > 0
    assert np.nanmean(strength[boundary]) > 1.3 * np.nanmean(strength[~boundary])


def test_a_deleted_output_is_not_replaced_by_its_neighbour(host, panel):
    precious, output = add_transform(rigid(), "Precious"), add_transform(rigid(), "Output")
    panel.ui.outputTransform.setCurrentNode(output)
    slicer.mrmlScene.RemoveNode(output)
    assert panel.settings.outputTransform is None
    assert precious.GetScene()


def test_the_modality_that_slicer_recorded_is_used_and_shown(host, panel):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    series = hierarchy.CreateItem(hierarchy.GetSceneItemID(), panel.settings.fixed)
    hierarchy.SetItemAttribute(series, "DICOM.Modality", "CT")
    host.click(panel, panel.ui.registerButton)
    assert "fixed CT (from its header), moving MR (guessed)" in panel.status.verdict.details.text
