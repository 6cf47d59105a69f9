"""A child process that ends with its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

_SIGKILL = 9  # Windows has no name for it.


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start_child(prepare: Callable[..., None], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its children.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    prepare(*arguments)


class ChildProcess(ProcessPoolExecutor):
    """One process, which starts with the first task and runs `prepare(*arguments)` before it."""

    def __init__(self, prepare: Callable[..., None], *arguments: Any) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), partial(_start_child, prepare, *arguments))

    def _started(self) -> list[multiprocessing.process.BaseProcess]:
        return list((self._processes or {}).values())  # Executors have no public way to their processes.

    def kill(self) -> None:
        for process in self._started():
            process.kill()

    def was_killed(self) -> bool:
        """Of a process that has died: whether by SIGKILL, as when the system runs out of memory, and not by a crash."""
        processes = self._started()
        self.shutdown()
        return any(process.exitcode == -_SIGKILL for process in processes)
