"""One command at a time in an output folder. The system lifts a lock when its process ends, however it ends."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from regsure.errors import InputError
from regsure.outputs import AnyPath


def _lock_files(target: Path) -> list[Path]:
    """Ours, in the nearest folder that exists, and those of commands that began before that folder did."""
    # os.path does not raise on a folder that may not be searched.
    files = [
        folder / f".regsure-lock-{zlib.crc32(os.fsencode(target.relative_to(folder))):08x}"
        for folder in (target, *target.parents)
        if os.path.isdir(folder)  # noqa: PTH112
    ]
    return [*files[:1], *filter(os.path.exists, files[1:])]


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


@contextmanager
def claimed(output: AnyPath) -> Iterator[None]:
    """Refuse a folder that another command is filling, and keep others out of it during the block."""
    import locket

    with ExitStack() as held:
        for file in _lock_files(Path(os.path.realpath(output))):
            lock = locket.lock_file(str(file), timeout=0)
            try:
                lock.acquire()
            except locket.LockError as error:
                raise InputError(
                    f"Another RegSure command is writing into {output}. Wait until it ends, or choose another folder."
                ) from error
            except OSError:  # A file system without locks, or a folder of which the job will say what is wrong.
                _remove(file)
                continue
            held.callback(_remove, file)
            held.callback(lock.release)
        yield
