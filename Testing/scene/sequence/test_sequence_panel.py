"""The real panel, clicked from sample data to result."""

import json

import numpy as np
import slicer
import tifffile

from regsure.samples import make_sequence
from regsure.scene import transforms, volumes
from regsure.scene.sequence.logic import add_sequence, sample_sequence
from regsure.scene.task import Task
from Testing.SlicerHost.views import chart_picture
from Testing.support.movies import film, jitter
from Testing.support.scene import scene_state, scratch_files

MOVIE = make_sequence("head", count=10, spacing=2.5, poor={4: "blank"})
MATRIX = transforms.FLIP * (2.5, 2.5, 1, 1)


def test_two_clicks_align_the_sample_and_everything_survives_reopening(host, tmp_path):
    panel, view, truth = host.panel("MSTSequence"), host.slice_view(), sample_sequence()
    assert "Choose a sequence" in panel.status.hint.text
    host.click(panel, panel.ui.sampleButton)
    host.click(panel, panel.ui.alignButton)
    host.save_and_reopen(tmp_path)

    stored = panel.logic.stored
    assert truth.errors(stored.result.anchor, stored.result.transform).max() < 0.5
    assert f"aligned to frame {stored.result.anchor}" in panel.status.verdict.details.text
    layers = view.logic.GetSliceCompositeNode()
    assert layers.GetBackgroundVolumeID() == stored.proxy(stored.aligned).GetID()
    host.click(panel, panel.ui.toggleButton)
    assert layers.GetBackgroundVolumeID() == stored.proxy(stored.input).GetID()
    assert panel.ui.toggleButton.text == "Show after"

    table = panel.ui.poorTable
    assert [int(table.item(row, 0).text()) for row in range(table.rowCount)] == truth.poor_frames
    table.selectRow(1)
    assert stored.browser.GetSelectedItemNumber() == truth.poor_frames[1]

    for button, values in (
        (panel.ui.motionButton, stored.result.shifts[:, 0]),
        (panel.ui.qualityButton, stored.result.quality),
    ):
        host.click(panel, button)
        chart = slicer.mrmlScene.GetNodeByID(slicer.app.applicationLogic().GetSelectionNode().GetActivePlotChartID())
        series = chart.GetNthPlotSeriesNode(0)
        np.testing.assert_allclose(
            slicer.util.arrayFromTableColumn(series.GetTableNode(), series.GetYColumnName()), values, atol=1e-4
        )
        red, green, blue = chart_picture(chart).astype(int).T
        assert np.sum(blue - red > 100) > 300
        assert np.any((red - green > 140) & (red - blue > 140)) == (button is panel.ui.qualityButton)

    host.answers.append(str(tmp_path))
    host.click(panel, panel.ui.reportButton)
    assert json.loads((tmp_path / "MSTSequence report" / "report.json").read_text())["poor_frames"] == truth.poor_frames


def test_dropped_frames_another_sequence_and_undo(host):
    panel = host.panel("MSTSequence")
    sequence, other = (add_sequence(MOVIE.frames[:, None] * gain, MATRIX, "Movie") for gain in (1, 2))
    state = scene_state()
    panel.ui.sequence.setCurrentNode(sequence)
    panel.ui.dropPoor.checked = True
    host.click(panel, panel.ui.alignButton)
    aligned = panel.logic.stored.aligned
    assert [aligned.GetNthIndexValue(n) for n in range(3, 6)] == ["1.5", "2.5", "3"]
    panel.ui.other.setCurrentNode(other)
    host.click(panel, panel.ui.applyButton)
    ours, theirs = (node.GetNthDataNode(8) for node in (aligned, panel.logic.stored.made[-1]))
    np.testing.assert_allclose(slicer.util.arrayFromVolume(theirs), 2 * slicer.util.arrayFromVolume(ours), atol=1)
    host.click(panel, panel.ui.undoButton)
    assert scene_state() == state


