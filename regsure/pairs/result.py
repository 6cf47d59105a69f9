"""What `register` returns. Needs only what Slicer bundles."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from regsure.imaging.files import ImageSource
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.resampling import Grid
from regsure.pairs.checking.measurements import Measurements
from regsure.pairs.error_map import ErrorMap, checked_points, nothing_known
from regsure.selection.candidates import Candidate
from regsure.transforms.chains.inversion import inverted
from regsure.transforms.chains.warping import warp
from regsure.transforms.transform import Transform
from regsure.verdict import Reason, Verdict


@dataclass(frozen=True)
class Solution:
    """What one strategy found, between a pair's prepared images."""

    name: str
    transform: Transform
    seconds: float
    note: str = ""


@dataclass
class Deformation:
    """How a deformable result behaves inside the fixed image."""

    jacobian_range: tuple[float, float]
    inverse_consistency_mm: float


@dataclass(frozen=True)
class Origin:
    """The file or DICOM series that an image came from, whose header an export needs."""

    path: str | None
    read_at: float  # Seconds since 1970.
    series: str | None = None
    spacing: Sequence[float] | None = None  # The user's, in place of the file's.
    checksum: int | None = None

    @classmethod
    def of(cls, source: ImageSource) -> "Origin | None":
        if not isinstance(source, sitk.Image):
            return cls(str(Path(source).absolute()), time.time())
        if (dicom := dicom_source(source)) is None:
            return None
        return cls(os.path.commonpath([file.absolute() for file in dicom.files]), time.time(), dicom.series_uid)


@dataclass
class Registration:
    """A registered pair. `transform` maps fixed points to moving points, in LPS millimetres."""

    transform: sitk.Transform
    verdict: Verdict
    error_mm: float | None  # Estimated upper bound on the mean error.
    reasons: list[Reason]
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
    moving_grid: Grid | None = None  # Releases up to 0.2.0 did not store it.
    local_error: ErrorMap | None = None  # Nor this. A candidate that the user chose has none either.
    worst_point: tuple[float, ...] | None = None  # In the fixed image: where to look first.
    origins: tuple[Origin | None, ...] = (None, None)  # Of the fixed and the moving image.
    # Of each modality: "given", "header" or "guessed". Releases up to 0.2.0 did not store them.
    modality_sources: tuple[str, str] | None = None
    target_centre: tuple[float, ...] | None = None  # In the fixed image, if the verdict is about a target.

    @cached_property
    def inverse(self) -> sitk.Transform:
        """From moving points to fixed points. That of a deformation is computed at its first use."""
        return inverted(self.transform)

    def error_at(self, points: ArrayLike) -> np.ndarray:
        """Estimated upper bounds in mm on the error at fixed points (n, d); infinite where nothing is known."""
        return (self.local_error or nothing_known(self.fixed_grid)).at(
            checked_points(points, len(self.fixed_grid.size))
        )

    def error_map(self) -> sitk.Image:
        """`error_at` for every voxel of the fixed image."""
        return (self.local_error or nothing_known(self.fixed_grid)).on(self.fixed_grid)

    def resample(self, image: ImageSource, *, labels: bool | None = None, fill: float | None = None) -> sitk.Image:
        """An image of the moving space on the fixed image's grid. A label map gains no new values.

        `fill` is the value beyond the image: by default air for CT, and else 0.
        """
        return warp(image, self.fixed_grid, self.transform, labels=labels, fill=fill)


@dataclass(kw_only=True)
class CheckedTransform(Registration):
    """What `check` returns. `transform` is the one that was given, and there are no candidates."""

    measurements: Measurements
