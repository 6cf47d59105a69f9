"""Resampling of SimpleITK images through a transform. Needs only what Slicer bundles."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_image
from regsure.imaging.formats.dicom.source import MODALITY_TAG

AIR_HU = -1000.0
_HU_RANGES = (-1450, -1100), (-1100, -750), (-600, -250)  # Below air; air and lung; between those and tissue.
_LEAST_AIR, _TISSUE_ABOVE_HU = 0.001, -200  # A CT has this part of its voxels in air or lung, and some in tissue.
_AIR_OVER_BETWEEN, _BELOW_OVER_AIR = 0.5, 0.2  # No bell curve around zero meets both ratios of those ranges' counts.
_SAMPLED_ROWS = 2000
_FEWEST_GREYS = 16  # No scan or photograph has so few values.
_NEARLY_WHOLE = 1e-6  # Of a value: the rounding of single precision.
_THINNING = 37  # Such a sample shows the many values of a scan at once.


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
    """Whether the image holds whole numbers, in flat regions that meet without a ramp, or only a few values."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        return False
    rows = _some_rows(image)
    if rows.dtype.kind == "f":  # SPM fills with NaN, and scales its masks so that 1 is read as 1.00000006.
        rows = np.nan_to_num(rows)
        if not np.all(np.abs(rows - np.round(rows)) <= _NEARLY_WHOLE * np.abs(rows)):
            return False
    if len(np.unique(rows[:, ::_THINNING])) <= _FEWEST_GREYS and len(np.unique(rows)) <= _FEWEST_GREYS:
        return True  # Vessels, outlines or seeds, which are too thin to be flat.
    steps = rows[:, 1:] != rows[:, :-1]
    # Noise or blur follows nearly every step with another.
    return bool(np.sum(steps[:, 1:] & steps[:, :-1]) <= 0.5 * steps.sum())


def air_or_zero(values: np.ndarray, modality: str) -> float:
    """What lies beyond an image with these values. `modality` is DICOM's, and empty if the file states none.

    Without it, CT is known by its tissue and by air that gathers at the floor of the Hounsfield scale. Noise of either
    sign thins out towards that range, and goes on beyond it.
    """
    if values.dtype.kind in "ub" or values.itemsize == 1 or modality not in ("", "CT"):
        return 0.0
    below, air, between = (values[(low <= values) & (values < high)] for low, high in _HU_RANGES)
    padding = np.unique(below, return_counts=True)[1].max(initial=0)  # One value, outside the scanner's field.
    gathers = air.size > _AIR_OVER_BETWEEN * between.size and below.size - padding < _BELOW_OVER_AIR * air.size
    looks_like_ct = gathers and air.size > _LEAST_AIR * values.size and np.any(values > _TISSUE_ABOVE_HU)
    return AIR_HU if modality or looks_like_ct else 0.0


def background_value(image: sitk.Image) -> float:
    """What lies beyond the image: air for CT, otherwise zero."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        return 0.0
    modality = image.GetMetaData(MODALITY_TAG).strip() if image.HasMetaDataKey(MODALITY_TAG) else ""
    return air_or_zero(_some_rows(image), modality)


def fill_value(image: sitk.Image, fill: float | None) -> float:
    """The user's value for beyond the image, or else its `background_value`."""
    kind = sitk.GetArrayViewFromImage(image).dtype
    if fill is not None and kind.kind in "ui" and not np.iinfo(kind).min <= fill <= np.iinfo(kind).max:
        raise InputError(f"An image of type {kind} cannot hold the fill value {fill:g}. Choose another.")
    return background_value(image) if fill is None else float(fill)


def resample(
    source: ImageSource, grid: Grid, transform: sitk.Transform, *, labels: bool | None = None, fill: float | None = None
) -> sitk.Image:
    """The image on `grid`, where `transform` maps the grid's points into the image. The pixel type is kept.

    Label maps take the nearest voxel, so they gain no new values; `labels=None` recognises them by their content.
    `fill` is the value beyond the image, by default its `background_value`.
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
    resampler.SetDefaultPixelValue(fill_value(image, fill))
    return resampler.Execute(image)
