"""The worker's side: JSON lines in, JSON lines out. Starts with the standard library alone."""

import json
import logging
import os
import queue
import shutil
import sys
import threading
import time
import traceback
from importlib import import_module
from typing import Any, TextIO

from regsure.errors import InputError, reporting_lack_of_memory
from regsure.progress import Progress

_PROGRESS_SECONDS = 0.05


def run_job(request: dict[str, Any], output: str, progress: Progress) -> None:
    from regsure.jobs import job

    job.run_job(job.job_from_request(request), output, progress)


def _take_pipes() -> tuple[TextIO, TextIO]:
    """Keep the pipes for the protocol: whatever a library prints goes to the error stream."""
    requests, replies = os.fdopen(os.dup(0), encoding="ascii"), os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(pipe: TextIO, requests: "queue.Queue[dict[str, Any]]") -> None:
    """Pass requests on. The pipe closes when Slicer ends, however it ends, and the worker goes with it."""
    scratch = []
    for line in pipe:
        request = json.loads(line)
        scratch = request["scratch"]
        requests.put(request)
    for folder in scratch:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


class _Replies(logging.Handler):
    """Writes the replies. As a log handler, it shows a warning such as "compiling the kernels" as progress."""

    def __init__(self, pipe: TextIO) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe
        self._fraction = self._sent = 0.0
        self._message = ""
        self._writing = threading.Lock()

    def send(self, **reply: Any) -> None:
        with self._writing:
            print(json.dumps(reply), file=self._pipe, flush=True)

    def progress(self, fraction: float, message: str) -> None:
        if message != self._message or time.monotonic() - self._sent > _PROGRESS_SECONDS:
            self._fraction, self._message, self._sent = float(fraction), message, time.monotonic()
            self.send(progress=self._fraction, message=message)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(progress=self._fraction, message=record.getMessage(), warning=True)


def main() -> None:
    pipe, out = _take_pipes()
    replies = _Replies(out)
    logging.getLogger("regsure").addHandler(replies)
    replies.send(pid=os.getpid())
    requests: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    while True:
        request = requests.get()
        try:
            with reporting_lack_of_memory():
                function = getattr(import_module(request["module"]), request["function"])
                reply = {"result": function(**request["arguments"], progress=replies.progress)}
        except InputError as error:
            reply = {"refused": str(error)}
        except Exception as error:
            traceback.print_exc()
            reply = {"failed": f"{type(error).__name__}: {error}"}
        sys.stdout.flush()
        replies.send(**reply)


if __name__ == "__main__":
    main()