def test_a_file_is_aligned_on_disk_and_never_loaded(host, tmp_path):
    tifffile.imwrite(tmp_path / "film é.tif", MOVIE.frames, imagej=True, metadata={"axes": "TYX"})
    panel = host.panel("MSTSequence")
    panel.ui.source.setCurrentIndex(panel.ui.source.findData("file"))
    assert panel.status.hint.text == "Choose a file."
    panel.ui.file.currentPath = str(tmp_path / "film é.tif")
    host.click(panel, panel.ui.alignButton)
    aligned = tifffile.imread(tmp_path / "film é aligned" / "aligned.tif")
    assert np.corrcoef(aligned[0].ravel(), aligned[-1].ravel())[0, 1] > 0.95
    assert panel.ui.poorTable.item(0, 0).text() == "4"
    assert not slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    host.click(panel, panel.ui.reportButton)
    assert host.dialogs == [str(tmp_path / "film é aligned" / "report.html")]


def test_cancel_at_any_moment_leaves_the_scene_as_it_was(host):
    panel = host.panel("MSTSequence")
    sequence = add_sequence(MOVIE.frames[:, None], MATRIX, "Movie")
    state = scene_state()
    phases = ("Reading the frames", "Passing the frames", "Starting", "Loading the aligned", "Loading the transforms")
    for phase in phases:
        task = Task(panel.logic.alignSteps(sequence), lambda done, text, phase=phase: phase in text and task.cancel())  # noqa: B023
        task.start()
        host.wait_until(lambda task=task: task.done)
        assert "Cancelled" in str(task.error), phase
        assert scene_state() == state
        assert not scratch_files()


def test_cancel_leaves_nothing_beside_a_file(host, tmp_path):
    np.save(tmp_path / "movie.npy", np.tile(MOVIE.frames, (200, 1, 1)))
    panel = host.panel("MSTSequence")
    panel.settings.source, panel.settings.file = "file", str(tmp_path / "movie.npy")
    panel.ui.alignButton.click()
    host.wait_until(lambda: len(list(tmp_path.iterdir())) > 1)
    panel.status.cancelButton.click()
    assert "Cancelled" in panel.status.message.title.text
    assert [path.name for path in tmp_path.iterdir()] == ["movie.npy"]


def test_a_drawing_is_carried_from_the_shown_frame_and_undone(host):
    panel, view = host.panel("MSTSequence"), host.slice_view()
    shifts = jitter(6).round()
    panel.ui.sequence.setCurrentNode(add_sequence(film(shifts)[:, None], MATRIX, "Movie"))
    rows, columns = np.indices((48, 64))
    discs = np.array([[np.hypot(columns - 30 - x, rows - 24 - y) < 7] for x, y in shifts], np.uint8)
    labels = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "Cell")
    volumes.fill_volume(labels, discs[4], MATRIX)
    labels.CreateDefaultDisplayNodes()
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Outlined")
    slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labels, segmentation)
    segmentation.GetSegmentation().GetNthSegment(0).SetName("Nucleus")
    path = np.c_[np.add(shifts, (30, 24)), np.zeros(6), np.ones(6)] @ MATRIX[:3].T
    points = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "Tip")
    points.AddControlPoint(*path[4])
    state = scene_state()
    host.click(panel, panel.ui.alignButton)
    assert not panel.ui.carryButton.enabled
    panel.logic.showFrame(4)
    panel.ui.drawing.setCurrentNode(labels)
    host.click(panel, panel.ui.carryButton)
    shown = slicer.mrmlScene.GetNodeByID(view.logic.GetSliceCompositeNode().GetLabelVolumeID())
    panel.logic.showFrame(1)
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(shown), discs[1])

    carried = panel.logic.propagate(segmentation, frame=4)
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(carried.sequenceNode.GetNthDataNode(2)), discs[2])
    np.testing.assert_allclose(
        slicer.util.arrayFromTableColumn(carried.tableNode, "1 Nucleus"), discs[0].sum() * 2.5**2
    )
    carried = panel.logic.propagate(points, frame=4)
    found = [carried.sequenceNode.GetNthDataNode(index).GetNthControlPointPosition(0) for index in range(6)]
    np.testing.assert_allclose(found, path, atol=0.1)
    host.click(panel, panel.ui.undoButton)
    assert scene_state() == state
