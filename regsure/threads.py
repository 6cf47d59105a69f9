"""One pool of threads for the GIL-free kernels.

Results must not depend on the thread count. So a task either writes its own rows of the output, or the caller
cuts the work into a fixed number of pieces and adds them up in order.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
# A stand-in for `map` that may run its function on threads, processes or a cluster.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_state = threading.local()
_limit: int | None = None


def thread_count() -> int:
    """The threads in use: `limit_threads`, else REGSURE_THREADS, else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, _limit or int(os.environ.get("REGSURE_THREADS") or cores or 1))


def limit_threads(count: int | None) -> None:
    """Use `count` threads in this process from now on; None restores the default."""
    global _limit
    _limit = count


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(size, thread_name_prefix="regsure")


def _free_threads(wanted: int) -> int:
    """Inside a task there is only its own thread."""
    return 1 if wanted < 2 or getattr(_state, "busy", False) else min(wanted, thread_count())


def map_threads(task: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`task` of each item, in order. The caller works too; a call from inside a task runs serially."""
    queue = list(enumerate(items))[::-1]
    count = _free_threads(len(queue))
    if count == 1:
        return [task(item) for _, item in reversed(queue)]
    outcomes: list[Any] = [None] * len(queue)

    def drain() -> None:
        _state.busy = True
        try:
            while True:
                try:
                    index, item = queue.pop()
                except IndexError:
                    return
                outcomes[index] = task(item)
        finally:
            queue.clear()  # After an error, the other threads stop too.
            _state.busy = False

    helpers = [_pool(thread_count() - 1, os.getpid()).submit(drain) for _ in range(count - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return outcomes


def split_rows(kernel: Callable[..., None], count: int, *arguments: object, grain: int = 1) -> None:
    """Run `kernel(start, stop, *arguments)` over `range(count)`, giving each thread at least `grain` rows."""
    pieces = _free_threads(count // grain)
    if pieces == 1:
        kernel(0, count, *arguments)
    else:
        map_threads(lambda i: kernel(count * i // pieces, count * (i + 1) // pieces, *arguments), range(pieces))
