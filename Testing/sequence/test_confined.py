"""The sequence job with little disk or memory, and without the right to read or write."""

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from Testing.support.confined import confined_python, confined_regsure, read_only, snapshot
from Testing.support.movie_files import COLOUR, FRAMES, VOLUMES, write_slicer_nrrd

# Where spectra go to the temporary folder only for long movies, here they always do.
SPILLING = (
    "import sys; from regsure.sequence.frames import store; store.MOST_BYTES_IN_MEMORY = 0;"
    "from regsure.cli.main import main; sys.exit(main(sys.argv[1:]))"
)


def test_a_full_temporary_folder_is_named_and_nothing_is_left(tmp_path):
    np.save(tmp_path / "in.npy", FRAMES)
    (scratch := tmp_path / "scratch").mkdir()
    before = snapshot(tmp_path)
    arguments = "-c", SPILLING, "sequence", tmp_path / "in.npy", "-o", tmp_path / "out"
    outcome = confined_python(*arguments, file_bytes=30_000, environment={"TMPDIR": scratch})
    assert (outcome.exit_code, f"temporary folder {scratch}" in outcome.output) == (2, True), outcome.output
    assert snapshot(tmp_path) == before


def _frame_files(folder):
    folder.mkdir()
    for number, frame in enumerate(FRAMES):
        tifffile.imwrite(folder / f"{number}.tif", np.kron(frame, np.ones((3, 3), np.uint16)))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.seq.nrrd", lambda path: write_slicer_nrrd(path, VOLUMES, False)),
        ("a.nii", lambda path: sitk.WriteImage(sitk.GetImageFromArray(VOLUMES, isVector=False), path)),
        ("frames", _frame_files),
    ],
)
def test_a_disk_that_fills_up_inside_the_frames_leaves_nothing(tmp_path, name, save):
    save(tmp_path / name)
    before = snapshot(tmp_path)
    outcome = confined_regsure("sequence", tmp_path / name, "-o", tmp_path / "out", file_bytes=50_000)
    assert (outcome.exit_code, "Cannot write" in outcome.output) == (2, True), outcome.output
    assert snapshot(tmp_path) == before


def test_an_input_in_a_read_only_folder_is_read_and_one_that_is_forbidden_is_named(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_slicer_nrrd(source := folder / "a.seq.nrrd", COLOUR[:, None], False)
    with read_only(folder):
        assert confined_regsure("sequence", source, "-o", tmp_path / "out").exit_code == 0
    source.chmod(0)
    outcome = confined_regsure("sequence", source, "-o", tmp_path / "other")
    assert (outcome.exit_code, f"Cannot read {source}" in outcome.output) == (2, True), outcome.output


def test_a_header_that_claims_terabytes_is_refused_under_a_memory_cap(tmp_path):
    for name, frames, sizes in ("a", VOLUMES, b"28 24 10 6"), ("b", COLOUR[:, None], b"64 48 1 6"):
        write_slicer_nrrd(path := tmp_path / f"{name}.seq.nrrd", frames, False)
        path.write_bytes(path.read_bytes().replace(sizes, b"9000 9000 900 60"))
    with (tmp_path / "c.npy").open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (900_000, 2048, 2048)}
        np.lib.format.write_array_header_1_0(file, header)
    tifffile.imwrite(tmp_path / "d.ome.tif", FRAMES, metadata={"axes": "TYX"})
    text = tifffile.tiffcomment(tmp_path / "d.ome.tif")
    tifffile.tiffcomment(tmp_path / "d.ome.tif", text.replace('SizeT="6"', 'SizeT="2000000000"'))
    script = (
        "import sys, regsure\nfor path in sys.argv[1:]:\n"
        "    try: regsure.align_sequence(path)\n    except regsure.InputError as error: print('refused')"
    )
    outcome = confined_python("-c", script, *sorted(tmp_path.iterdir()), memory_bytes=2**30)
    assert (outcome.exit_code, outcome.output.count("refused")) == (0, 4), outcome.output
