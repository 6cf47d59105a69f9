"""Whether a job's inputs and options are still those of a finished result."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from regsure.imaging.paths import gradient_files, split_names
from regsure.jobs.job import Job
from regsure.jobs.settings import settings_of
from regsure.report.record import plain

_ONCE_SINGLE = {"initial", "labels"}  # Stored fingerprints hold these of a registration as one file, not a list.


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
    # These may name other files. The rest need not wait for SimpleITK to load.
    if path.name.casefold().endswith((".mhd", ".nhdr", ".hdr", ".img", ".hdr.gz", ".img.gz")):
        from regsure.imaging.files import files_of

        return files_of(path)
    if path.suffix.casefold() in (".txt", ".toml") or "Warp.nii" in path.name:
        from regsure.transforms.files import files_of_transform

        return files_of_transform(path)
    return [path]


def _fingerprint(job: Job, describe: Callable[[Path], object]) -> str:
    inputs = {str(path) for path in job.inputs()}

    def described(value: Any) -> Any:
        if isinstance(value, list):
            return [described(item) for item in value]
        path, names = split_names(value) if isinstance(value, str) else (Path(), "")
        if not isinstance(value, str) or not value or str(path) not in inputs:
            return value
        beside = gradient_files(path) if job.name == "apply" else []  # No other job reads them.
        files = [describe(file) for file in (*_files(path), *beside)]
        return [files, names] if names else files

    # Defaults are left out, so that an option added by a later release does not undo finished work.
    settings = settings_of(type(job))
    chosen = {name: value for name, value in job.public_settings().items() if value != plain(settings[name].default)}
    for name in _ONCE_SINGLE & chosen.keys():
        if isinstance(chosen[name], list) and len(chosen[name]) == 1:
            chosen[name] = chosen[name][0]
    text = json.dumps([job.name, {name: described(value) for name, value in chosen.items()}], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def stamp_fingerprint(job: Job) -> str:
    """From the files' sizes and times: quick, but it also changes when a file is only copied or touched."""

    def stamp(file: Path) -> object:
        status = file.stat()
        return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return _fingerprint(job, stamp)


def content_fingerprint(job: Job) -> str:
    """From the files' names and content, wherever they now are."""

    def digest(file: Path) -> object:
        with file.open("rb") as stream:
            return file.name, hashlib.file_digest(stream, "sha256").hexdigest()

    return _fingerprint(job, digest)
