"""A damaged file is read or refused, and nothing else."""

import re

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import example, given, settings
from hypothesis import strategies as st

import regsure
from regsure.imaging.formats.sources import open_movie
from Testing.support import command
from Testing.support.movie_files import (
    COLOUR,
    FRAMES,
    PLAIN,
    VOLUMES,
    run,
    write_slicer_nrrd,
)

DAMAGEABLE = {
    "a.tif": PLAIN["shaped"][1],
    "b.tif": PLAIN["no metadata"][1],
    "c.tif": PLAIN["imagej slices"][1],
    "d.tif": PLAIN["ome rgb"][1],
    "e.tif": PLAIN["bigtiff tiles"][1],
    "f.tif": PLAIN["pages with text"][1],
    "g.npy": lambda path: np.save(path, FRAMES),
    "h.seq.nrrd": lambda path: write_slicer_nrrd(path, VOLUMES, False),
    "i.nii": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VOLUMES, isVector=False), path),
}


@pytest.mark.parametrize("part", [0, 0.001, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("name", DAMAGEABLE)
def test_a_truncated_file_is_refused_and_nothing_is_written(tmp_path, name, part):
    DAMAGEABLE[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(part * path.stat().st_size)])
    outcome = command.regsure("sequence", path, "-o", tmp_path / "out")
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [path]), outcome.output


@settings(max_examples=150)
@given(
    st.sampled_from(list(DAMAGEABLE)[:7]), st.lists(st.tuples(st.integers(-900, 400), st.integers(0, 255)), max_size=4)
)
@example("a.tif", [(162, 0)])  # A resolution unit that does not exist.
@example("c.tif", [(229, 128)])  # A character beyond ASCII in ImageJ's description.
@example("e.tif", [(279, 48)])  # A tile that would take terabytes.
def test_a_damaged_header_is_read_or_refused(tmp_path, name, changes):
    DAMAGEABLE[name](path := tmp_path / name)
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place] = value
    path.write_bytes(content)
    _read_or_refused(path)


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<u2", "fortran_order": False, "shape": (9, 10**6, 10**6)})
    tifffile.imwrite(
        tmp_path / "a.tif", FRAMES[0], description="ImageJ=1.11a\nimages=900000\nframes=900000\n", metadata=None
    )
    for name, cause in ("a.npy", "limits"), ("a.tif", "complete"):
        with pytest.raises(regsure.InputError, match=cause):
            regsure.align_sequence(tmp_path / name)


WORDY = {
    "a.seq.nrrd": lambda path: write_slicer_nrrd(path, VOLUMES[:3], False),
    "b.seq.nrrd": lambda path: write_slicer_nrrd(path, COLOUR[:3, None], False),
    "c.ome.tif": lambda path: tifffile.imwrite(path, FRAMES, metadata={"axes": "TYX", "TimeIncrement": 0.25}),
    "d.tif": lambda path: tifffile.imwrite(path, FRAMES, imagej=True, metadata={"axes": "TYX", "finterval": 0.5}),
    "e.npy": DAMAGEABLE["g.npy"],
}
WORDS = [b"", b"0", b"1", b"-1", b"nan", b"1e99", b"x", b'"', b"\xff", b"\\", b"\n", b"list"]


def _words(content):
    """The places of the words in a file's longest text."""
    text = max(re.finditer(rb"[ -~\n]+", content), key=lambda match: len(re.findall(rb"[a-z]{4}", match[0])))
    return [match.span() for match in re.compile(rb"[\w.+-]+").finditer(content, *text.span())]


def _read_or_refused(path):
    try:
        aligned, written = run(path)
    except regsure.InputError:
        return None
    with open_movie(written) as movie:
        assert len(movie) == len(aligned)
        assert movie.times is None or np.isfinite(movie.times).all()
    return aligned


@settings(max_examples=100)
@given(st.sampled_from(list(WORDY)), st.integers(0, 999), st.sampled_from(WORDS))
def test_a_header_with_a_wrong_word_is_read_or_refused(tmp_path, name, place, word):
    WORDY[name](path := tmp_path / name)
    content = bytearray(path.read_bytes())
    start, stop = (words := _words(content))[place % len(words)]
    content[start:stop] = word if name.endswith("nrrd") else word[: stop - start].ljust(stop - start)
    path.write_bytes(content)
    _read_or_refused(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "frames"),
    [
        ("a.seq.nrrd", b"study:=", b"Gr\xf6\xdfe:=", 3),
        ("b.seq.nrrd", b"study:=pilot", b"\xb5:=\xb5m", 3),
        ("a.seq.nrrd", b"sizes: 28 24 10 3", b"sizes: 28 24 10 1", 1),
        ("c.ome.tif", b"SamplesPerPixel", b"\xff              ", 6),
        ("d.tif", b"finterval=0.5", b"finterval=nan", 6),
        ("e.npy", b"48, 64", b"48, -1", 0),
    ],
)
def test_what_fuzzing_found(tmp_path, name, old, new, frames):
    WORDY[name](path := tmp_path / name)
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    assert len(_read_or_refused(path) or []) == frames
