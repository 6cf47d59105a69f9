"""ITK's exceptions, reworded for the person who chose the file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from regsure.errors import InputError


@contextmanager
def itk_errors(problem: str, remedy: str) -> Iterator[None]:
    """Turn a SimpleITK exception into an InputError that keeps its cause and drops its C++ location."""
    try:
        yield
    except RuntimeError as error:
        last_line = str(error).strip().splitlines()[-1]
        cause = re.sub(r"^.*(ERROR: ?(\w+ ?\(0x\w+\): ?)?|\[\w+\] \w+: )", "", last_line).strip(" .")
        raise InputError(f"{problem} ({cause[:200]}). {remedy}") from error
