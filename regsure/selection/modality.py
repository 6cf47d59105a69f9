"""Guessing how an image was made."""

import SimpleITK as sitk

from regsure.imaging.appearance import Appearance
from regsure.imaging.volume import Volume

_DICOM_MODALITY = "0008|0060"
_DICOM_NAMES = {"CT": "CT", "MR": "MR", "PT": "PET", "NM": "PET", "US": "US"}


def detect_modality(image: sitk.Image, volume: Volume, looks: Appearance) -> str:
    """One of `options.MODALITIES`: the DICOM modality where the image carries it, and else by its appearance."""
    if image.HasMetaDataKey(_DICOM_MODALITY) and (name := _DICOM_NAMES.get(image.GetMetaData(_DICOM_MODALITY).strip())):
        return name
    if looks.low < -60 and looks.low < -0.05 * looks.high and -1100 < looks.median < 500:
        return "CT"
    if looks.texture == 0:
        return "other"  # A label map.
    finest = volume.spacing[: volume.dimension].min()
    is_picture = image.GetNumberOfComponentsPerPixel() > 1 or (volume.dimension == 2 and not 0.3 < finest != 1)
    # A dark fan in a blank surround, with most of these: an abrupt rim, 8-bit values, grain.
    surround = 0.45 if volume.dimension == 3 else 0.05 if is_picture else 0.2  # A screen's fan leaves only corners.
    in_a_fan = looks.blank > surround and looks.rim > 0.1 and looks.skew < 0.5
    signs = (looks.rim > 0.5, 1 < looks.median < looks.high <= 255, looks.noise > 0.6 * looks.texture)
    if in_a_fan and sum(signs) >= 2:
        return "US"
    if looks.skew < 0.3 and (1.01 < looks.high < 60 or (finest >= 2.5 and looks.high > 3000)):  # SUV, or Bq/ml
        return "PET"
    return "other" if is_picture else "MR"
