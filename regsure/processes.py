"""Child processes that end with their parent, and one that loads slow packages while a command works."""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")


def postpone_garbage_collection() -> None:
    """For a process of our own. Imports make a million lasting objects, and searching them takes half a second."""
    resume = threading.Timer(4, gc.enable)
    resume.daemon = True
    resume.start()
    gc.disable()
    atexit.register(gc.freeze)


def call_on_roomy_stack(function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """Call a function, with room for all the frames below it.

    CPython keeps frames in 16 kB blocks, and maps and unmaps one for every call across a block's end. At an unlucky
    depth, that adds a fifth to a command's time. A frame too large for a block gets one of twice its size.
    """
    return function(*arguments)


call_on_roomy_stack.__code__ = call_on_roomy_stack.__code__.replace(co_stacksize=2**16)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start_child(prepare: Callable[..., None], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its children.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    postpone_garbage_collection()
    call_on_roomy_stack(prepare, *arguments)


class Child(ProcessPoolExecutor):
    """One process, which starts with the first task and runs `prepare(*arguments)` before it."""

    def __init__(self, prepare: Callable[..., None], *arguments: Any) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), partial(_start_child, prepare, *arguments))

    def submit(self, function: Callable[..., Outcome], /, *arguments: Any, **options: Any) -> Future[Outcome]:
        return super().submit(call_on_roomy_stack, partial(function, *arguments, **options))

    def kill(self) -> None:
        # Executors have no public way to do this before Python 3.14.
        for process in list((self._processes or {}).values()):
            process.kill()


_helper: Child | None = None


def _load(modules: Sequence[str]) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for module in modules:
        import_module(module)


@contextmanager
def helper_process(modules: Sequence[str]) -> Iterator[None]:
    """Import `modules` on another core, for `call_in_helper` to use within the block."""
    global _helper
    with suppress(OSError):  # Where no process can be started, this one does the work.
        child = Child(_load, modules)
        child.submit(int)
        _helper = child
    try:
        yield
    finally:
        if helper := _helper:
            _helper = None
            helper.kill()
            helper.shutdown()


def _call(module: str, function: str, *arguments: Any) -> Any:
    return getattr(import_module(module), function)(*arguments)


def call_in_helper(module: str, function: str, *arguments: Any) -> Any:
    """Call a function of a slow module in the helper process if there is one, and otherwise here."""
    if helper := _helper:
        with suppress(BrokenExecutor):
            return helper.submit(_call, module, function, *arguments).result()
    return _call(module, function, *arguments)
