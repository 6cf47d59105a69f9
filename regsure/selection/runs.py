"""The rows of the run database."""

from dataclasses import dataclass
from datetime import datetime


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
