"""One function over many items, on local processes or a Dask scheduler."""

import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from regsure.errors import InputError
from regsure.jobs.batching.pools import ClusterPool, LocalPool, Pool
from regsure.threads import Mapper

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_IDLE_SECONDS = 0.25  # How soon a progress callback gets the chance to cancel.


class WorkerDied(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Its worker process died, also when it ran alone. {cause}")


@contextmanager
def open_pool(scheduler: str | None = None, workers: int | None = None, tasks: int | None = None) -> Iterator[Pool]:
    """Workers for a number of `tasks`. An exception in the block, Ctrl-C included, abandons what they are running."""
    pool: Pool = ClusterPool(scheduler) if scheduler else LocalPool(workers, tasks)
    try:
        yield pool
    except BaseException:
        pool.close(abandon=True)
        raise
    pool.close(abandon=False)


def run_each(
    pool: Pool,
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    *,
    memory: Callable[[Item], int] = lambda item: 0,
    idle: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Outcome | BaseException]]:
    """The index of each item with its outcome or its exception, as they finish. `idle` is called while waiting.

    A worker may die of a neighbour's task, so an item that loses its worker gets a second try at the end, alone.
    """
    waiting = deque(range(len(items)))
    to_retry: deque[int] = deque()
    running: dict[Future[Outcome], int] = {}
    finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
    need = cache(lambda index: memory(items[index]))

    def start(index: int) -> None:
        future = pool.submit(function, items[index])
        running[future] = index
        future.add_done_callback(finished.put)

    def memory_with_next() -> int:
        return sum(map(need, (*running.values(), waiting[0])))

    alone = False
    while waiting or running or to_retry:
        while waiting and (not running or pool.has_room(len(running), memory_with_next)):
            start(waiting.popleft())
        if not running:
            alone = True
            start(to_retry.popleft())
        try:
            future = finished.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            idle()
            continue
        index = running.pop(future)
        if future.cancelled():
            raise InputError("The scheduler went away or cancelled the work. Start it again, and rerun the command.")
        error = future.exception()
        if not isinstance(error, pool.lost_worker):
            yield index, error or future.result()
        elif alone:
            yield index, WorkerDied(pool.cause_of_death(future))
        else:
            to_retry.append(index)


@contextmanager
def mapper(scheduler: str | None = None, workers: int | None = None) -> Iterator[Mapper]:
    """Yield a stand-in for `map` that runs on workers. The function must be importable, and the items picklable."""
    with open_pool(scheduler, workers) as pool:

        def map_in_order(function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
            early: dict[int, Outcome] = {}
            turn = 0
            for index, outcome in run_each(pool, function, list(items)):
                if isinstance(outcome, BaseException):
                    raise outcome
                early[index] = outcome
                while turn in early:
                    yield early.pop(turn)
                    turn += 1

        yield map_in_order
