"""Every command on a full disk, with folders that it may not write, and with too little memory."""

import shutil

import pytest
import SimpleITK as sitk

from regsure.samples import make_pair
from Testing.support.cohorts import read_summary, write_pair
from Testing.support.command import regsure
from Testing.support.confined import confined_regsure, read_only, snapshot

POINTS = "inputs/landmarks/fixed.mrk.json", "inputs/landmarks/moving.mrk.json"
COMMANDS = {
    "demo": (),
    "register": ("fixed.nrrd", "moving.nrrd", "--effort", "fast", "--history", "off"),
    "rank": ("fixed.nrrd", "moving.nrrd", "register/transform.h5"),
    "check": ("fixed.nrrd", "moving.nrrd", "register"),
    "accept": ("register", "1"),
    "sequence": ("inputs/sequence/movie.tif",),
    "landmarks": POINTS,
    "edge-map": ("fixed.nrrd",),
    "batch": ("cohort.csv",),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder in which each command has run once, into a folder of its own name."""
    folder = tmp_path_factory.mktemp("study")
    write_pair(folder, make_pair(dimension=2, spacing=2))
    (folder / "cohort.csv").write_text("name,fixed,moving,effort\none,fixed.nrrd,moving.nrrd,fast\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, arguments in COMMANDS.items():
            assert regsure(name, *arguments, "-o", name).exit_code == 0
            if name == "demo":
                shutil.copytree("demo/inputs", "inputs")
        yield folder


@pytest.mark.parametrize("name", COMMANDS)
def test_full_disk_keeps_the_earlier_result(study, name):
    before = snapshot(study)
    ended = confined_regsure(name, *COMMANDS[name], "-o", name, file_bytes=2000)
    assert ended.exit_code == 2
    assert "Error: Cannot write" in ended.output
    assert "staging" not in ended.output
    assert snapshot(study) == before


@pytest.mark.parametrize("name", [*COMMANDS, "train-selector"])
def test_unwritable_output_is_refused(study, name):
    with read_only(study):
        ended = confined_regsure(name, *COMMANDS.get(name, ()), "-o", name)
    assert ended.exit_code == 2
    assert "Permission denied. Choose a folder that is writable" in ended.output


def test_row_that_fills_the_disk_is_an_error_and_runs_next_time(study, tmp_path):
    ended = confined_regsure("batch", "cohort.csv", "-o", tmp_path, file_bytes=20_000)
    assert (ended.exit_code, read_summary(tmp_path)[0]["verdict"]) == (3, "error")
    assert not (tmp_path / "one").exists()
    assert regsure("batch", "cohort.csv", "-o", tmp_path).exit_code == 0


def test_unwritable_run_database_is_a_warning(study, tmp_path):
    with read_only(study):
        options = "--transform-only", "--history", study / "runs.sqlite", "-o", tmp_path
        ended = confined_regsure("register", "fixed.nrrd", "moving.nrrd", *options)
    assert ended.exit_code == 0
    assert "The run was not logged" in ended.output


@pytest.mark.parametrize(
    "arguments",
    [("history", "--history", "{}/runs"), ("batch", "cohort.csv", "-o", "{}/out"), ("sequence", "{}/a.tif", "-o", "x")],
)
def test_forbidden_folder_is_named(study, tmp_path, arguments):
    tmp_path.chmod(0)
    try:
        ended = confined_regsure(*(word.format(tmp_path) for word in arguments))
    finally:
        tmp_path.chmod(0o700)
    assert ended.exit_code == 2
    assert ended.output.startswith("Error: ")
    assert str(tmp_path) in ended.output


def test_image_too_large_for_the_memory_is_refused(study, tmp_path):
    sitk.WriteImage(sitk.Image([20_000] * 2, sitk.sitkUInt8), tmp_path / "large.nrrd", True, 1)
    options = "--transform-only", "--history", "off", "-o", tmp_path / "out"
    ended = confined_regsure("register", tmp_path / "large.nrrd", "moving.nrrd", *options, memory_bytes=3 * 2**29)
    assert (ended.exit_code, "not enough memory" in ended.output) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["large.nrrd"]


def test_batch_summary_is_not_lost_to_another_job(study):
    before = snapshot(study)
    assert "result of 'batch'" in regsure("register", *COMMANDS["register"], "-o", "batch").output
    assert snapshot(study) == before
