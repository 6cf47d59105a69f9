"""Targets, landmarks and the options of a deformation, through the panels."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

import regsure
from regsure.report.record import read_record
from regsure.scene import volumes
from regsure.scene.archive import unpacked
from regsure.scene.masks import labels_on, segment_names
from regsure.scene.regselect.logic import RegSelectLogic
from regsure.scene.task import run
from regsure.scene.volumes import PlacedVolume
from Testing.support.scene import add_points, in_world
from Testing.support.textures import CORNERS, organ_pair, texture


def flat(points):
    return np.c_[points, np.zeros(len(points))]


def add_segments(**masks):
    node = volumes.add_node("vtkMRMLSegmentationNode", "Segments")
    node.CreateDefaultDisplayNodes()
    for name, mask in masks.items():
        labels = volumes.add_volume(mask, name, labels=True)
        slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labels, node)
        segmentation = node.GetSegmentation()
        segmentation.GetNthSegment(segmentation.GetNumberOfSegments() - 1).SetName(name)
        slicer.mrmlScene.RemoveNode(labels)
    return node


def chosen(host, fixed, moving):
    panel = host.panel("RegSelect")
    panel.ui.fixed.setCurrentNode(volumes.add_volume(fixed, "Fixed"))
    panel.ui.moving.setCurrentNode(volumes.add_volume(moving, "Moving"))
    return panel


def apart(panel, here, there):
    return np.linalg.norm(in_world(panel.settings.moving, flat(there)) - flat(here), axis=1).max()


def test_a_segment_of_the_moving_volume_is_the_target_and_stays_on_it(host):
    fixed, moving, _, mask, here, there = organ_pair()
    panel, segments = chosen(host, fixed, moving), add_segments(Rest=mask == 0, Tumour=mask)
    assert not panel.ui.segmentBox.visible
    segments.SetReferenceImageGeometryParameterFromVolumeNode(panel.settings.moving)
    panel.ui.target.setCurrentNode(segments)
    assert panel.settings.targetIn == "moving"
    host.choose(panel, panel.ui.segmentBox, segments.GetSegmentation().GetNthSegmentID(1))
    host.click(panel, panel.ui.registerButton)
    assert apart(panel, here, there) < 0.5
    assert "at the target" in panel.logic.stored.result.reasons[0]
    assert segments.GetParentTransformNode() is panel.settings.moving.GetParentTransformNode()
    with pytest.raises(regsure.InputError, match="no single segment 'Liver'"):
        panel.logic.register(panel.settings.fixed, panel.settings.moving, moving_target=(segments, "Liver"))


def test_a_few_clicks_rescue_a_doubted_result(host):
    panel = chosen(host, *(sitk.GetImageFromArray(np.tile(texture((200, 50)), (1, count))) for count in (4, 8)))
    partners = CORNERS + np.array([150, 0])
    host.click(panel, panel.ui.registerButton)
    assert panel.logic.stored.result.verdict != "reliable"
    assert apart(panel, CORNERS, partners) > 40
    for side, points in ("fixed", CORNERS), ("moving", partners):
        button = getattr(panel.ui, f"{side}PlaceButton")
        host.click(panel, button)
        assert button.text == "Done"
        node = slicer.mrmlScene.GetNodeByID(slicer.modules.markups.logic().GetActiveListID())
        for point in in_world(getattr(panel.settings, side), flat(points[:3])):
            node.AddControlPointWorld(vtk.vtkVector3d(point * [-1, -1, 1]))
        assert panel.ui.registerButton.enabled == (side == "moving")
    host.click(panel, panel.ui.registerButton)
    assert apart(panel, CORNERS, partners) < 0.5
    assert panel.ui.movingPlaceButton.text == "Place"
    for _ in range(2):
        host.click(panel, panel.ui.undoButton)
    np.testing.assert_allclose(
        slicer.util.arrayFromMarkupsControlPoints(node, world=True), -flat(partners[:3]), atol=1e-3
    )


def test_landmark_error_hands_its_lists_over_without_a_pair_that_is_left_out(host, monkeypatch):
    image, opened = sitk.GetImageFromArray(texture((200, 200))), []
    moved = sitk.Image(image)
    moved.SetOrigin((70, 0))
    clicks = CORNERS + np.array([70, 0]) + np.random.default_rng(0).normal(0, 1, CORNERS.shape)
    clicks[4] += 40
    fixed, moving = volumes.add_volume(image, "Fixed"), volumes.add_volume(moved, "Moving")
    landmarks = host.panel("LandmarkError")
    lists = add_points(flat(CORNERS), "F"), add_points(flat(clicks), "M")
    landmarks.logic.fit(*lists, model="rigid", leave_out=[4], fixed_volume=fixed, moving_volume=moving)
    landmarks.logic.align()
    landmarks.update()
    with monkeypatch.context() as patch:
        patch.setattr(slicer.util, "selectModule", opened.append)
        host.click(landmarks, landmarks.ui.regSelectButton)
    assert opened == ["RegSelect"]
    panel = host.panel("RegSelect")
    host.click(panel, panel.ui.registerButton)
    assert apart(panel, CORNERS, CORNERS + np.array([70, 0])) < 0.2
    assert "The 4 pairs of landmarks" in " ".join(panel.logic.stored.result.reasons)


def test_the_dicom_database_tells_a_shared_frame(host, monkeypatch):
    frames = {"1.1": "7.7", "1.2": "7.7", "1.3": "8.8"}
    monkeypatch.setattr(slicer, "dicomDatabase", SimpleNamespace(instanceValue=lambda uid, tag: frames[uid]), False)
    fixed, moving = (volumes.add_volume(organ_pair()[0], name) for name in ("Fixed", "Moving"))
    fixed.SetAttribute("DICOM.instanceUIDs", "1.1")
    for instance, is_candidate in ("1.3", False), ("1.2", True):
        moving.SetAttribute("DICOM.instanceUIDs", instance)
        logic = RegSelectLogic()
        assert ("start" in [one.name for one in logic.register(fixed, moving).candidates]) == is_candidate
        logic.undo()


def test_the_deformation_section_reaches_the_result(host):
    image = sitk.GetImageFromArray(texture((200, 200)))
    fixed_mask, moving_mask = (sitk.Image(200, 200, sitk.sitkUInt8) for _ in range(2))
    fixed_mask[80:120, 80:120], moving_mask[83:123, 80:120] = 1, 1
    image[60:140, 60:140] = 100
    panel = chosen(host, image, image)
    assert not panel.ui.stiffness.enabled
    host.choose(panel, panel.ui.model, "deformable")
    host.choose(panel, panel.ui.strategy, "lncc+newton/bspline-sliding")
    panel.ui.stiffness.value = 0.5
    panel.ui.fixedLabels.setCurrentNode(add_segments(Other=fixed_mask == 0, Lesion=fixed_mask))
    assert not panel.ui.registerButton.enabled
    for box in panel.ui.movingLabels, panel.ui.keepVolume:
        box.setCurrentNode(add_segments(lesion=moving_mask))
    names = segment_names(panel.settings.fixedLabels)
    assert (
        run(labels_on(panel.settings.movingLabels, PlacedVolume.of(panel.settings.moving).lattice, names)).voxels.max()
        == 2
    )
    host.click(panel, panel.ui.registerButton)
    with unpacked(panel.logic.stored.archive) as folder:
        settings = read_record(folder)["settings"]
    assert (settings["stiffness"], Path(settings["keep_volume"]).name) == (0.5, "keep_volume.nrrd")
    assert panel.logic.stored.result.strategy == "lncc+newton/bspline-sliding"
    assert apart(panel, np.array([[100.0, 100]]), np.array([[103.0, 100]])) < 1
