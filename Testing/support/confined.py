"""The command in a process with little disk, little memory or folders that it may not write."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from Testing.support.command import Outcome
from Testing.support.services import PROJECT

# Without these capabilities, root is bound by permissions like any other user.
_AS_A_USER = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search,-fowner", "--inh-caps", "-all"]


def confined_python(*arguments, file_bytes=None, memory_bytes=None, environment=None):
    """Run Python without root's rights. With `file_bytes`, no file grows past that size, as on a full disk."""

    def confine():
        for kind, limit in (resource.RLIMIT_FSIZE, file_bytes), (resource.RLIMIT_DATA, memory_bytes):
            if limit is not None:
                resource.setrlimit(kind, (limit, limit))

    settings = {name: str(value) for name, value in ({"PYTHONPATH": PROJECT} | (environment or {})).items()}
    ended = subprocess.run(
        [*_AS_A_USER * (os.geteuid() == 0), sys.executable, "-B", *map(str, arguments)],
        env=os.environ | settings,
        preexec_fn=confine,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return Outcome(ended.returncode, ended.stdout)


def confined_regsure(*arguments, **limits):
    return confined_python("-m", "regsure", *arguments, **limits)


@contextmanager
def read_only(folder):
    """Nothing in the folder may be written by a confined process, for the length of the block."""
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def snapshot(folder):
    """Everything under a folder, hidden files too, to compare before and after."""
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
