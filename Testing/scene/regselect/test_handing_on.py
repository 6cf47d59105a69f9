"""Carrying along, applying and exporting, in the panel and through the logic."""

import json

import numpy as np
import pytest
import qt
import SimpleITK as sitk
import slicer

import regsure
from regsure import InputError
from regsure.samples import make_pair
from regsure.scene import volumes
from Testing.support.dicom_objects import STUDY
from Testing.support.handover import datasets, voxels
from Testing.support.image_files import write_dicom
from Testing.support.scene import FLIP, add_points, add_transform, in_world, panel_with_pair, rigid
from Testing.support.transforms import largest_gap

PAIR = make_pair("head", ("T1", "T2"))


@pytest.fixture
def panel(host):
    panel = panel_with_pair(host, PAIR)
    host.choose(panel, panel.ui.effort, "fast")
    return panel


def miss(points):
    return np.abs(in_world(points, PAIR.moving_landmarks) - PAIR.fixed_landmarks).max()


def test_a_node_that_is_ticked_after_registering_moves_at_once(host, panel):
    points, by_hand, shared = (add_points(PAIR.moving_landmarks) for _ in range(3))
    add_transform(sitk.Euler3DTransform(), "Shared", shared, stays := add_points(PAIR.moving_landmarks))
    host.click(panel, panel.ui.registerButton)
    by_hand.SetAndObserveTransformNodeID(panel.logic.stored.corrections[0].GetID())
    before = miss(points)
    for node in points, by_hand, shared:
        panel.ui.carry.setCheckState(node, qt.Qt.Checked)
    assert max(map(miss, (points, by_hand, shared, panel.settings.moving))) < 2 < before == miss(stays)
    panel.update()
    assert panel.status.verdict.title.text == "Reliable"
    panel.ui.carry.setCheckState(points, qt.Qt.Unchecked)
    assert (miss(points), miss(shared) < 2) == (before, True)
    host.click(panel, panel.ui.undoButton)
    assert miss(shared) == before


def test_the_logic_moves_nodes_and_files_either_way(panel, tmp_path):
    logic = panel.logic
    by_itk = voxels(sitk.Resample(PAIR.moving_labels, PAIR.fixed, logic.register().transform, sitk.sitkNearestNeighbor))
    nodes = [add_points(PAIR.moving_landmarks), volumes.add_volume(PAIR.moving_labels, "Labels")]
    points, labels = logic.apply(nodes)
    np.testing.assert_allclose(slicer.util.arrayFromMarkupsControlPoints(points) * FLIP, PAIR.fixed_landmarks, atol=2)
    assert np.mean(slicer.util.arrayFromVolume(labels) == by_itk) > 0.999
    back = slicer.util.arrayFromMarkupsControlPoints(logic.apply(points, inverse=True))
    np.testing.assert_allclose(back * FLIP, PAIR.moving_landmarks, atol=1e-3)
    sitk.WriteImage(PAIR.moving_labels, tmp_path / "labels.nii.gz")
    assert np.mean(voxels(logic.apply(tmp_path / "labels.nii.gz", tmp_path / "out")) == by_itk) > 0.999
    with pytest.raises(InputError, match="Only files"):
        logic.apply(points, tmp_path / "out")


def test_the_export_joins_the_volumes_own_spaces_whatever_their_parents(host, panel, tmp_path):
    add_transform(rigid(), "Parent", panel.settings.moving)
    assert not panel.ui.exportButton.enabled
    host.click(panel, panel.ui.registerButton)
    host.choose(panel, panel.ui.exportFormat, "freesurfer")
    host.answers.append(str(tmp_path))
    host.click(panel, panel.ui.exportButton)
    assert str(tmp_path / "RegSelect export") in panel.status.message.details.text
    lines = (tmp_path / "RegSelect export/transform.lta").read_text().partition("1 4 4")[2].splitlines()
    moving_to_fixed = np.loadtxt(lines[1:5])  # In RAS.
    placed = PAIR.moving_landmarks * FLIP @ moving_to_fixed[:3, :3].T + moving_to_fixed[:3, 3]
    np.testing.assert_allclose(placed * FLIP, PAIR.fixed_landmarks, atol=2)


def test_a_result_that_the_scene_no_longer_shows_is_exported_only_if_confirmed(panel, tmp_path):
    panel.logic.register().transformNode.Inverse()
    with pytest.raises(InputError, match="moved or edited since"):
        panel.logic.export("fsl", tmp_path)
    assert tmp_path / "transform.mat" in panel.logic.export("fsl", tmp_path, confirm=["changed"])


def test_dicom_of_two_patients_is_exported_only_after_a_question(host, panel, tmp_path):
    series = tmp_path / "1", tmp_path / "2"
    for number, image, node in (1, PAIR.fixed, panel.settings.fixed), (2, PAIR.moving, panel.settings.moving):
        study = STUDY | {"FrameOfReferenceUID": f"1.2.{number}", "PatientID": str(number)}
        node.AddDefaultStorageNode(str(write_dicom(image, series[number - 1], number=number, **study)[0]))
    host.click(panel, panel.ui.registerButton)
    host.choose(panel, panel.ui.exportFormat, "dicom")
    folder = tmp_path / "RegSelect export"
    for answer in qt.QMessageBox.Cancel, qt.QMessageBox.Ok:
        assert not folder.exists()
        host.answers.extend([str(tmp_path), answer])
        host.click(panel, panel.ui.exportButton)
        assert "different patient IDs" in host.dialogs[-1]
    assert datasets(folder / "registration.dcm")[0].FrameOfReferenceUID == "1.2.1"
    read = regsure.read_transform(folder / "registration.dcm", *series)
    assert largest_gap(read, panel.logic.stored.result.transform, PAIR.fixed_landmarks) < 0.05
    assert "confirmed_patients" in json.loads((folder / "report.json").read_text())["reason_codes"]


SCRIPT = """
import sys
from RegSelect import RegSelectLogic
from regsure.samples import make_pair
from regsure.scene.volumes import add_volume

logic, pair = RegSelectLogic(), make_pair("head", ("T1", "T2"))
result = logic.register(add_volume(pair.fixed, "F"), add_volume(pair.moving, "M"), model="deformable", effort="fast")
point = pair.fixed_landmarks[0]
assert abs(result.inverse.TransformPoint(result.transform.TransformPoint(point)) - point).max() < 0.1
assert result.resample(pair.moving).GetSize() == pair.fixed.GetSize()
assert [path.name for path in logic.export("field", sys.argv[-1])] == ["field.nii.gz", "jacobian.nii.gz"]
sys.exit("numba" in sys.modules or "h5py" in sys.modules)
"""


def test_a_deformation_is_handed_on_with_only_slicers_packages(host, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = host.run_script(tmp_path / "script.py", tmp_path / "out")
    assert done.returncode == 0, done.stderr
