"""The run database: what each registration tried and how it went. It holds no images, paths or patient fields.

Runs are written by a background thread, which also loads SQLAlchemy, so logging costs a registration no time.
"""

import logging
import math
import os
import uuid
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import platformdirs

from regsure.errors import InputError
from regsure.pairs.result import Registration
from regsure.versions import package_versions

# A file or a URL; False or "off"; or None for REGSURE_HISTORY, and else the user's data folder.
History = str | os.PathLike[str] | bool | None


@dataclass(frozen=True)
class Attempt:
    """One candidate of a logged run."""

    strategy: str
    rank: int
    seconds: float
    overlap: float
    scores: dict[str, float]
    note: str


@dataclass(frozen=True)
class Run:
    id: str
    created: datetime  # UTC
    fixed_modality: str
    moving_modality: str
    dimension: int
    model: str
    effort: str
    strategy: str  # The one that was kept.
    verdict: str
    error_mm: float | None
    tolerance_mm: float
    seconds: float
    features: dict[str, float]
    metrics_used: list[str]
    versions: dict[str, str]
    candidates: list[Attempt]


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


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if math.isfinite(value)}


def _as_run(result: Registration) -> Run:
    return Run(
        id=uuid.uuid4().hex,
        created=datetime.now(UTC).replace(tzinfo=None),
        fixed_modality=result.modalities[0],
        moving_modality=result.modalities[1],
        dimension=sum(size > 1 for size in result.fixed_grid.size),
        model=result.model,
        effort=result.effort,
        strategy=result.strategy,
        verdict=result.verdict,
        error_mm=None if result.error_mm is None else float(result.error_mm),
        tolerance_mm=float(result.tolerance_mm),
        seconds=float(result.seconds),
        features=_finite(result.features),
        metrics_used=list(result.metrics_used),
        versions=package_versions(),
        candidates=[
            Attempt(one.name, int(one.rank), float(one.seconds), float(one.overlap), _finite(one.scores), one.note)
            for one in result.candidates
        ],
    )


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


def log_run(result: Registration, history: History = None) -> None:
    """Log a registration in the background. A failure is a warning, never an exception."""
    try:
        if location := locate(history):
            writer = _writer(os.getpid())
            _waiting.append((location, _as_run(result)))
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
