import numpy as np
import pytest
import slicer

from regsure.report.record import read_record
from regsure.samples import make_pair
from Testing.support import landmark_files as files
from Testing.support.landmark_rows import CASE, LABELS
from Testing.support.scene import FLIP, add_pair, add_points, add_transform, rigid


@pytest.fixture
def panel(host):
    return host.panel("LandmarkError")


def column(table, number):
    return [table.item(row, number).text() for row in range(table.rowCount)]


def choose_lists(panel, moving=CASE.moving):
    lists = add_points(CASE.fixed, "F"), add_points(moving, "M"), add_points(CASE.targets, "T")
    for box, node in zip((panel.ui.fixed, panel.ui.moving, panel.ui.targets), lists, strict=True):
        box.setCurrentNode(node)
    return lists


def test_disabled_buttons_say_why(panel, host):
    assert not panel.ui.alignButton.enabled
    assert "Choose a fixed and a moving point list" in panel.status.hint.text
    lists = choose_lists(panel)
    assert panel.ui.alignButton.enabled
    assert "Choose the fixed volume" in panel.ui.errorMapButton.toolTip
    panel.ui.localizationError.text = "a lot"
    assert "must be a number" in panel.status.hint.text
    panel.ui.localizationError.text = "0,5"
    assert "taken as 0.5 mm" in panel.ui.statisticsLabel.text
    slicer.mrmlScene.RemoveNode(lists[1])
    host.wait_until(lambda: not panel.ui.alignButton.enabled, 60)
    assert panel.ui.targetTable.rowCount == 0


def test_the_sample_shows_green_and_red_ellipsoids_in_3d_and_in_the_slices(panel, host):
    views = host.slice_view(), host.three_d_view()
    host.click(panel, panel.ui.sampleButton)
    assert "for the true position" in panel.status.verdict.details.text
    tolerances, result = column(panel.ui.targetTable, 2), panel.logic.result
    assert (tolerances[0], tolerances[-1]) == ("within", "beyond")
    for node in slicer.util.getNodesByClass("vtkMRMLMarkupsNode"):
        node.GetDisplayNode().SetOpacity(0)
    views[0].node.SetFieldOfView(20, 20, 1)
    views[1].node.SetBoxVisible(False)
    for row, hue in ((0, 1), (4, 0)):
        panel.ui.targetTable.selectRow(row)
        center = np.array(result.ellipsoidsNode.GetNthControlPointPositionWorld(row))
        assert np.allclose(slicer.util.arrayFromVTKMatrix(views[0].node.GetSliceToRAS())[:3, 3], center)
        camera = views[1].renderer.GetActiveCamera()
        camera.SetFocalPoint(center)
        camera.SetPosition(center + np.array([0, 0, 20]))
        camera.SetViewUp(0, 1, 0)
        camera.SetClippingRange(10, 30)
        for view in views:
            picture = view.grab().astype(int)
            assert np.sum(picture[..., hue] - picture[..., 1 - hue] > 50) > 150


def test_the_tables_follow_a_drag_and_an_outlier_can_be_left_out_and_taken_back(panel, host):
    ui, (_, moving, _) = panel.ui, choose_lists(panel)
    ui.tolerance.value = 3.0
    assert panel.status.verdict.title.text == "Reliable"
    moving.SetNthControlPointPosition(3, np.add(moving.GetNthControlPointPosition(3), (10, 0, 0)))
    host.wait_until(lambda: column(ui.pairTable, 2)[3] == "OUTLIER", 60)
    ui.pairTable.selectRow(3)
    host.click(panel, ui.leaveOutButton)
    assert (column(ui.pairTable, 2)[3], panel.status.verdict.title.text) == ("left out", "Reliable")
    for row in (0, 1, 2, 4, 5, 6):
        panel.logic.leaveOut(row)
    host.wait_until(lambda: "Too few pairs" in panel.status.hint.text, 60)
    assert ui.leaveOutButton.text == "Take back"
    host.click(panel, ui.leaveOutButton)
    assert panel.logic.result.used.sum() == 3


def test_every_button_works_on_the_sample(panel, host):
    ui, view = panel.ui, host.slice_view()
    host.click(panel, ui.sampleButton)
    outputs = panel.logic.result.outputs
    host.click(panel, ui.errorMapButton)
    picture = view.grab().astype(int)
    assert np.mean(picture[..., 1] > picture[..., 0] + 20) > 0.05
    assert np.mean(picture[..., 0] > picture[..., 1] + 20) > 0.05
    for button in (ui.suggestButton, ui.resampleButton, ui.alignButton):
        host.click(panel, button)
    assert outputs.suggestion.GetNumberOfControlPoints() == 1
    assert outputs.resampled.GetImageData() is not None
    assert (ui.alignButton.text, panel.settings.movingVolume.GetParentTransformNode()) == ("Align", None)


