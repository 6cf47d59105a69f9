"""The progress callback that all long work takes."""

from collections.abc import Callable

from regsure.interrupts import stop_if_interrupted

# Called with the fraction done (0 to 1) and what is happening. It may raise Cancelled to stop the work.
Progress = Callable[[float, str], None]


def portion(progress: Progress | None, start: float = 0.0, stop: float = 1.0) -> Progress:
    """A callback for one step of the work, whose own 0 to 1 covers `start` to `stop` of the whole."""

    def report(fraction: float, message: str) -> None:
        stop_if_interrupted()
        if progress is not None:
            progress(start + (stop - start) * fraction, message)

    return report
