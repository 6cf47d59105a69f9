"""A registration as a row of the run database."""

import math
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

from regsure.pairs.result import Registration
from regsure.selection.database import History, log_run
from regsure.selection.runs import Attempt, Run
from regsure.versions import package_versions


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if math.isfinite(value)}


def log_registration(result: Registration, history: History = None) -> None:
    """Log it in the background. A failure is a warning, never an exception."""
    run = Run(
        id=uuid.uuid4().hex,
        created=datetime.now(UTC).replace(tzinfo=None),
        fixed_modality=result.modalities[0],
        moving_modality=result.modalities[1],
        dimension=sum(size > 1 for size in result.fixed_grid.size),
        model=result.model,
        effort=result.effort,
        strategy=result.strategy,
        verdict=str(result.verdict),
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
    log_run(run, history)