def test_the_kind_is_named_and_changes_the_radii(panel):
    choose_lists(panel)
    before = panel.logic.result.error
    panel.ui.kind.setCurrentIndex(1)
    assert "for the observed position" in panel.status.verdict.details.text
    assert panel.logic.result.error > before


def test_a_chosen_transform_is_checked(panel, tmp_path):
    choose_lists(panel, moving=np.add(CASE.fixed, (3, 4, 0)))
    panel.ui.checked.setCurrentNode(add_transform(rigid((0, 0, 0), (3, 4, 2))))
    assert "Mean error: 2.00 mm" in panel.ui.checkLabel.text
    assert column(panel.ui.pairTable, 3) == ["2.00"] * 9
    assert "misses the landmarks by 2 mm" in panel.status.verdict.details.text
    assert "model was chosen" in panel.ui.statisticsLabel.text
    panel.ui.checked.setCurrentNode(add_transform(rigid()))
    assert "agree better without it" in panel.ui.checkLabel.text
    assert panel.status.verdict.title.text.endswith(": Failed")
    panel.logic.saveReport(tmp_path / "report")
    record = read_record(tmp_path / "report")
    assert record["verdict"] == "failed" != record["fit_verdict"]
    assert record["error_mm"] == pytest.approx(panel.logic.check(panel.settings.checked).mean)


def test_chosen_volumes_are_shown(panel, host):
    layers = host.slice_view(size=(32, 32)).logic.GetSliceCompositeNode()
    fixed, moving = add_pair(make_pair(spacing=8))
    panel.ui.fixedVolume.setCurrentNode(fixed)
    panel.ui.movingVolume.setCurrentNode(moving)
    assert (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID()) == (fixed.GetID(), moving.GetID())


def test_a_file_that_slicer_cannot_read_is_loaded(panel, host, tmp_path):
    (tmp_path / "bigwarp.csv").write_text(files.bigwarp(CASE.fixed, CASE.moving, LABELS))
    panel.ui.pointFile.currentPath = str(tmp_path / "bigwarp.csv")
    host.wait_until(lambda: panel.ui.fixedFileButton.enabled, 60)
    host.click(panel, panel.ui.fixedFileButton)
    host.click(panel, panel.ui.movingFileButton)
    assert column(panel.ui.pairTable, 0) == LABELS
    assert np.abs(panel.logic.result.mapping.map(CASE.targets) - CASE.true).max() < 2


def test_placing_goes_on_in_its_list_when_the_first_ellipsoids_appear(panel):
    _, moving, _ = choose_lists(panel, moving=CASE.moving[:8])
    panel.ui.movingPlace.placeButton().click()
    moving.AddControlPoint(CASE.moving[8] * FLIP)
    assert panel.logic.result.ellipsoidsNode.GetNumberOfControlPoints() == 4
    assert slicer.modules.markups.logic().GetActiveListID() == moving.GetID()
    assert panel.ui.movingPlace.placeModeEnabled
    panel.ui.movingPlace.placeButton().click()


def test_a_half_turn_can_be_allowed_without_outdating_anything(panel, host):
    choose_lists(panel, (CASE.fixed + CASE.moving - CASE.motion(CASE.fixed)) * FLIP)
    panel.ui.tolerance.value = 5.0
    suggestion = panel.logic.suggest() and panel.logic.result.outputs.suggestion
    assert "in RAS" in panel.status.verdict.details.text
    assert panel.logic.result.verdict == "check"
    panel.ui.allowUnusual.checked = True
    assert panel.status.verdict.title.text == "Reliable"
    assert "out of date" not in suggestion.GetName()


def test_a_file_is_loaded_with_the_chosen_coordinates_and_decimal_mark(panel, host, tmp_path):
    ui = panel.ui
    (tmp_path / "a.xyz").write_text("1,250\t2,500\t3,750\n")
    ui.pointFile.currentPath = str(tmp_path / "a.xyz")
    ui.fileCoordinates.setCurrentIndex(ui.fileCoordinates.findData("RAS"))
    ui.decimalMark.setCurrentIndex(ui.decimalMark.findData("comma"))
    host.click(panel, ui.fixedFileButton)
    assert tuple(panel.settings.fixed.GetNthControlPointPosition(0)) == (1.25, 2.5, 3.75)
