"""Resampling of SimpleITK images through a transform. Needs only what Slicer bundles."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_image

AIR_HU = -1000.0
# A CT has at least this part of its voxels in air or lung, and some in tissue.
_LEAST_AIR, _AIR_BELOW_HU, _TISSUE_ABOVE_HU = 0.001, -500, -200
_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Grid:
    """Where an image's voxels are, without their values."""

    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]

    @classmethod
    def of(cls, image: sitk.Image) -> "Grid":
        return cls(image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection())


def _some_rows(image: sitk.Image) -> np.ndarray:
    """A few thousand whole rows, spread over the image."""
    rows = sitk.GetArrayViewFromImage(image).reshape(-1, image.GetWidth())
    return rows[np.unique(np.linspace(0, len(rows) - 1, _SAMPLED_ROWS).astype(int))]


def looks_like_labels(image: sitk.Image) -> bool:
    """Whether the image holds whole numbers, in flat regions that meet without a ramp between them."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        return False
    rows = _some_rows(image)
    if not np.array_equal(rows, np.round(rows)):
        return False
    steps = rows[:, 1:] != rows[:, :-1]
    # Noise or blur follows nearly every step with another.
    return bool(np.sum(steps[:, 1:] & steps[:, :-1]) <= 0.5 * steps.sum())


def background_value(image: sitk.Image) -> float:
    """What lies beyond the image: air for CT, otherwise zero."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        return 0.0
    rows = _some_rows(image)
    is_ct = np.mean(rows < _AIR_BELOW_HU) > _LEAST_AIR and np.any(rows > _TISSUE_ABOVE_HU)
    return AIR_HU if is_ct else 0.0


def resample(source: ImageSource, grid: Grid, transform: sitk.Transform, *, labels: bool | None = None) -> sitk.Image:
    """The image on `grid`, where `transform` maps the grid's points into the image. The pixel type is kept.

    Label maps take the nearest voxel, so they gain no new values; `labels=None` recognises them by their content.
    """
    image = read_image(source)
    if image.GetDimension() != len(grid.size):
        raise InputError(
            f"The image is {image.GetDimension()}D, but the registration is {len(grid.size)}D. "
            "Give an image of the moving image's space."
        )
    if labels is None:
        labels = looks_like_labels(image)
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize(grid.size)
    resampler.SetOutputOrigin(grid.origin)
    resampler.SetOutputSpacing(grid.spacing)
    resampler.SetOutputDirection(grid.direction)
    resampler.SetTransform(transform)
    resampler.SetInterpolator(sitk.sitkNearestNeighbor if labels else sitk.sitkLinear)
    resampler.SetDefaultPixelValue(background_value(image))
    return resampler.Execute(image)
