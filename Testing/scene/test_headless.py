"""The entry script and the self-tests, in a process that has only the packages that Slicer bundles."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from regsure.samples import make_pair, make_sequence
from regsure.scene import transforms, volumes
from regsure.scene.headless import main
from regsure.scene.sequence.logic import add_sequence
from regsure.sequence.result import Alignment
from Testing.InSlicer.launching import ROOT
from Testing.support.scene import add_pair, add_points, add_transform, in_world, rigid

PAIR = make_pair("head", ("T1", "T2"))


def test_the_script_gives_the_commands_output_and_exit_status(host, tmp_path):
    script = ROOT / "Resources" / "RegSureHeadless.py"
    assert script.read_bytes().isascii()
    for name in ("fixed", "moving"):
        sitk.WriteImage(getattr(PAIR, name), tmp_path / f"{name} é.nrrd")
    images = tmp_path / "fixed é.nrrd", tmp_path / "moving é.nrrd"
    done = host.run_script(script, "register", *images, "--transform-only", "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "out" in done.stdout
    assert PAIR.error(sitk.ReadTransform(tmp_path / "out" / "transform.h5")) < 1
    refused = host.run_script(script, "register", images[0], tmp_path / "absent é.nrrd", "-o", tmp_path / "no")
    assert refused.returncode == 2
    assert "absent é.nrrd" in refused.stderr


def test_starting_slicer_loads_nothing_heavy_until_a_scene_has_ellipsoids(host, tmp_path):
    points = host.panel("LandmarkError").logic.loadSample().ellipsoidsNode
    storage = slicer.vtkMRMLMarkupsJsonStorageNode()
    storage.SetFileName(str(tmp_path / "ellipsoids.mrk.json"))
    assert storage.WriteData(points)
    (tmp_path / "run.py").write_text(
        """
import sys, slicer
slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode").AddControlPoint(1, 2, 3)
print("Loaded:", sorted(name for name in sys.modules if name.startswith(("regsure.imaging", "regsure.scene.volumes"))))
points = slicer.modules.markups.logic().LoadMarkups(sys.argv[-1])
print("Drawn:", bool(slicer.mrmlScene.GetNodeByID(points).GetNodeReference("RegSure.EllipsoidModel")))
sys.exit(0)
"""
    )
    done = host.run_script(tmp_path / "run.py", storage.GetFileName())
    assert "Loaded: []" in done.stdout
    assert "Drawn: True" in done.stdout


def test_the_modules_and_their_self_tests_run_with_only_what_slicer_bundles(host, tmp_path):
    script = tmp_path / "run.py"
    script.write_text(
        """
import importlib, pkgutil, sys, slicer, regsure.scene
for found in pkgutil.walk_packages(regsure.scene.__path__, "regsure.scene."):
    importlib.import_module(found.name)
for name in ("RegSelect", "MSTSequence", "LandmarkError"):
    slicer.util.getModuleWidget(name)
    getattr(sys.modules[name], name + "Test")().runTest()
for source in slicer.modules.sampleDataSources["RegSure"]:
    slicer.mrmlScene.Clear()
    source.customDownloader(source)
    print(source.sampleName, "gives volumes:", bool(slicer.util.getNodesByClass("vtkMRMLVolumeNode")))
try:
    regsure.register
except ModuleNotFoundError as error:
    print(error)
sys.exit(0)
"""
    )
    done = host.run_script(script)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("gives volumes: True") == 3
    assert "use the module's logic class" in done.stdout


@pytest.fixture
def run_on_scene(host, tmp_path):
    def run(*arguments):
        assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
        slicer.mrmlScene.Clear()
        return main([*arguments, "--scene", str(tmp_path / "scene.mrb"), "-q", "-o", str(tmp_path / "out")])

    return run


def test_volumes_and_masks_are_taken_from_a_scene_where_they_are_seen(run_on_scene, tmp_path):
    _fixed, moving = add_pair(PAIR)
    add_transform(rigid(), "rigid", moving)
    volumes.add_node("vtkMRMLMarkupsROINode", "Head").SetSize(400, 400, 400)
    seen = in_world(moving, PAIR.moving_landmarks)
    assert run_on_scene("register", "--model", "rigid", "Fixed", "--transform-only", "Moving", "--fixed-mask=Head") == 0
    transform = sitk.ReadTransform(tmp_path / "out" / "transform.h5")
    np.testing.assert_allclose([transform.TransformPoint(p) for p in PAIR.fixed_landmarks.tolist()], seen, atol=1.5)


def test_transforms_in_a_scene_are_ranked(run_on_scene, tmp_path):
    _fixed, moving = add_pair(PAIR)
    add_transform(rigid(), "Wrong")
    add_transform(PAIR.transform, "Right", moving)
    assert run_on_scene("rank", "Fixed", "Moving", "Wrong", "Right") == 0
    assert json.loads((tmp_path / "out" / "report.json").read_text())["order"] == [1, 0]


def test_landmarks_in_a_scene_are_fitted_in_the_world(run_on_scene, tmp_path):
    lists = add_points(PAIR.fixed_landmarks, "F"), add_points(PAIR.fixed_landmarks, "M")
    add_transform(rigid(), "Parent", lists[1])
    seen = in_world(lists[1], PAIR.fixed_landmarks)
    assert run_on_scene("landmarks", "F", "M") == 0
    transform = sitk.ReadTransform(tmp_path / "out" / "transform.h5")
    np.testing.assert_allclose([transform.TransformPoint(p) for p in PAIR.fixed_landmarks.tolist()], seen, atol=1e-3)


def test_a_sequence_in_a_scene_is_aligned(run_on_scene, tmp_path):
    movie = make_sequence("head", count=6, spacing=3)
    add_sequence(movie.frames[:, None], transforms.FLIP * (3, 3, 1, 1), "Cine")
    assert run_on_scene("sequence", "Cine") == 0
    aligned = Alignment.load(tmp_path / "out" / "transforms.npz")
    assert movie.errors(aligned.anchor, aligned.transform).max() < 1


@pytest.mark.parametrize(
    ("names", "cause"), [(("Fixed", "Absent"), "The scene has: Fixed"), (("Twin", "Fixed"), "2 nodes")]
)
def test_a_missing_or_ambiguous_node_is_refused(run_on_scene, capsys, names, cause):
    for name in ("Fixed", "Twin", "Twin"):
        volumes.add_volume(PAIR.fixed, "Volume").SetName(name)
    assert run_on_scene("register", *names) == 2
    assert cause in capsys.readouterr().err
