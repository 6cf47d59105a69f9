"""Ctrl-C that is never lost. Python drops an exception that is raised inside a callback from C or a finaliser."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_received: list[int] = []


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM after the block, and not inside it."""
    if threading.current_thread() is not threading.main_thread():  # Only that one handles signals.
        yield
        return
    held: list[int] = []
    handled = [number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))]
    handlers = {number: signal.signal(number, lambda arrived, _: held.append(arrived)) for number in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _stop(number: int, frame: object) -> None:
    _received.append(number)
    raise KeyboardInterrupt


def remember_interrupts() -> None:
    """For a program: SIGTERM, with which SLURM ends a job, acts as Ctrl-C, and `stop_if_interrupted` knows of both."""
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _stop)
    show = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if lost.exc_type is KeyboardInterrupt else show(lost)


def stop_if_interrupted() -> None:
    """Raise KeyboardInterrupt again, in case a library dropped it or turned it into another error."""
    if _received:
        raise KeyboardInterrupt
