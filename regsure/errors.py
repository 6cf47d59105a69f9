"""The exceptions that callers are meant to catch."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class Cancelled(Exception):
    """Raise this from a progress callback to stop the work."""


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose one of: {', '.join(choices)}.")


@contextmanager
def refusing_unreadable(what: object) -> Iterator[None]:
    """Blame an OSError on the input `what`. A job would blame its output folder."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or what}: {error.strerror or error}. Check the path and its permissions."
        ) from error
