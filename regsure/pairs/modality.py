"""Guessing how an image was made."""

import numpy as np
import SimpleITK as sitk

from regsure.imaging.appearance import Appearance
from regsure.imaging.formats.dicom.source import MODALITY_TAG
from regsure.imaging.volume import Volume

_DICOM_NAMES = {"CT": "CT", "MR": "MR", "PT": "PET", "NM": "PET", "US": "US"}
# CT has a real share of values below any other modality's, and its median between air and bone.
_CT_LOW_HU, _CT_NEGATIVE_SHARE, _CT_MEDIAN_HU = -60, 0.05, (-1100, 500)
_FINEST_SCAN_MM = 0.3  # A 2D image with finer pixels, or with the default spacing of 1, is a picture.
# The part of the image that lies around an ultrasound fan. A screen's fan leaves only the corners.
_SURROUND_3D, _SURROUND_2D, _SURROUND_PICTURE = 0.45, 0.2, 0.05
_SOFT_RIM, _ABRUPT_RIM = 0.1, 0.5
_DARK_SKEW, _HOT_SPOT_SKEW = 0.55, 0.3  # Most of a fan is dark, and more still of a PET.
_GRAIN = 0.6  # Noise over texture.
_MOTTLED = 0.25
_WIDEST_SWEEP_MM = 120
_SUV_RANGE = (1.01, 60)  # Of the highest value. An image scaled to 1 lies below.
_PET_VOXEL_MM, _LEAST_BECQUERELS = 2.5, 3000  # For a PET in Bq/ml.


def _could_be_a_sweep(volume: Volume, looks: Appearance) -> bool:
    """Whether it is smaller or more mottled than a head, and has the nearly cubic voxels of a reconstructed sweep."""
    width = float(np.prod(volume.size * volume.spacing) * (1 - looks.blank)) ** (1 / 3)
    cubic = volume.dimension == 3 and volume.spacing.max() < 2 * volume.spacing.min()
    return bool(cubic and (width < _WIDEST_SWEEP_MM or looks.speckle > _MOTTLED) and looks.high > _SUV_RANGE[1])


def _looks_like_ct(looks: Appearance) -> bool:
    negative = looks.low < min(_CT_LOW_HU, -_CT_NEGATIVE_SHARE * looks.high)
    return negative and _CT_MEDIAN_HU[0] < looks.median < _CT_MEDIAN_HU[1]


def _looks_like_ultrasound(volume: Volume, looks: Appearance, is_picture: bool) -> bool:
    """A dark fan in a blank surround, with two of these: an abrupt rim, 8-bit values, grain, a sweep's shape.

    Resampling softens the rim and the grain, but leaves the other two.
    """
    surround = _SURROUND_3D if volume.dimension == 3 else _SURROUND_PICTURE if is_picture else _SURROUND_2D
    if not (looks.blank > surround and looks.rim > _SOFT_RIM and looks.skew < _DARK_SKEW):
        return False
    eight_bits = 1 < looks.median < looks.high <= 255
    grain = looks.noise > _GRAIN * looks.texture
    return sum((looks.rim > _ABRUPT_RIM, eight_bits, grain, eight_bits and _could_be_a_sweep(volume, looks))) >= 2


def _looks_like_pet(looks: Appearance, finest: float) -> bool:
    in_suv = _SUV_RANGE[0] < looks.high < _SUV_RANGE[1]
    in_becquerels = finest >= _PET_VOXEL_MM and looks.high > _LEAST_BECQUERELS
    return looks.skew < _HOT_SPOT_SKEW and (in_suv or in_becquerels)


def detect_modality(image: sitk.Image, volume: Volume, looks: Appearance) -> str:
    """One of `options.MODALITIES`: the DICOM modality where the image carries it, and else by its appearance."""
    stated = image.GetMetaData(MODALITY_TAG).strip() if image.HasMetaDataKey(MODALITY_TAG) else ""
    if stated in _DICOM_NAMES:
        return _DICOM_NAMES[stated]
    if _looks_like_ct(looks):
        return "CT"
    if looks.texture == 0:
        return "other"  # A label map.
    finest = volume.spacing[: volume.dimension].min()
    has_picture_pixels = volume.dimension == 2 and (finest <= _FINEST_SCAN_MM or finest == 1)
    is_picture = image.GetNumberOfComponentsPerPixel() > 1 or has_picture_pixels
    if _looks_like_ultrasound(volume, looks, is_picture):
        return "US"
    if _looks_like_pet(looks, finest):
        return "PET"
    return "other" if is_picture else "MR"
