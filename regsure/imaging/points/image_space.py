"""Brings an image and the points that were placed on it into one physical space and unit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.points.lists import PointList, with_dimensions
from regsure.imaging.points.options import ASSUMED_ERROR, MILLIMETRES

_MARGIN = 0.1  # Of the image's size: a landmark may lie just outside a cropped image.
MOST_OUTSIDE = 1 / 3  # Of the points. With more, the list does not belong to the image.
_LEAST_EXTENT = 3  # Pixels. Landmarks closer together are in another unit.


def assumed_error_on(spacing: Sequence[float], size: Sequence[int]) -> float:
    """The localisation error to assume on an image: a pixel's longest side. A single slice's thickness is no side."""
    sides = [step for step, length in zip(spacing, size, strict=True) if length > 1]
    return float(max(sides, default=ASSUMED_ERROR))


def lie_outside(indices: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Which of these (n, d) voxel indices are well beyond an image."""
    sides = np.array(size)
    return np.asarray(np.any((indices < -1 - _MARGIN * sides) | (indices > (1 + _MARGIN) * sides), axis=1))


@dataclass(frozen=True)
class ImageSpace:
    side: str  # "fixed" or "moving"
    unit: str
    image: sitk.Image | None  # With its geometry in that unit.
    pixel_size: tuple[float, ...] | None

    @classmethod
    def of(cls, side: str, unit: str, image: sitk.Image | None, pixel_size: tuple[float, ...] | None) -> "ImageSpace":
        """A header's geometry is in millimetres. A `pixel_size` replaces it, and so does the unit px."""
        if pixel_size and unit == "px":
            raise InputError(f"A {side} pixel size needs a unit of length. Choose mm, um or nm, and say 'pixels'.")
        if pixel_size and not min(pixel_size) > 0:
            raise InputError(f"The {side} pixel size must be more than 0.")
        space = cls(side, unit, None, pixel_size)
        if image is None:
            return space
        image = sitk.Image(image)  # A copy, whose geometry may change.
        dimensions = image.GetDimension()
        if pixel_size or unit == "px":
            image.SetSpacing(space._spacing(dimensions).tolist())
            image.SetOrigin([0.0] * dimensions)
            image.SetDirection(np.eye(dimensions).ravel().tolist())
        else:
            image.SetSpacing([step / MILLIMETRES[unit] for step in image.GetSpacing()])
            image.SetOrigin([start / MILLIMETRES[unit] for start in image.GetOrigin()])
        return replace(space, image=image)

    def _spacing(self, dimensions: int) -> np.ndarray:
        sizes = self.pixel_size or (1.0,)
        if len(sizes) not in (1, dimensions):
            raise InputError(f"Give one {self.side} pixel size, or one for each of the {dimensions} axes.")
        return np.ones(dimensions) * sizes

    def _axes(self) -> np.ndarray:
        assert self.image is not None
        return np.reshape(self.image.GetDirection(), (self.image.GetDimension(), -1)) * self.image.GetSpacing()

    @property
    def assumed_error(self) -> float:
        if self.image is None:
            return max(self.pixel_size) if self.pixel_size else ASSUMED_ERROR
        return assumed_error_on(self.image.GetSpacing(), self.image.GetSize())

    def physical(self, points: PointList, *, pixels: bool) -> PointList:
        """The points in this space. With `pixels`, those of a file that states no unit are pixel indices."""
        indices = points.unit == "px" or (pixels and points.unit is None)
        positions = points.in_unit(self.unit).positions
        if self.image is not None:
            dimensions = self.image.GetDimension()
            origin = np.array(self.image.GetOrigin())
            if positions.shape[1] < dimensions and self.image.GetDepth() > 1:
                raise InputError(f"The {self.side} points are 2D, but the image has several slices. Give them in 3D.")
            positions = with_dimensions(positions, dimensions, f"{self.side} points", 0.0 if indices else origin[-1])
            positions = positions @ self._axes().T + origin if indices else positions
        elif indices and self.unit != "px":
            if not self.pixel_size:
                raise InputError(
                    f"The {self.side} points are pixel indices. Give the {self.side} image or its pixel size, or "
                    "choose the unit px."
                )
            positions = positions * self._spacing(positions.shape[1])
        return PointList(positions, points.labels)

    def require_on_image(self, landmarks: np.ndarray) -> None:
        """Refuse landmarks that cannot have been placed on the image, which would be resampled into nonsense."""
        if self.image is None:
            return
        indices = np.linalg.solve(self._axes(), (landmarks - self.image.GetOrigin()).T).T
        outside = lie_outside(indices, self.image.GetSize())
        if outside.mean() > MOST_OUTSIDE:
            problem = f"{outside.sum()} of the {len(outside)} {self.side} landmarks lie outside the {self.side} image"
        elif np.ptp(indices, axis=0).max() < _LEAST_EXTENT:
            problem = f"The {self.side} landmarks all lie within three pixels of the {self.side} image"
        else:
            return
        raise InputError(
            f"{problem}. Check that they belong to it and are in LPS. If they are pixel indices, say 'pixels' or "
            f"choose the unit px; if the image's header is wrong, give the {self.side} pixel size."
        )
