"""Guessing how an image was made."""

import numpy as np
import SimpleITK as sitk

from regsure.imaging.appearance import Appearance
from regsure.imaging.formats.dicom_headers import MODALITY_TAG
from regsure.imaging.volume import Volume

_DICOM_NAMES = {"CT": "CT", "MR": "MR", "PT": "PET", "NM": "PET", "US": "US"}
_WIDEST_SWEEP_MM = 120
_HIGHEST_SUV = 60


def _could_be_a_sweep(volume: Volume, looks: Appearance) -> bool:
    """Whether it is smaller or more mottled than a head, and has the nearly cubic voxels of a reconstructed sweep."""
    width = float(np.prod(volume.size * volume.spacing) * (1 - looks.blank)) ** (1 / 3)
    cubic = volume.dimension == 3 and volume.spacing.max() < 2 * volume.spacing.min()
    return bool(cubic and (width < _WIDEST_SWEEP_MM or looks.speckle > 0.25) and looks.high > _HIGHEST_SUV)


def detect_modality(image: sitk.Image, volume: Volume, looks: Appearance) -> str:
    """One of `options.MODALITIES`: the DICOM modality where the image carries it, and else by its appearance."""
    if image.HasMetaDataKey(MODALITY_TAG) and (name := _DICOM_NAMES.get(image.GetMetaData(MODALITY_TAG).strip())):
        return name
    if looks.low < -60 and looks.low < -0.05 * looks.high and -1100 < looks.median < 500:
        return "CT"
    if looks.texture == 0:
        return "other"  # A label map.
    finest = volume.spacing[: volume.dimension].min()
    is_picture = image.GetNumberOfComponentsPerPixel() > 1 or (volume.dimension == 2 and not 0.3 < finest != 1)
    # A dark fan in a blank surround, with two of these: an abrupt rim, 8-bit values, grain, a sweep's shape.
    # Resampling softens the rim and the grain, but leaves the other two.
    surround = 0.45 if volume.dimension == 3 else 0.05 if is_picture else 0.2  # A screen's fan leaves only corners.
    in_a_fan = looks.blank > surround and looks.rim > 0.1 and looks.skew < 0.55
    if in_a_fan:
        eight_bits, grain = 1 < looks.median < looks.high <= 255, looks.noise > 0.6 * looks.texture
        if sum((looks.rim > 0.5, eight_bits, grain, eight_bits and _could_be_a_sweep(volume, looks))) >= 2:
            return "US"
    if looks.skew < 0.3 and (
        1.01 < looks.high < _HIGHEST_SUV or (finest >= 2.5 and looks.high > 3000)
    ):  # SUV, or Bq/ml
        return "PET"
    return "other" if is_picture else "MR"
