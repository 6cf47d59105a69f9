"""Checks and installs the worker's packages. Runs in the worker, where Cancel can stop it."""

import runpy
import shutil
import sys
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement

from regsure.progress import Progress

REQUIREMENTS = Path(__file__).resolve().parents[2] / "requirements"


def lacking(progress: Progress) -> list[str]:
    """The names of the required packages that this process lacks, or has in an unfit version."""
    lines = (REQUIREMENTS / "worker.txt").read_text(encoding="utf-8").splitlines()
    names = []
    without_comments = [line.partition("#")[0].strip() for line in lines]
    for wanted in (Requirement(line) for line in without_comments if line):
        try:
            fits = wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
        except metadata.PackageNotFoundError:
            fits = False
        if not fits and (wanted.marker is None or wanted.marker.evaluate()):
            names.append(wanted.name)
    if not names:
        try:
            import_module("numba")  # Another extension may have installed one that does not fit Slicer's numpy.
        except ImportError:
            names.append("numba")
    return names


def install(target: str, progress: Progress) -> bool:
    """Install the requirements, with a numpy and scipy that suit them, into the new folder `target`."""
    shutil.rmtree(target, ignore_errors=True)
    sys.argv[1:] = [
        *("install", "--target", target, "--only-binary", ":all:", "--no-user", "--no-input", "--no-compile"),
        *("--disable-pip-version-check", "--no-warn-conflicts", "--quiet"),
        *("--requirement", str(REQUIREMENTS / "worker.txt"), "--constraint", str(REQUIREMENTS / "bundled.txt")),
    ]
    try:
        runpy.run_module("pip", run_name="__main__")
    except SystemExit as end:
        return not end.code
    return True
