"""Sequences, where one image is wanted."""

import SimpleITK as sitk

from regsure.errors import InputError


def not_a_still(what: object, count: int) -> InputError:
    return InputError(
        f"{what} is a sequence of {count} time points. Choose one by its number as this input's 'series' "
        "(--fixed-series or --moving-series), or align them with each other as a sequence."
    )


def still_image(image: sitk.Image, what: str) -> sitk.Image:
    """The image itself, unless it is a sequence."""
    if image.GetDimension() < 4:
        return image
    if image.GetDimension() > 4 or image.GetSize()[3] > 1:
        raise not_a_still(what, image.GetSize()[-1])
    return image[..., 0]
