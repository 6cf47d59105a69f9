"""Folders: temporary ones that only the user can read and that are always removed, and names for new ones."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError

_PREFIX = "regsure-scratch-"
_ABANDONED_SECONDS = 2 * 24 * 3600

# The worker is told of these, and removes them if Slicer dies.
in_use: set[Path] = set()


def _remove_abandoned(home: Path) -> None:
    """What a power cut left behind."""
    for folder in home.glob(_PREFIX + "*"):
        with suppress(OSError):
            if folder not in in_use and time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


def _unusable(home: Path, cause: str) -> InputError:
    message = _(
        "Cannot use the temporary folder {home}: {cause}. "
        "Make room there, or choose another under Edit, Application Settings, Modules."
    )
    return InputError(message.format(home=home, cause=cause))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    home = Path(slicer.app.temporaryPath)
    _remove_abandoned(home)
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
        in_use.add(folder)
        yield folder
    except OSError as error:
        raise _unusable(home, error.strerror or str(error)) from error
    except InputError as error:
        if str(error).startswith(f"Cannot write {folder}"):  # The worker takes it for a folder that the user chose.
            raise _unusable(home, _("the results could not be written to it")) from error
        raise
    finally:
        if folder is not None:
            in_use.discard(folder)
            shutil.rmtree(folder, ignore_errors=True)


def unused_folder(home: Path, name: str) -> Path:
    """A path in `home` that does not exist yet: the name, with a number if need be."""
    names = (name if number == 1 else f"{name} {number}" for number in itertools.count(1))
    return next(folder for folder in map(home.joinpath, names) if not folder.exists())
