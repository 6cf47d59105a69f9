"""Ctrl-C at an awkward moment, two commands in one folder, and memory that runs out."""

import errno
import subprocess
import sys
import zlib

import pytest

from regsure.errors import InputError
from regsure.imaging.limits import refusing_damage
from regsure.jobs.claims import claimed
from regsure.jobs.landmarks import LandmarksJob
from Testing.support.command import regsure
from Testing.support.confined import confined_python, snapshot
from Testing.support.services import PROJECT

COMMAND = """
import signal
from regsure.cli.main import launch
from regsure.jobs.landmarks import LandmarksJob

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.{name})

def lost():
    Finalised()

def disguised():
    try:
        signal.raise_signal(signal.{name})
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

signal.signal(signal.SIGINT, signal.default_int_handler)
LandmarksJob.run = lambda self, folder, progress: {mishap}() or self.record()
launch()
"""


@pytest.fixture
def points(tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n0,0\n50,0\n0,60\n40,40\n")
    return tmp_path / "points.csv"


@pytest.mark.parametrize(("name", "mishap"), [("SIGINT", "lost"), ("SIGTERM", "lost"), ("SIGINT", "disguised")])
def test_a_stop_that_python_or_a_library_drops_still_stops_the_command(points, name, mishap):
    script = COMMAND.format(name=name, mishap=mishap)
    ended = confined_python("-c", script, "landmarks", points, points, "-o", points.parent / "out")
    assert (ended.exit_code, ended.output.strip()) == (130, "Stopped.")
    assert list(points.parent.iterdir()) == [points]


def as_damage(error):
    with refusing_damage("a.nii.gz", "NIfTI"):
        raise error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError("Allocation failed (probably too large)."), "not enough memory"),
        (RuntimeError("itk::ERROR: Failed to allocate memory for image."), "not enough memory"),
        (OSError(errno.ENOMEM, "No room to map it"), "not enough memory"),
        (ImportError("libllvmlite.so: failed to map segment from shared object"), "not enough memory"),
        (zlib.error("Error -4 while decompressing data: insufficient memory"), "not enough memory"),
        (EOFError("Ran out of input"), "ends too early"),
    ],
)
def test_the_true_cause_is_reported(points, monkeypatch, error, expected):
    def fail(*_):
        if isinstance(error, zlib.error):
            as_damage(error)
        raise error

    monkeypatch.setattr(LandmarksJob, "run", fail)
    ended = regsure("landmarks", points, points, "-o", points.parent / "out")
    assert (ended.exit_code, expected in ended.output, "damaged" in ended.output) == (2, True, False)


@pytest.mark.parametrize(("free", "warns"), [(2, True), (8, False)])
def test_a_command_that_may_be_killed_for_its_memory_says_so_first(points, monkeypatch, free, warns):
    monkeypatch.setattr(LandmarksJob, "memory_bytes", lambda self: 3 * 2**30)
    monkeypatch.setattr(LandmarksJob, "run", lambda self, *_: self.record())
    monkeypatch.setattr("regsure.jobs.batching.pools.available_memory", lambda: free * 2**30)
    ended = regsure("landmarks", points, points, "-q", "-o", points.parent / "out")
    assert (ended.exit_code, "up to 3.0 GB" in ended.output) == (0, warns)


@pytest.mark.parametrize("made", ["before", "meanwhile", "never"])
def test_a_folder_takes_one_command_at_a_time(points, tmp_path, made):
    out = tmp_path / "study" / "out"
    (tmp_path / "cohort.csv").write_text("job,fixed,moving\nlandmarks,points.csv,points.csv\n")
    (tmp_path / "link").symlink_to("study")
    if made == "before":
        out.mkdir(parents=True)
    with claimed(out):
        if made == "meanwhile":
            out.mkdir(parents=True)
        before = snapshot(tmp_path)
        for command in ("batch", tmp_path / "cohort.csv"), ("landmarks", points, points):
            ended = regsure(*command, "-o", tmp_path / "link/out")
            assert (ended.exit_code, "Another RegSure command" in ended.output) == (2, True)
        assert snapshot(tmp_path) == before
        with claimed(tmp_path / "study" / "other"):
            pass
    assert not list(tmp_path.rglob(".regsure-lock*"))


def test_a_killed_command_leaves_its_folder_free(tmp_path):
    script = f"from regsure.jobs.claims import claimed\nwith claimed({str(tmp_path)!r}): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=PROJECT, **pipes) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match="Another"), claimed(tmp_path):
            pass
        other.kill()
    with claimed(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
