"""Handing on what `register` wrote."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure import InputError
from regsure.imaging.files import read_image
from regsure.report.pair_record import load_registration
from regsure.report.record import read_record
from regsure.report.review import result_id
from regsure.samples import make_pair
from regsure.transforms.itk import map_points
from Testing.support.command import regsure as command
from Testing.support.dicom_objects import STUDY
from Testing.support.handover import datasets, voxels
from Testing.support.image_files import PATIENT, write_dicom
from Testing.support.services import PROJECT
from Testing.support.transforms import points_in

PAIR = make_pair("head", ("T1", "T2"))


FIXED = PAIR.fixed[2:]  # On another grid than the moving image.


def labels_by_itk(result):
    transform = sitk.ReadTransform(result / "transform.h5")
    return voxels(sitk.Resample(PAIR.moving_labels, FIXED, transform, sitk.sitkNearestNeighbor))


def write_inputs(folder):
    images = {"fixed.nii.gz": FIXED, "moving.nii.gz": PAIR.moving, "labels.nii": PAIR.moving_labels}
    for name, image in (images | {"brain.mha": PAIR.moving_labels > 0}).items():
        sitk.WriteImage(image, folder / name)


def register(folder, *options):
    ended = command("register", folder / "fixed.nii.gz", folder / "moving.nii.gz", *options, "-o", folder / "result")
    assert ended.exit_code == 0, ended.output
    return folder / "result"


@pytest.fixture(scope="module")
def deformable(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("deformable"))
    labels = "--labels", folder / "labels.nii", "--labels", folder / "brain.mha"
    return register(folder, "--model", "deformable", "--effort", "fast", "--format", "input", *labels)


@pytest.fixture
def rigid(tmp_path):
    write_inputs(tmp_path)
    return register(tmp_path, "--effort", "fast", "--transform-only")


def test_the_inverse_file_and_the_inverse_undo_a_deformation(deformable):
    result = load_registration(deformable)
    points = points_in(result.fixed_grid, 5000)
    assert not result.transform.IsLinear()
    for inverse in sitk.ReadTransform(deformable / "inverse.h5"), result.inverse:
        assert np.linalg.norm(map_points(inverse, map_points(result.transform, points)) - points, axis=1).max() < 0.1


def test_each_label_map_is_carried_and_apply_gives_the_same(deformable, tmp_path):
    sources = {"moving.nii.gz": "registered.nii.gz", "labels.nii": "labels/labels.nii", "brain.mha": "labels/brain.mha"}
    assert command("apply", deformable, *(deformable.parent / name for name in sources), "-o", tmp_path).exit_code == 0
    for name, written in sources.items():
        np.testing.assert_array_equal(voxels(tmp_path / name), voxels(deformable / written))
    assert np.mean(voxels(tmp_path / "labels.nii") == labels_by_itk(deformable)) > 0.999


def test_a_result_in_memory_needs_no_images_either_way(rigid):
    result = load_registration(rigid)
    assert not (rigid / "inverse.h5").exists()
    np.testing.assert_allclose(map_points(result.inverse, PAIR.moving_landmarks), PAIR.fixed_landmarks, atol=1.5)
    back = regsure.apply(result, PAIR.fixed_labels, inverse=True)
    true = sitk.Resample(PAIR.fixed_labels, PAIR.moving, result.transform.GetInverse(), sitk.sitkNearestNeighbor)
    assert np.mean(voxels(back) == voxels(true)) > 0.999


def test_a_batch_applies_and_exports(rigid, tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "name,job,result,input,inverse,to,moving\n"
        "there,apply,result,labels.nii;brain.mha\n"
        "back,apply,result/transform.h5,fixed.nii.gz,yes,,moving.nii.gz\n"
        "fs,export,result,,,FSL\n"
    )
    ended = command("batch", tmp_path / "jobs.csv", "--workers", 1, "-o", tmp_path / "out")
    assert ended.exit_code == 0, ended.output
    assert np.mean(voxels(tmp_path / "out/there/labels.nii") == labels_by_itk(rigid)) > 0.999
    assert voxels(tmp_path / "out/back/fixed.nii.gz").shape == voxels(PAIR.moving).shape
    assert np.loadtxt(tmp_path / "out/fs/transform.mat").shape == (4, 4)


def test_a_batch_moves_a_series_again_when_its_gradients_change(rigid, tmp_path):
    (tmp_path / "jobs.csv").write_text("name,job,result,input\ndwi,apply,result,moving.nii.gz\n")
    for length in 1, 0.5:
        (tmp_path / "moving.bvec").write_text(f"{length}\n0\n0\n")
        assert command("batch", tmp_path / "jobs.csv", "--workers", 1, "-o", tmp_path / "out").exit_code == 0
        assert np.linalg.norm(np.loadtxt(tmp_path / "out/dwi/moving.bvec")) == pytest.approx(length, abs=1e-5)


def test_export_refuses_a_failed_result_until_confirmed(rigid, tmp_path):
    report = json.loads((rigid / "report.json").read_text())
    (rigid / "report.json").write_text(json.dumps(report | {"verdict": "failed"}))
    arguments = "export", rigid, "--to", "fsl", "-o", tmp_path / "out"
    assert (command(*arguments).exit_code, (tmp_path / "out").exists()) == (2, False)
    assert command(*arguments, "--confirm", "failed").exit_code == 3
    assert (tmp_path / "out/transform.mat").is_file()


def test_export_refuses_a_rejected_result_until_confirmed_or_accepted(rigid, tmp_path):
    regsure.review(rigid, "rejected")
    with pytest.raises(InputError, match="--confirm rejected"):
        regsure.export(rigid, "fsl", tmp_path / "out")
    assert "has rejected" in command("apply", rigid, tmp_path / "labels.nii", "-o", tmp_path / "moved").output
    assert regsure.export(rigid, "fsl", tmp_path / "out", confirm=["rejected"])
    regsure.review(rigid, "accepted")
    assert regsure.export(rigid, "fsl", tmp_path / "out")


def test_export_refuses_a_row_that_was_rejected_on_its_batchs_page(tmp_path):
    study = shutil.copytree(PROJECT / "Testing/stored/batch-0.2.0", tmp_path / "study")
    row = study / "results" / "rigid"
    time = regsure.review(row, "accepted").reviewed  # Editing the decision in a spreadsheet leaves it as it is.
    lines = f"result,decision,reviewed\n{result_id(read_record(row))},rejected,{time}\n"
    (study / "results/review.csv").write_text(lines)
    with pytest.raises(InputError, match="--confirm rejected"):
        regsure.export(row, "field", tmp_path / "out", confirm=["changed"])


@pytest.mark.parametrize("unit", ["mm", "um"])
def test_a_landmark_fit_is_handed_on_with_its_images_if_it_fits_them(tmp_path, unit):
    write_inputs(tmp_path)
    options = ["--unit", unit, "--model", "rigid", "-o", result := tmp_path / "fit"]
    for side in "fixed", "moving":
        points = getattr(PAIR, f"{side}_landmarks") * (1000 if unit == "um" else 1)
        np.savetxt(tmp_path / f"{side}.csv", points, "%.4f", ",", header="x,y,z", comments="")
        options += [f"--{side}-image", tmp_path / f"{side}.nii.gz"]
    assert command("landmarks", tmp_path / "fixed.csv", tmp_path / "moving.csv", *options).exit_code == 0
    if unit == "mm":
        assert np.array_equal(voxels(regsure.apply(result, PAIR.moving_labels)), labels_by_itk(result))
        assert regsure.export(result, "fsl", tmp_path / "out")
    else:
        with pytest.raises(InputError, match="another unit"):
            regsure.apply(result, PAIR.moving_labels)


def test_thin_labels_gain_no_new_values(rigid):
    lines = np.zeros(PAIR.moving.GetSize()[::-1], np.uint8)
    lines[:, :, ::3], lines[:, :, 1::7] = 40, 90
    (drawn := sitk.GetImageFromArray(lines)).CopyInformation(PAIR.moving)
    assert set(np.unique(voxels(regsure.apply(rigid, drawn)))) == {0, 40, 90}


def test_export_refuses_changed_images_but_not_moved_ones(rigid, tmp_path):
    moved = shutil.move(tmp_path / "moving.nii.gz", tmp_path / "elsewhere.nii.gz")
    with pytest.raises(InputError, match="no longer where it was"):
        regsure.export(rigid, "fsl", tmp_path / "out")
    regsure.export(rigid, "fsl", tmp_path / "out", moving=moved)
    sitk.WriteImage(PAIR.moving + 1, tmp_path / "moving.nii.gz")
    assert command("accept", rigid, 1, "-o", tmp_path / "accepted").exit_code == 0
    for result in rigid, load_registration(rigid), tmp_path / "accepted":
        with pytest.raises(InputError, match="moving image has changed"):
            regsure.export(result, "fsl", tmp_path / "out")
    assert regsure.export(rigid, "fsl", tmp_path / "out", confirm=["changed"])[0].name == "transform.mat"


def test_an_input_that_seems_to_belong_elsewhere_is_not_reliable(rigid, tmp_path):
    def judged(name, *options):
        assert command("apply", rigid, tmp_path / name, *options, "-o", tmp_path / "out").exit_code == 0
        record = read_record(tmp_path / "out")
        return record["verdict"], *record["reason_codes"][1:]

    far = sitk.Image(PAIR.moving_labels)
    far.SetOrigin((900, 0, 0))
    for name, image in {"far.nii": far, "empty.nii": PAIR.moving_labels * 0}.items():
        sitk.WriteImage(image, tmp_path / name)
    for name, labels in {"whole.npy": voxels(PAIR.moving_labels), "half.npy": voxels(PAIR.moving_labels)[::2]}.items():
        np.save(tmp_path / name, labels)
    for name, points in {"mm.csv": PAIR.moving_landmarks, "um.csv": PAIR.moving_landmarks * 1000}.items():
        np.savetxt(tmp_path / name, points, "%.4f", ",", header="x,y,z", comments="")
    for name in "labels.nii", "empty.nii", "whole.npy", "mm.csv":
        assert judged(name) == ("reliable",)
    assert judged("fixed.nii.gz") == ("check", "other_direction")
    assert judged("fixed.nii.gz", "--inverse") == ("reliable",)
    assert judged("far.nii") == ("check", "nothing_lands")
    assert judged("half.npy")[:2] == ("check", "place_unknown")
    assert judged("um.csv") == ("check", "points_outside")
    regsure.review(rigid, "rejected")
    assert judged("labels.nii") == ("check", "rejected")


def write_series(folder):
    for number, image in enumerate((PAIR.fixed, PAIR.moving), 1):
        study = STUDY | {"FrameOfReferenceUID": f"1.2.{number}"}
        write_dicom(image, folder / str(number), number=number, modality="MR", **study)


def test_a_result_in_memory_remembers_its_series(tmp_path):
    write_series(tmp_path)
    result = regsure.register(read_image(tmp_path / "1"), tmp_path / "2", effort="fast")
    for output in (
        regsure.apply(result, tmp_path / "2", tmp_path / "a"),
        *regsure.export(result, "dicom", tmp_path / "b"),
    ):
        assert {one.FrameOfReferenceUID for one in datasets(output)} == {"1.2.1"}


def test_register_writes_dicom_only_when_asked(tmp_path):
    write_series(tmp_path)
    arguments = "register", tmp_path / "1", tmp_path / "2", "--effort", "fast", "-o", tmp_path / "out"
    assert command(*arguments).exit_code == 0
    assert not any(PATIENT.encode() in file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))
    assert (tmp_path / "out/registered.nrrd").is_file()
    assert command(*arguments, "--format", "dicom").exit_code == 0
    assert {one.FrameOfReferenceUID for one in datasets(tmp_path / "out/registered")} == {"1.2.1"}
    assert not any(PATIENT.encode() in file.read_bytes() for file in (tmp_path / "out").glob("report.*"))
