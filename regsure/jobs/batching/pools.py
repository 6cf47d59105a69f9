"""Where tasks run: local processes, or the workers of a Dask scheduler."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import psutil

from regsure.errors import InputError
from regsure.jobs.batching.child import ChildProcess
from regsure.threads import limit_threads, thread_count

PROCESS_BYTES = 500 * 2**20  # A worker with its packages and kernels loaded.
_USABLE_MEMORY = 0.85  # The rest is for the system, and for errors in the tasks' estimates.
_MOST_SUBMITTED = 4096  # Keeps a large cluster busy, and spares its scheduler a whole cohort at once.


class Pool(Protocol):
    lost_worker: type[BaseException]

    def has_room(self, running: int, memory: Callable[[], int]) -> bool:
        """Whether one more task may start, if it and those running need `memory()` bytes."""

    def submit(self, function: Callable[[Any], Any], item: Any) -> Future[Any]: ...

    def cause_of_death(self, task: Future[Any]) -> str:
        """Of the worker that was lost with this task."""

    def close(self, *, abandon: bool) -> None: ...


@cache
def _use_threads(count: int) -> None:
    """Keep every library of this process to its share of the cores."""
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS":
        os.environ[name] = str(count)
    import SimpleITK as sitk
    from threadpoolctl import threadpool_limits

    limit_threads(count)
    threadpool_limits(count)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(count)


def available_memory() -> int:
    """Free bytes, within the limit that a container or a SLURM job sets."""
    available = int(psutil.virtual_memory().available)
    with suppress(OSError):
        group = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):
                available = min(available, int((folder / "memory.max").read_text()))
    return available


class LocalPool:
    """Each process has an executor of its own. In a shared one, a death would fail the others' tasks too."""

    lost_worker: type[BaseException] = BrokenExecutor

    def __init__(self, workers: int | None, tasks: int | None = None) -> None:
        self._memory = int(_USABLE_MEMORY * available_memory())
        count = workers or min(thread_count(), self._memory // (2 * PROCESS_BYTES))
        count = max(1, min(count, tasks or count))
        self._threads = max(1, thread_count() // count)
        self._workers = [ChildProcess(_use_threads, self._threads) for _ in range(count)]
        self._tasks: list[Future[Any] | None] = [None] * count

    def has_room(self, running: int, memory: Callable[[], int]) -> bool:
        count = len(self._workers)
        return running < count and memory() + count * PROCESS_BYTES <= self._memory

    def submit(self, function: Callable[[Any], Any], item: Any) -> Future[Any]:
        free = next(index for index, task in enumerate(self._tasks) if not task or task.done())
        try:
            task = self._workers[free].submit(function, item)
        except BrokenExecutor:
            self._workers[free] = ChildProcess(_use_threads, self._threads)
            task = self._workers[free].submit(function, item)
        self._tasks[free] = task
        return task

    def cause_of_death(self, task: Future[Any]) -> str:
        index = self._tasks.index(task)
        dead, self._workers[index] = self._workers[index], ChildProcess(_use_threads, self._threads)
        if dead.was_killed():
            return "The system killed it, as it does when there is not enough memory. Crop or downsample the inputs."
        return "It crashed. An input may be damaged, or there may be too little memory."

    def close(self, *, abandon: bool) -> None:
        if abandon:
            for worker in self._workers:
                worker.kill()
        with ThreadPoolExecutor(len(self._workers)) as closing:
            list(closing.map(ChildProcess.shutdown, self._workers))


def _on_cluster(function: Callable[[Any], Any], item: Any) -> Any:
    # Dask gives a task one core, unless the person who started the worker says otherwise.
    _use_threads(int(os.environ.get("REGSURE_THREADS") or 1))
    return function(item)


class ClusterPool:
    """Only connects to the scheduler: this process listens on no port."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError as error:
            raise InputError("A scheduler needs Dask. Install RegSure with its extra 'cluster'.") from error
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"No Dask scheduler answers at {address}. Give the address that it printed.") from error
        if not self._client.nthreads():
            logging.getLogger("regsure").warning("The scheduler has no workers yet. Waiting for one.")
        self._executor = self._client.get_executor(pure=False)
        self.lost_worker: type[BaseException] = distributed.KilledWorker

    def has_room(self, running: int, memory: Callable[[], int]) -> bool:
        return running < _MOST_SUBMITTED

    def submit(self, function: Callable[[Any], Any], item: Any) -> Future[Any]:
        if self._client.status != "running":
            raise InputError("The connection to the scheduler was lost. Start it again, and rerun the command.")
        future: Future[Any] = self._executor.submit(_on_cluster, function, item)
        return future

    def cause_of_death(self, task: Future[Any]) -> str:
        return "Dask ends a worker when there is not enough memory. Give it more, or see its log for another cause."

    def close(self, *, abandon: bool) -> None:
        self._client.close()
