"""The run database: what each registration tried and how it went. It holds no images, paths or patient fields.

Runs are written by a background thread, which also loads SQLAlchemy, so logging costs a registration no time.
"""

import logging
import os
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import platformdirs

from regsure.errors import InputError
from regsure.selection.runs import Run

# A file or a URL; False or "off"; or None for REGSURE_HISTORY, and else the user's data folder.
History = str | os.PathLike[str] | bool | None


_waiting: deque[tuple[str, Run]] = deque()


def locate(history: History = None) -> str | None:
    """The URL or the absolute path of the database, or None if it is off."""
    if history is None or history is True:
        history = os.environ.get("REGSURE_HISTORY") or (
            platformdirs.user_data_path("regsure", appauthor=False) / "runs.sqlite"
        )
    text = str(history)
    if text.casefold() in ("off", "false", "no", "0"):
        return None
    return text if "://" in text else str(Path(text).expanduser().absolute())


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("regsure").warning("The run was not logged, which does not affect its result. %s", message)


@cache
def _writer(process: int) -> ThreadPoolExecutor:
    # Python waits for this thread before it exits. A forked child needs its own, and leaves its parent's runs alone.
    _waiting.clear()
    return ThreadPoolExecutor(1, thread_name_prefix="regsure-history")


def _write_waiting() -> None:
    by_location = defaultdict(list)
    while _waiting:
        location, run = _waiting.popleft()
        by_location[location].append(run)
    for location, runs in by_location.items():
        try:
            from regsure.selection.run_tables import insert_runs

            insert_runs(location, runs)
        except Exception as error:
            _warn_once(str(error))


def log_run(run: Run, history: History = None) -> None:
    """Log a run in the background. A failure is a warning, never an exception."""
    try:
        if location := locate(history):
            writer = _writer(os.getpid())
            _waiting.append((location, run))
            writer.submit(_write_waiting)
    except Exception as error:
        _warn_once(str(error))


def finish_logging() -> None:
    """Wait until the runs logged so far are written."""
    _writer(os.getpid()).submit(_write_waiting).result()


def read_runs(history: History = None) -> list[Run]:
    """Every logged run, oldest first. Features and scores that were not finite are left out."""
    from regsure.selection.run_tables import select_runs

    location = locate(history)
    if location is None:
        raise InputError("The run database is off. Name its file or URL, or unset REGSURE_HISTORY.")
    finish_logging()
    if "://" not in location and not os.path.isfile(location):  # noqa: PTH113 (Path's raises on a forbidden path)
        if history is None:
            return []
        raise InputError(f"There is no run database {location} that may be read. Check the path.")
    return select_runs(location)
