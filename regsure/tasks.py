"""Sharing frames out among the threads, with progress."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from regsure.errors import Cancelled
from regsure.progress import Progress, portion
from regsure.threads import map_threads, thread_count

Item = TypeVar("Item")
TaskResult = TypeVar("TaskResult")

_BATCH_VALUES = 2**18  # About what a core's cache holds.
_SLAB_VALUES = 2**21  # A few milliseconds' work.
_SMALL_GROUP_VALUES = 2**23  # Done before a user would notice that Cancel has to wait.
_QUIET_SECONDS = 0.1  # The longest time without a chance to cancel.
_limited = threading.local()


def batches(items: np.ndarray, values_each: int) -> list[np.ndarray]:
    """`items` cut into runs that are large enough to be worth a task, and the same for any thread count."""
    size = max(1, _BATCH_VALUES // values_each)
    return [items[start : start + size] for start in range(0, len(items), size)]


def slabs(shape: Sequence[int], multiples: Sequence[int] | np.ndarray = (1, 1)) -> list[tuple[slice, slice]]:
    """The (z, y) ranges that cut a large frame into parts of a few milliseconds' work, at `multiples` of a voxel."""
    axis = 0 if shape[0] > 1 else 1
    step = max(1, _SLAB_VALUES // math.prod(shape[axis + 1 :]) // multiples[axis]) * int(multiples[axis])
    parts = [slice(start, min(start + step, shape[axis])) for start in range(0, shape[axis], step)]
    if axis == 0:
        return [(part, slice(0, shape[1])) for part in parts]
    return [(slice(0, 1), part) for part in parts]


def spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def run_tasks(
    task: Callable[[Item], TaskResult], items: Sequence[Item], progress: Progress | None, message: str
) -> list[TaskResult]:
    """`map_threads` with progress, which is reported from the caller's thread alone."""
    caller = threading.current_thread()
    # Lists serve as counters, as threads can append to them without a lock.
    begun: list[int] = []
    ended: list[int] = []
    all_ended = threading.Event()

    def run(position: int) -> TaskResult:
        report = progress if threading.current_thread() is caller else None
        begun.append(position)
        try:
            if report:
                report(position / len(items), message)
            outcome = task(items[position])
        finally:
            ended.append(position)
            if len(ended) == len(items):
                all_ended.set()
        # While the other threads finish, the caller may still want to cancel.
        while report and len(begun) == len(items) and not all_ended.wait(_QUIET_SECONDS):
            report(1, message)
        return outcome

    with own_threads_only():
        return map_threads(run, range(len(items)))


@contextmanager
def own_threads_only() -> Iterator[None]:
    """Our threads already fill the cores, and those of the matrix library would only get in their way."""
    if getattr(_limited, "already", False):  # Setting the limit takes longer than a small task.
        yield
        return
    with _matrix_libraries().limit(limits=1):
        _limited.already = True
        try:
            yield
        finally:
            _limited.already = False


@cache
def _matrix_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def over_groups(
    task: Callable[[int, Progress | None], TaskResult], work: Sequence[int], progress: Progress | None, message: str
) -> list[TaskResult]:
    """`task(group, progress)` for groups that hold `work` values each.

    Small groups run side by side. Large ones run in turn with the threads inside them, so that they can be cancelled.
    """
    if max(work) <= _SMALL_GROUP_VALUES and len(work) >= 2 * thread_count():
        return run_tasks(lambda group: task(group, None), range(len(work)), progress, message)
    ends = np.cumsum([0, *work]) / max(sum(work), 1)
    return [task(group, portion(progress, *ends[group : group + 2].tolist())) for group in range(len(work))]


class SharedProgress:
    """A progress callback that work deep inside a task can also ask, from any thread, whether to go on."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._caller = threading.current_thread()
        self._last = (0.0, "Reading the frames")
        self._asked = time.monotonic()
        self._stopped = False

    def __call__(self, fraction: float, message: str) -> None:
        self._last = (fraction, message)
        self._asked = time.monotonic()
        try:
            self._progress(fraction, message)
        except BaseException:
            self._stopped = True
            raise

    def check(self) -> None:
        """Raises if the work was cancelled. In the caller's thread, it repeats the last report now and then."""
        if self._stopped:
            raise Cancelled
        if time.monotonic() - self._asked > _QUIET_SECONDS and threading.current_thread() is self._caller:
            self(*self._last)
