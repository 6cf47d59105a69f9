"""Ranked transforms, as `rank` and `register` return them. Needs only what Slicer bundles."""

from dataclasses import dataclass, field

import SimpleITK as sitk


@dataclass
class Candidate:
    """One transform that was tried, from fixed points to moving points."""

    name: str
    transform: sitk.Transform
    scores: dict[str, float] = field(default_factory=dict)  # By metric, from 0 to 1; 1 is best.
    rank: int = 0  # 1 is best.
    seconds: float = 0.0
    overlap: float = 0.0  # The part of the smaller image that the other covers.
    components: tuple[float, float] = (0.0, 0.0)  # On the first two principal components of the ranks.
    note: str = ""  # Why it was dropped early or ranked last, if it was.


@dataclass
class Ranking:
    """Candidates in the order given, each with its scores and rank."""

    candidates: list[Candidate]
    metrics_used: list[str]  # The metrics that decided the ranks; the others mislead on this pair.

    @property
    def order(self) -> list[int]:
        """Indices of the candidates, best first."""
        return sorted(range(len(self.candidates)), key=lambda index: self.candidates[index].rank)
