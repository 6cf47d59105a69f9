"""Folders are often named after patients, so nothing that a command writes holds one."""

import gzip
import json
import os
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from regsure.imaging.paths import without_folders
from regsure.report.locations import fit_to_pass_on, located_settings
from regsure.samples import make_pair
from Testing.support.cohorts import read_summary, write_pair
from Testing.support.command import regsure
from Testing.support.handover import DicomScans

SECRET = "MRN778899"
FOLDER = f"Doe, J. (left) {SECRET}"


def files_with_the_secret(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    contents = {file: (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()) for file in files}
    spellings = [SECRET.encode(encoding) for encoding in ("ascii", "utf-16-le")]
    return [file.name for file, content in contents.items() if any(one in content for one in spellings)]


def run(*arguments, status=0):
    ended = regsure(*arguments)
    assert ended.exit_code == status, ended.output


@pytest.fixture
def home(tmp_path):
    (tmp_path / FOLDER).mkdir()
    return tmp_path / FOLDER


def test_the_jobs_on_a_pair(home):
    pair, out = make_pair(dimension=2, spacing=2), home / "out"
    pair.moving.SetMetaData("source", f"converted from {home}/scan.dcm")
    fixed, moving = write_pair(home, pair)
    sitk.WriteImage(pair.moving_labels, labels := home / "labels.nrrd")
    (points := home / "points.csv").write_text("x,y\n0,0\n50,0\n0,60\n40,40\n-30,10\n")
    options = "--labels", labels, "--effort", "fast", "--history", out / "runs.sqlite"
    out.mkdir()
    run("register", fixed, moving, *options, "-o", result := out / "register")
    run("review", result, "accepted")
    run("accept", result, 1, "-o", out / "accept")
    run("check", fixed, moving, result, "-o", out / "check")
    copies = [shutil.copytree(result, home.parent / tool / FOLDER) / "transform.h5" for tool in ("ants", "elastix")]
    run("rank", fixed, moving, *copies, "-o", out / "rank")
    assert "elastix/transform.h5" in (out / "rank/report.html").read_text()
    run("apply", result, moving, points, "-o", out / "apply")
    run("export", result, "--to", "field", "-o", out / "export")
    run("edge-map", fixed, "-o", out / "edges")
    run("landmarks", points, points, "--check-transform", result / "transform.h5", "-o", out / "points", status=3)
    assert files_with_the_secret(out) == []


def test_what_is_handed_on_from_dicom(home):
    scans = DicomScans(home, "affine")
    ends = "--fixed", scans.fixed, "--moving", scans.moving
    run("apply", scans.result, scans.moving, *ends, "-o", home / "out/series")
    for to in "dicom", "fsl", "freesurfer", "niftyreg":
        run("export", scans.result, "--to", to, *ends, "-o", home / "out" / to)
    assert files_with_the_secret(home / "out") == []


@pytest.mark.parametrize("name", ["imagej.tif", "plain.tif", "movie.ome.tif", "movie.nrrd", "movie.nii"])
def test_a_path_in_the_header_of_a_movie_is_not_passed_on(tmp_path, name):
    scene = sitk.GetArrayFromImage(make_pair(dimension=2, spacing=4).fixed).astype(np.uint16)
    path, text = tmp_path / name, f"From D:\\Scans\\Doe {SECRET}\\run.czi"
    frames = np.stack([np.roll(scene, shift, 0) for shift in range(5)])
    if name == "movie.nii":
        image = nibabel.Nifti1Image(frames.T[:, :, None], np.eye(4))
        image.header["descrip"] = text
        image.to_filename(path)
    elif name == "movie.nrrd":
        image = sitk.GetImageFromArray(frames)
        image.SetMetaData("origin file", text)
        sitk.WriteImage(image, path)
    elif name == "plain.tif":
        tifffile.imwrite(path, frames, description=text, metadata=None)
    else:
        facts = {"axes": "TYX", "Info": text, "Description": text}
        tifffile.imwrite(path, frames, imagej=name == "imagej.tif", metadata=facts)
    run("sequence", path, "--model", "translation", "-o", tmp_path / "out")
    assert files_with_the_secret(tmp_path / "out") == []
    assert b"From run.czi" in next((tmp_path / "out").glob("aligned*")).read_bytes()


def test_the_errors_of_a_batch(home, tmp_path):
    fixed, moving = write_pair(home, make_pair(dimension=2, spacing=2))
    moving.write_bytes(moving.read_bytes()[:900])
    (tmp_path / "elsewhere").mkdir()
    (manifest := tmp_path / "elsewhere/cohort.tsv").write_text(f"fixed\tmoving\n{fixed}\t{moving}\n")
    assert FOLDER in regsure("batch", manifest, "-o", home / "out").output  # The terminal is the user's own.
    assert read_summary(home / "out")[0]["message"].startswith("moving.nrrd is truncated")
    assert files_with_the_secret(home / "out") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot read {home}/a b.nii: Input/output error.", "Cannot read a b.nii: Input/output error."),
        ("[Errno 2] No such file: '{home}/gone/Doe Jane/a.raw'", "[Errno 2] No such file: 'a.raw'"),
        ("{home}/a.nii and {home}/CT differ", "a.nii and CT differ"),
        ("{home}/a.nii has 2 mm/px (/no/such/b.nii)", "a.nii has 2 mm/px (b.nii)"),
        (r"See C:\Users\Doe Jane\a.nii or \\server\share\Doe\b.nii.", "See a.nii or b.nii."),
        ('1/2, and/or, 3 /s, <a b="c" />, https://example.org/a/b', None),
    ],
)
def test_text_keeps_all_but_its_folders(home, text, expected):
    assert without_folders(text.format(home=home)) == (expected or text)


def test_inputs_are_found_again_from_anywhere_and_never_mistaken(home, tmp_path, monkeypatch):
    for folder in home, tmp_path / "another patient", tmp_path / FOLDER.upper():
        folder.mkdir(exist_ok=True)
    for file in home / "rs.dcm", home / "a.nii", tmp_path / "another patient/a.nii":
        file.touch()
    settings = {"fixed": f"{home}/a.nii", "labels": [f"{home}/rs.dcm#PTV 60/30"], "model": "rigid", "mask": None}
    record = json.loads(json.dumps(fit_to_pass_on({"settings": settings})))
    assert record["settings"] == settings | {"fixed": "a.nii", "labels": ["rs.dcm#PTV 60/30"]}
    assert fit_to_pass_on(record) == record
    monkeypatch.chdir(tmp_path / "another patient")
    assert located_settings(record, "result") == settings
    shutil.rmtree(home)
    assert not os.path.lexists(located_settings(record, "result")["fixed"])
