"""A child process that ends with its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any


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

    def kill(self) -> None:
        # Executors have no public way to do this before Python 3.14.
        for process in list((self._processes or {}).values()):
            process.kill()
