"""What `register` and `rank` return. Needs only what Slicer bundles."""

from dataclasses import dataclass, field

import SimpleITK as sitk

from regsure.imaging.files import ImageSource
from regsure.imaging.resampling import Grid, resample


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


@dataclass
class Deformation:
    """How a deformable result behaves inside the fixed image."""

    jacobian_range: tuple[float, float]
    inverse_consistency_mm: float


@dataclass
class Registration:
    """A registered pair. `transform` maps fixed points to moving points, in LPS millimetres."""

    transform: sitk.Transform
    verdict: str  # "reliable", "check" or "failed"
    error_mm: float | None  # Estimated upper bound on the mean error.
    reasons: list[str]
    candidates: list[Candidate]
    strategy: str  # The name of the candidate that gave `transform`.
    choice: list[str]  # Why these strategies ran and why that one was kept.
    metrics_used: list[str]
    model: str
    effort: str
    modalities: tuple[str, str]
    tolerance_mm: float
    seed: int
    seconds: float
    features: dict[str, float]
    fixed_grid: Grid
    deformation: Deformation | None = None

    def resample(self, image: ImageSource, *, labels: bool | None = None) -> sitk.Image:
        """An image of the moving space on the fixed image's grid. A label map gains no new values."""
        return resample(image, self.fixed_grid, self.transform, labels=labels)
