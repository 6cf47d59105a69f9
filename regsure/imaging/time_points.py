"""Files that hold a sequence, where one image is wanted."""

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import KEY_PREFIX
from regsure.imaging.formats.dicom_headers import MODALITY_TAG

CINE_KEY = f"{KEY_PREFIX}cine"  # The third axis is time.


def count_time_points(image: sitk.Image) -> int:
    return int(image.GetSize()[-1]) if image.GetDimension() > 3 or image.HasMetaDataKey(CINE_KEY) else 1


def time_point(image: sitk.Image, number: object, what: object) -> sitk.Image:
    """The time point with this number, from 1."""
    count = count_time_points(image)
    text = str(number).strip()
    if not (text.isdecimal() and 1 <= int(text) <= count):
        raise InputError(f"{what} has {count} time points, so its 'series' must be from 1 to {count}, not {number!r}.")
    index = int(text) - 1
    part = image[..., index] if image.GetDimension() > 3 else image[..., index : index + 1]
    if image.GetDimension() == 3:
        part.SetOrigin(image.GetOrigin())
    for key in set(image.GetMetaDataKeys()) - {CINE_KEY}:
        if key.startswith(KEY_PREFIX) or key == MODALITY_TAG:
            part.SetMetaData(key, image.GetMetaData(key))
    return part


def still_image(image: sitk.Image, what: str) -> sitk.Image:
    """The image itself, unless it is a sequence."""
    count = count_time_points(image)
    if count > 1 or image.GetDimension() > 4:
        raise InputError(
            f"{what} is a sequence of {count} time points. Choose one by its number as this input's 'series' "
            "(--fixed-series or --moving-series), or align them with each other as a sequence."
        )
    return time_point(image, 1, what) if image.GetDimension() == 4 else image
