"""Sharing frames out among the threads, with progress."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from regsure.errors import Cancelled
from regsure.progress import Progress, portion
from regsure.threads import map_threads, thread_count

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_BATCH_VALUES = 2**18  # About what a core's cache holds.
_SMALL_GROUP_VALUES = 2**23
_QUIET_SECONDS = 0.1


def batches(items: np.ndarray, values_each: int) -> list[np.ndarray]:
    """`items` cut into runs that are large enough to be worth a task, and the same for any thread count."""
    size = max(1, _BATCH_VALUES // values_each)
    return [items[start : start + size] for start in range(0, len(items), size)]


def spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def run_tasks(
    task: Callable[[Item], Outcome], items: Sequence[Item], progress: Progress | None, message: str
) -> list[Outcome]:
    """`map_threads` with progress, which is reported from the caller's thread alone."""
    caller = threading.current_thread()

    def run(position: int) -> Outcome:
        if progress is not None and threading.current_thread() is caller:
            progress(position / len(items), message)
        return task(items[position])

    # Our threads already fill the cores, and those of the matrix library would only get in their way.
    with _matrix_libraries().limit(limits=1):
        return map_threads(run, range(len(items)))


@cache
def _matrix_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def over_groups(
    task: Callable[[int, Progress | None], Outcome], work: Sequence[int], progress: Progress | None, message: str
) -> list[Outcome]:
    """`task(group, progress)` for groups that hold `work` values each.

    Small groups run side by side. Large ones run in turn with the threads inside them, so that they can be cancelled.
    """
    if max(work) <= _SMALL_GROUP_VALUES and len(work) >= 2 * thread_count():
        return run_tasks(lambda group: task(group, None), range(len(work)), progress, message)
    ends = np.cumsum([0, *work]) / max(sum(work), 1)
    return [task(group, portion(progress, *ends[group : group + 2].tolist())) for group in range(len(work))]


class Pulse:
    """A progress callback that work deep inside a task can also ask, from any thread, whether to go on."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._caller = progress, threading.current_thread()
        self._last, self._asked = (0.0, ""), time.monotonic()
        self._stopped = False

    def __call__(self, fraction: float, message: str) -> None:
        self._last, self._asked = (fraction, message), time.monotonic()
        try:
            self._progress(fraction, message)
        except BaseException:
            self._stopped = True
            raise

    def check(self) -> None:
        if self._stopped:
            raise Cancelled
        if time.monotonic() - self._asked > _QUIET_SECONDS and threading.current_thread() is self._caller:
            self(*self._last)
