from pathlib import Path

import pytest

from regsure import InputError
from regsure.outputs import LISTING, remove_leftovers, staged_file, staged_folder
from Testing.support.confined import confined_python


def publish(target, files, inputs=()):
    with staged_folder(target, inputs=inputs) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)


def content(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != LISTING)
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def fail_within(staging):
    with staging as scratch:
        (scratch / "half" if scratch.is_dir() else scratch).write_text("half")
        raise KeyboardInterrupt


@pytest.mark.parametrize("stage", [staged_file, staged_folder])
def test_interruption_leaves_nothing(tmp_path, stage):
    with pytest.raises(KeyboardInterrupt):
        fail_within(stage(tmp_path / "new" / "result"))
    assert not list(tmp_path.iterdir())


def test_rerun_replaces_the_whole_result_and_nothing_else(tmp_path):
    publish(tmp_path, {"report.json": "1", "old.txt": "1", "parts/1": "1", "parts/2": "1"})
    (tmp_path / "parts" / "mine").write_text("mine")
    publish(tmp_path, {"report.json": "2", "parts/1": "2"})
    assert content(tmp_path) == {"report.json": "2", "parts/1": "2", "parts/mine": "mine"}


def test_file_from_elsewhere_is_not_replaced(tmp_path):
    (tmp_path / "transform.h5").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        publish(tmp_path, {"report.json": "1", "transform.h5": "1"})
    assert content(tmp_path) == {"transform.h5": "mine"}


def test_input_is_not_replaced_under_another_name(tmp_path):
    publish(tmp_path / "out", {"registered.nrrd": "1", "labels.nrrd": "1"})
    (tmp_path / "link.nrrd").symlink_to(tmp_path / "out" / "registered.nrrd")
    with pytest.raises(InputError, match="replace the input"):
        publish(tmp_path / "out", {"registered.nrrd": "2"}, inputs=[tmp_path / "link.nrrd"])
    publish(tmp_path / "out", {"registered.nrrd": "3"}, inputs=[tmp_path / "out" / "labels.nrrd"])
    assert content(tmp_path / "out") == {"registered.nrrd": "3", "labels.nrrd": "1"}


def test_failure_while_moving_restores_the_earlier_result(tmp_path, monkeypatch):
    publish(tmp_path, {"report.json": "1", "a": "1", "b": "1"})
    replace = Path.replace

    def failing(source, destination):
        if source.name == "b" and source.read_text() == "2":
            raise OSError(28, "No space left on device")
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(InputError, match="No space"):
        publish(tmp_path, {"report.json": "2", "a": "2", "b": "2"})
    assert content(tmp_path) == {"report.json": "1", "a": "1", "b": "1"}


def test_result_whose_staging_was_cleared_away_is_not_published(tmp_path):
    def overtaken_by_a_rerun():
        with staged_folder(tmp_path / "row") as folder:
            (folder / "first").write_text("1")
            remove_leftovers(tmp_path)
            folder.mkdir(parents=True)
            (folder / "second").write_text("1")

    with pytest.raises(InputError):
        overtaken_by_a_rerun()
    assert not list(tmp_path.iterdir())


def test_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    for target in tmp_path / "file", tmp_path / "file" / "below", tmp_path / ("x" * 300):
        with pytest.raises(InputError, match="folder"):
            publish(target, {"a": "1"})
    assert content(tmp_path) == {"file": "mine"}


ON_A_FULL_DISK = """
import sys
import SimpleITK as sitk
from regsure import InputError
from regsure.imaging.files import write_image
from regsure.transforms.files import write_transform
image = sitk.AdditiveGaussianNoise(sitk.Image([40] * 3, sitk.sitkFloat32))
spline = sitk.BSplineTransformInitializer(image, [20] * 3)
spline.SetParameters(sitk.GetArrayViewFromImage(image).ravel()[: spline.GetNumberOfParameters()].tolist())
for path in sys.argv[1:]:
    try:
        write_transform(spline, path) if path.endswith(("h5", "tfm")) else write_image(image, path)
    except InputError:
        print("refused")
"""


def test_full_disk_keeps_the_earlier_files(tmp_path):
    earlier = {f"out.{ending}": "earlier" for ending in ("nrrd", "nii", "nii.gz", "mha", "tif", "h5", "tfm")}
    publish(tmp_path, earlier)
    ended = confined_python("-c", ON_A_FULL_DISK, *(tmp_path / name for name in earlier), file_bytes=100_000)
    assert (ended.exit_code, ended.output.split().count("refused")) == (0, len(earlier))
    assert content(tmp_path) == earlier
