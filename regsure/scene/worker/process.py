"""Slicer's side of one worker process: starting it, exchanging lines with it and killing it."""

import json
import logging
import os
import signal
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

import qt
from slicer.i18n import tr as _

import regsure
from regsure.errors import InputError
from regsure.scene import scratch
from regsure.scene.task import Step, Steps

# PythonSlicer is a launcher. It puts Slicer's packages ahead of PYTHONPATH, takes some arguments for itself, and sets
# ITK_AUTOLOAD_PATH to image readers that need the application. So the path, the arguments and that are set from within.
_BOOTSTRAP = (
    "import json, os, runpy, sys; sys.path[:0], module, sys.argv[1:] = json.loads(os.environ.pop('REGSURE_LAUNCH')); "
    "os.environ.pop('ITK_AUTOLOAD_PATH', None); runpy.run_module(module, run_name='__main__', alter_sys=True)"
)
_LOG_CHARACTERS = 8000  # Enough for a traceback.
_EXIT_MILLISECONDS = 300  # To end on request, before it is killed.
_KILL_MILLISECONDS = 500


class WorkerError(RuntimeError):
    """The worker could not be set up, crashed or met a fault. The message says what to do."""


def package_folder() -> Path:
    """The extension's own packages: REGSURE_PACKAGES, else a folder in the user's data for this kind of Python."""
    data = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    home = Path(os.environ.get("REGSURE_PACKAGES") or Path(data) / "regsure" / "packages")
    return home.absolute() / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def launch_plan(module: str, arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command and the added environment that run a module with the extension's packages first on the path."""
    paths = [str(package_folder()), str(Path(regsure.__file__).resolve().parents[1])]
    environment = {
        "REGSURE_LAUNCH": json.dumps([paths, module, arguments]),
        "MPLBACKEND": "agg",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONUNBUFFERED": "1",
    }
    return [sys.executable, "-P", "-c", _BOOTSTRAP], environment


class WorkerProcess:
    def __init__(self) -> None:
        self.pid: int | None = None
        self.log = ""  # The end of what it printed during the current call.
        self._unread = b""
        self._process = qt.QProcess()
        command, added = launch_plan("regsure.scene.worker.serve", [])
        environment = qt.QProcessEnvironment.systemEnvironment()
        for name, value in added.items():
            environment.insert(name, value)
        self._process.setProcessEnvironment(environment)
        self._process.start(command[0], command[1:])

    @property
    def alive(self) -> bool:
        return bool(self._process.state() != qt.QProcess.NotRunning)

    def call(self, module: str, function: str, message: str, **arguments: Any) -> Steps[Any]:
        """Steps that end with what the function returns. Leaving them early kills the process."""
        folders = [str(folder) for folder in scratch.in_use]
        request = {"module": module, "function": function, "arguments": arguments, "scratch": folders}
        self.log = ""
        self._process.write(qt.QByteArray(json.dumps(request).encode() + b"\n"))
        step = Step(0.0, message, idle=True)
        reply = None
        try:
            while reply is None:
                yield step
                alive = self.alive
                for line in self._read():
                    if "pid" in line:
                        self.pid = line["pid"]
                    elif "progress" in line:
                        step = Step(line["progress"], line["message"], idle=True)
                        if "warning" in line:
                            logging.warning(line["message"])
                    else:
                        reply = line
                if reply is None and not alive:
                    raise self._failure(_("The worker process stopped, perhaps for lack of memory. Try again."))
        finally:
            if reply is None:
                self.kill()
        if "refused" in reply:
            raise InputError(reply["refused"])
        if "failed" in reply:
            raise self._failure(_("RegSure met a fault. Please report it. {error}").format(error=reply["failed"]))
        return reply["result"]

    def kill(self) -> None:
        if self.alive and self.pid is not None:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)  # QProcess would kill only the launcher.
        self._process.closeWriteChannel()
        if self.alive and not self._process.waitForFinished(_EXIT_MILLISECONDS):
            self._process.kill()
            self._process.waitForFinished(_KILL_MILLISECONDS)

    def _read(self) -> list[dict[str, Any]]:
        self.log = (self.log + self._process.readAllStandardError().data().decode(errors="replace"))[-_LOG_CHARACTERS:]
        *lines, self._unread = (self._unread + self._process.readAllStandardOutput().data()).split(b"\n")
        return [json.loads(line) for line in lines if line.startswith(b"{")]  # The launcher may print too.

    def _failure(self, message: str) -> WorkerError:
        logging.error("RegSure's worker: %s\n%s", message, self.log)
        return WorkerError(message)
