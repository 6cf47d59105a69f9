"""Files and folders that appear whole or not at all, and never replace an input. Needs only the standard library."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from regsure.errors import InputError

AnyPath = str | os.PathLike[str]

STAGING_PREFIX = ".regsure-staging-"
# Names the files that RegSure wrote into a folder. A later run replaces those and no others.
LISTING = ".regsure-files.json"
# The first file to go and the last to arrive, so a folder that has it is complete.
RECORD = "report.json"
_PROBE_BYTES = 2**16  # More than the slack in a file's last block.


def _is_elsewhere(error: OSError, target: Path) -> bool:
    """Whether the error is about an input or a cache, which another output folder would not mend."""
    name = error.filename
    if not isinstance(name, str | Path) or STAGING_PREFIX in str(name):
        return False
    return not (Path(name).is_relative_to(target) or target.is_relative_to(name))


@contextmanager
def _staging(target: Path, beside: Path) -> Iterator[Path]:
    """A scratch folder on the target's file system, from which a rename is enough."""
    staging = None
    try:
        home = next(folder for folder in (beside, *beside.parents) if folder.exists())
        staging = home / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
        staging.mkdir()
        yield staging
    except OSError as error:
        if STAGING_PREFIX in str(target):
            raise  # For the staging around this one, which knows the name that the user gave.
        if _is_elsewhere(error, target):
            raise InputError(
                f"Cannot use {error.filename}: {error.strerror}. Check its permissions and its disk."
            ) from error
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Choose a folder that is writable and has room."
        ) from error
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)


def _input_test(inputs: Iterable[AnyPath]) -> Callable[[Path], bool]:
    """Tells whether a path is an input or lies directly in an input folder, under whatever name."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    known = {identity(path) for path in map(Path, inputs) if path.exists()}
    return lambda path: path.exists() and not known.isdisjoint((identity(path), identity(path.parent)))


def _refuse_input(path: Path, is_input: Callable[[Path], bool]) -> None:
    if is_input(path):
        raise InputError(f"The output would replace the input {path}. Choose another place for the output.")


def confirm_written(path: AnyPath) -> None:
    """Raise OSError if a file cannot grow. ITK's writers may stop short on a full disk without a word."""
    with Path(path).open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(_PROBE_BYTES))
        file.flush()
        file.truncate(size)


@contextmanager
def staged_file(path: AnyPath, *, inputs: Iterable[AnyPath] = ()) -> Iterator[Path]:
    """Yield a scratch path of the same name. It moves to `path`, with any companion files, if the block succeeds."""
    target = Path(path).absolute()
    _refuse_input(target, _input_test(inputs))
    with _staging(target, target.parent) as staging:
        yield staging / target.name
        target.parent.mkdir(parents=True, exist_ok=True)
        for written in sorted(staging.iterdir(), key=lambda file: file.name == target.name):
            written.replace(target.with_name(written.name))


def write_text(path: AnyPath, text: str) -> None:
    """Write a UTF-8 file, whole or not at all."""
    with staged_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def staged_folder(path: AnyPath, *, inputs: Iterable[AnyPath] = ()) -> Iterator[Path]:
    """Yield an empty folder whose content moves to `path` if the block succeeds.

    An earlier result in `path` gives way. Any other file there stays, and a clash with one is refused.
    """
    target = Path(path).absolute()
    if os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on a folder that may not be searched)
        raise InputError(f"The output {target} is a file. Name a folder.")
    with _staging(target, target) as staging:
        new, old = staging / "new", staging / "old"
        new.mkdir()
        old.mkdir()
        yield new
        old.stat()  # Gone if `remove_leftovers` took this staging folder, and with it some of the files.
        names = sorted(file.relative_to(new).as_posix() for file in new.rglob("*") if file.is_file())
        (new / LISTING).write_text(json.dumps(names), encoding="utf-8")
        if target.exists():
            _merge(names, new, target, old, _input_test(inputs))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            new.rename(target)


def remove_leftovers(folder: Path) -> None:
    """Remove the staging folders that killed processes left in `folder`."""
    for name in glob.glob(f"{STAGING_PREFIX}*", root_dir=folder):  # noqa: PTH207 (Path's raises on a forbidden folder)
        with suppress(OSError):
            staging = folder / name
            shutil.rmtree(staging.rename(f"{staging}-removed"))


def listed_files(folder: Path) -> list[str]:
    """The files that RegSure wrote into a folder, relative to it."""
    try:
        names = json.loads((folder / LISTING).read_text(encoding="utf-8"))
        return [name for name in names if not Path(name).anchor and ".." not in Path(name).parts]
    except (OSError, ValueError, TypeError):
        return []


def _merge(names: list[str], new: Path, target: Path, old: Path, is_input: Callable[[Path], bool]) -> None:
    """Move an earlier result from `target` to `old`, and the files `names` from `new` to `target`."""
    earlier = {name for name in listed_files(target) if (target / name).is_file()}
    for name in names:
        _refuse_input(target / name, is_input)
        if name not in earlier and os.path.lexists(target / name):
            raise InputError(f"{target / name} exists, and RegSure did not write it. Move it or choose another folder.")
    leaving = sorted((name for name in earlier if not is_input(target / name)), key=lambda name: name != RECORD)
    moves = [(target / name, old / name) for name in leaving]
    if (target / LISTING).exists():
        moves.append((target / LISTING, old / LISTING))
    moves += [(new / name, target / name) for name in (LISTING, *sorted(names, key=lambda name: name == RECORD))]
    _move_all_or_none(moves)
    for folder in {(target / name).parent for name in leaving} - {target}:
        with suppress(OSError):  # It still holds something.
            folder.rmdir()


def _move_all_or_none(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.replace(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.replace(source)
        raise
