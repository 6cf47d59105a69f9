"""Long work as a generator of short steps, so that Slicer's event loop keeps running and Cancel is immediate.

Python threads starve inside Slicer. Closing the generator cancels the work and runs its `finally` blocks. Work adds
its nodes to the scene after its last `yield`, so a cancelled or failed run leaves the scene as it was.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple, TypeVar

import qt
import slicer
from slicer.i18n import tr as _

from regsure.errors import Cancelled, InputError
from regsure.progress import Progress

Node = Any  # A vtkMRMLNode.
Result = TypeVar("Result")

_TURN_SECONDS = 0.03  # Of work, before the event loop gets to draw again.
_IDLE_MILLISECONDS = 10  # Between looks at the worker, from the timer.
_BLOCKING_IDLE_SECONDS = 0.005  # The same for a script that waits.


class Step(NamedTuple):
    fraction: float
    message: str
    idle: bool = False  # Waiting for another process.


Steps = Generator[Step, None, Result]


def part(steps: Steps[Result], start: float, stop: float, *, needs: Iterable[Node | None] = ()) -> Steps[Result]:
    """`steps`, with its progress covering `start` to `stop`. It stops if a node that it `needs` is deleted."""
    needed = [node for node in needs if node is not None]
    with closing(steps):
        while True:
            for node in needed:
                if node.GetScene() is None:
                    message = _("{name} was deleted, so the work was stopped. Choose the inputs again.")
                    raise InputError(message.format(name=node.GetName()))
            try:
                step = next(steps)
            except StopIteration as end:
                result: Result = end.value
                return result
            yield Step(start + (stop - start) * step.fraction, step.message, step.idle)


def counting(count: int, message: str) -> Iterator[Step]:
    """A step for each of so many items."""
    return (Step(index / count, message) for index in range(count))


class Task:
    """Runs steps from a timer. At the end it has a `result` or an `error`, and calls `finished` with itself."""

    def __init__(
        self, steps: Steps[Any], progress: Progress | None = None, finished: Callable[["Task"], None] | None = None
    ) -> None:
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self._steps, self._progress, self._finished = steps, progress, finished
        self._idle = self._inside = self._on_timer = False
        self._message: str | None = None
        self._stop: Cancelled | None = None
        self._closing = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, self._on_scene_close)
        _running.append(self)

    def start(self) -> "Task":
        self._on_timer = True
        _timer().start(0)
        return self

    def wait(self) -> Any:
        """Run to the end, with the application still drawing, and return the result or raise the error."""
        try:
            while not self.done:
                self._advance()
                slicer.app.processEvents()
                if self._idle and not self.done:
                    time.sleep(_BLOCKING_IDLE_SECONDS)
        finally:
            self.cancel()
        if self.error is not None:
            raise self.error
        return self.result

    def cancel(self) -> None:
        self._interrupt(_("Cancelled. Nothing was changed."))

    def _on_scene_close(self, scene: Any, event: str) -> None:
        self._interrupt(_("The scene was closed, so the work was stopped."))

    def _interrupt(self, message: str) -> None:
        if not self.done:
            self._stop = Cancelled(message)
            self._advance()

    def _advance(self) -> None:
        if self.done or self._inside:  # A step may open a dialog, whose event loop leads back here.
            return
        self._inside = True
        try:
            self._take_turn()
            return
        except StopIteration as end:
            self.result = end.value
        except BaseException as error:
            self.error = error
            self._steps.close()
        finally:
            self._inside = False
        self.done = True
        _running.remove(self)
        slicer.mrmlScene.RemoveObserver(self._closing)
        if self._finished is not None:
            self._finished(self)

    def _take_turn(self) -> None:
        deadline = time.perf_counter() + _TURN_SECONDS
        while self._stop is None:
            fraction, message, self._idle = next(self._steps)
            turn_is_over = self._idle or time.perf_counter() > deadline
            if self._progress is not None and (turn_is_over or message != self._message):
                self._message = message
                self._progress(fraction, message)
            if self._stop is None and turn_is_over:
                return
        raise self._stop


_running: list[Task] = []


@cache
def _timer() -> Any:
    """One timer for all tasks. Slicer's QTimer.singleShot never frees its callable, and so no task or result."""
    timer = qt.QTimer()
    timer.setSingleShot(True)
    timer.connect("timeout()", _take_turns)
    return timer


def _take_turns() -> None:
    try:
        for task in [task for task in _running if task._on_timer]:
            task._advance()
    finally:
        idle = [task._idle or task._inside for task in _running if task._on_timer]
        if idle:
            _timer().start(_IDLE_MILLISECONDS if all(idle) else 0)


def cancel_all() -> None:
    for task in list(_running):
        task.cancel()


def run(steps: Steps[Result], progress: Progress | None = None) -> Result:
    """Run steps to their end and return their result. This is how a script calls a logic."""
    result: Result = Task(steps, progress).wait()
    return result
