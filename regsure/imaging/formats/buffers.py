"""The memory of a SimpleITK image as a NumPy array, without a copy."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk


class _Lender:
    """Keeps the image alive for as long as the array."""

    def __init__(self, image: sitk.Image, writable: bool) -> None:
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.image, self.__array_interface__ = image, interface | {"data": (interface["data"][0], not writable)}


def pixels_of(image: sitk.Image) -> np.ndarray:
    return np.asarray(_Lender(image, writable=False))


def fits_image(axes: str, dtype: np.dtype) -> bool:
    """Whether stored values lie just as a grey image holds them."""
    return axes in ("YX", "ZYX") and dtype.isnative and (dtype.kind in "iu" or dtype.name in ("float32", "float64"))


def blank_image(shape: Sequence[int], dtype: np.dtype) -> tuple[sitk.Image, np.ndarray]:
    """A grey image, and its own memory for a reader to fill."""
    image = sitk.Image(shape[::-1], sitk.GetImageFromArray(np.zeros((1, 1), dtype)).GetPixelID())
    return image, np.asarray(_Lender(image, writable=True))
