"""The command line, run in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from regsure.cli.main import main


class Outcome(NamedTuple):
    exit_code: int
    output: str  # Standard output and standard error together.


def regsure(*arguments):
    text = io.StringIO()
    with redirect_stdout(text), redirect_stderr(text):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, text.getvalue())
