"""The exceptions that callers are meant to catch."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

# In the words of ITK, C++, numba, threads, the loader of libraries, zlib, HDF5, and C's own.
_NO_MEMORY = re.compile(
    "failed to allocate|bad.alloc|allocation failed|can't start new thread|failed to map segment|out of memory"
    "|cannot allocate memory|insufficient memory",
    re.IGNORECASE,
)


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class Cancelled(Exception):
    """Raise this from a progress callback to stop the work."""


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose one of: {', '.join(choices)}.")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, says that memory ran out."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return bool(_NO_MEMORY.search(str(error))) or is_out_of_memory(error.__cause__ or error.__context__)


@contextmanager
def reporting_lack_of_memory() -> Iterator[None]:
    """Say so when memory runs out, whatever a library or a reader has made of it."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error) or (isinstance(error, InputError) and "not enough memory" in str(error)):
            raise
        raise InputError(
            "There is not enough memory for these inputs. Close other programs, or crop or downsample the inputs."
        ) from error


@contextmanager
def refusing_unreadable(what: object) -> Iterator[None]:
    """Blame an OSError on the input `what`. A job would blame its output folder."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or what}: {error.strerror or error}. Check the path and its permissions."
        ) from error
