"""Cubic B-spline interpolation of a frame (Unser, 1999, doi:10.1109/79.799930). It blurs far less than linear."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.transforms.transform import Transform


def source_voxels(
    pose: Transform, image_to_world: np.ndarray, shape: Sequence[int], to_world: np.ndarray
) -> np.ndarray:
    """Where each voxel of a grid looks in an image: (3, z, y, x) indices, in (z, y, x) order."""
    points = apply_matrix(to_world, grid_indices(shape))
    for axis, field in enumerate(pose.displacements_on(shape, to_world)):
        points[:, axis] += field.ravel()
    return apply_matrix(np.linalg.solve(image_to_world, pose.linear), points).T[::-1].reshape(3, *shape)


class CubicImage:
    """A (z, y, x) image. Its values are kept within their range, since a spline overshoots at sharp edges."""

    def __init__(self, image: np.ndarray) -> None:
        self._shape = image.shape
        self._axes = [axis for axis, side in enumerate(image.shape) if side > 1]
        missing = ~np.isfinite(image)
        if missing.all():
            image = np.zeros_like(image)
        elif missing.any():  # The filter would spread them over the whole image.
            image = image[tuple(ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True))]
        self._range = (image.min(), image.max())
        self._coefficients = ndimage.spline_filter(image.squeeze(), mode="reflect")

    def at(self, places: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """The values at (3, z, y, x) places. Outside the image and at its gaps, they are those of `linear`."""
        sides = np.reshape(self._shape, (3, 1, 1, 1))
        inside = ((places >= -0.5) & (places < sides - 0.5)).all(axis=0) & np.isfinite(linear)
        values = linear.copy()
        found = ndimage.map_coordinates(
            self._coefficients, places[self._axes][:, inside], mode="reflect", prefilter=False
        )
        values[inside] = np.clip(found, *self._range)
        return values
