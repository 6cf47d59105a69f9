"""The one warm worker that the three modules share, and the first-use installation of its packages."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import slicer
from slicer.i18n import tr as _

from regsure.jobs.job import Job
from regsure.outputs import STAGING_PREFIX
from regsure.scene.task import Step, Steps, cancel_all
from regsure.scene.worker import serve
from regsure.scene.worker.process import WorkerError, WorkerProcess, package_folder

_PACKAGES = "regsure.scene.worker.packages"
Result = TypeVar("Result")


def cleaning_up_after(steps: Steps[Result], output: Path) -> Steps[Result]:
    """A killed worker cannot remove what it had half written for the folder `output`, so this does."""
    home = next(folder for folder in (output, *output.parents) if folder.exists())
    earlier = set(home.glob(STAGING_PREFIX + "*"))
    try:
        return (yield from steps)
    except (GeneratorExit, WorkerError):
        for staging in set(home.glob(STAGING_PREFIX + "*")) - earlier:
            shutil.rmtree(staging, ignore_errors=True)
        raise


class Worker:
    """Runs one call at a time. A process that was killed or crashed is replaced on the next call."""

    def __init__(self) -> None:
        self.may_install = False  # Consent given in advance, for scripts that have no window to ask in.
        self.process: WorkerProcess | None = None
        self._ready = self._busy = False
        slicer.app.connect("aboutToQuit()", self._on_quit)

    def run_job(self, job: Job, output: Path) -> Steps[None]:
        """Run a job into the folder `output`, as the command line does."""
        return cleaning_up_after(self.call(serve.run_job, request=job.request(), output=str(output)), output)

    def call(self, function: Callable[..., Any], **arguments: Any) -> Steps[Any]:
        """Run `function(**arguments, progress=...)` in the worker. Arguments and result are JSON values."""
        return self._call(function.__module__, function.__name__, **arguments)

    def prepare(self) -> Steps[None]:
        """Start the process, and install its packages if they are missing."""
        yield from self._call(_PACKAGES, "lacking")

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
        self.process = None

    def _on_quit(self) -> None:
        cancel_all()
        self.stop()

    def _call(self, module: str, function: str, **arguments: Any) -> Steps[Any]:
        while self._busy:
            yield Step(0.0, _("Waiting for other RegSure work to finish"), idle=True)
        self._busy = True
        try:
            if self.process is None or not self.process.alive or not self._ready:
                yield from self._start()
            assert self.process is not None
            return (yield from self.process.call(module, function, _("Starting"), **arguments))
        finally:
            self._busy = False

    def _restart(self) -> WorkerProcess:
        self.stop()
        self._ready = False
        self.process = WorkerProcess()
        return self.process

    def _start(self) -> Steps[None]:
        lacking = yield from self._restart().call(_PACKAGES, "lacking", _("Starting the worker"))
        if lacking:
            self._ask_consent(lacking)
            yield from self._install()
            lacking = yield from self._restart().call(_PACKAGES, "lacking", _("Starting the worker"))
            if lacking:
                raise _install_failure(_("{names} cannot be loaded.").format(names=", ".join(lacking)))
        self._ready = True

    def _ask_consent(self, lacking: list[str]) -> None:
        question = _(
            "RegSure needs these Python packages: {names}.\n\n"
            "Install them from PyPI into {folder}? They take about 700 MB. Slicer's own packages stay as they are."
        ).format(names=", ".join(lacking), folder=package_folder())
        if self.may_install:
            return
        if slicer.util.mainWindow() is None:
            raise WorkerError(
                _(
                    "RegSure's Python packages are not installed yet. Run RegSureHeadless.py once with "
                    "--install-packages, or run a module once in Slicer's window."
                )
            )
        if not slicer.util.confirmOkCancelDisplay(question, "RegSure"):
            raise WorkerError(_("RegSure cannot run without its Python packages. Try again to install them."))

    def _install(self) -> Steps[None]:
        folder = package_folder()
        staging = folder.with_name(f"{folder.name}.partial-{os.getpid()}")
        process = self._restart()
        try:
            message = _("Installing Python packages. This happens once, and takes a few minutes")
            if not (yield from process.call(_PACKAGES, "install", message, target=str(staging))):
                raise _install_failure("\n".join(process.log.strip().splitlines()[-2:]))
            self.stop()
            shutil.rmtree(folder, ignore_errors=True)
            staging.rename(folder)
        except OSError as error:
            raise _install_failure(str(error)) from error
        finally:
            self.stop()
            shutil.rmtree(staging, ignore_errors=True)


def _install_failure(cause: str) -> WorkerError:
    message = _(
        "RegSure's Python packages could not be installed. Check the internet connection (behind a proxy, set "
        "HTTPS_PROXY) and that {folder} is writable and has 1 GB free, close other Slicer windows, and try again."
        "\n{cause}"
    )
    return WorkerError(message.format(folder=package_folder().parent, cause=cause))


worker = Worker()
