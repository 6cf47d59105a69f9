"""Bringing an image to the voxel size, axis order and intensity range at which a forest works."""

from itertools import permutations
from math import prod

import numpy as np
from scipy import ndimage

from regsure.errors import InputError
from regsure.imaging.masks import sample_values
from regsure.imaging.pyramid import filter_array, resized
from regsure.imaging.volume import Volume

MAX_WORKING_VOXELS = 2**26
USUAL_VOXELS = 2**24  # A larger image is shrunk to this, where the spacing is ours to choose.
_CT_WINDOW = (-250.0, 500.0)  # From fat to spongy bone, in Hounsfield units.
_WINDOW_PERCENTILES = (0.5, 99.5)
_SLICE_AXIS_RATIO = 1.2  # An axis with voxels this much longer than the others' is the one across the slices.
_NEGLIGIBLE_RESIZE = 0.1  # A smaller change of size is not worth the blur of resampling.
# A CT has some air or lung, and more tissue near water: each as a bound in Hounsfield units and a part of the image.
_AIR_BELOW_HU, _LEAST_AIR = -700, 0.005
_TISSUE_WITHIN_HU, _LEAST_TISSUE = 150, 0.05


def spanned_axes(dimension: int) -> np.ndarray:
    """Which of the axes (z, y, x) a forest looks along."""
    return np.array([dimension == 3, True, True])


def blur(array: np.ndarray, sigma: float, dimension: int) -> np.ndarray:
    """A Gaussian blur of (z, y, x[, channel]) by `sigma` voxels; in 2D, within each slice."""
    return filter_array(array, np.array([sigma, sigma, sigma if dimension == 3 else 0.0]))


def upright(volume: Volume, dimension: int) -> Volume:
    """The same voxels, stored with their axes as near to L, P and S as may be. In 2D the slices' axis comes last."""
    directions = volume.to_world[:3, :3] / volume.spacing
    order = list(max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum()))
    flipped = [directions[world, axis] < 0 for world, axis in enumerate(order)]
    voxels = volume.voxels
    to_old = np.eye(4)
    for axis in np.array(order)[flipped]:
        voxels = np.flip(voxels, 2 - axis)
        to_old[axis, axis] = -1
        to_old[axis, 3] = volume.size[axis] - 1
    if dimension == 2:
        thickness = np.where(volume.size == 1, np.inf, volume.spacing)
        across = int(np.argmax(thickness)) if thickness.max() > _SLICE_AXIS_RATIO * np.median(thickness) else order[2]
        order.remove(across)
        order.append(across)
    voxels = np.ascontiguousarray(voxels.transpose([2 - axis for axis in order[::-1]]))
    return Volume(voxels, (volume.to_world @ to_old)[:, [*order, 3]])


def typical_spacing(volume: Volume, dimension: int) -> float:
    """The side of a cube, or a square in the slice, as large as a voxel of an upright volume."""
    return float(np.prod(volume.spacing[:dimension]) ** (1 / dimension))


def at_spacing(volume: Volume, spacing_mm: float, dimension: int) -> Volume:
    """An upright volume with voxels of about `spacing_mm`; in 2D the slices stay as they are."""
    size = np.maximum(np.round(volume.size * volume.spacing / spacing_mm), 1)
    unchanged = (np.abs(size / volume.size - 1) < _NEGLIGIBLE_RESIZE) | (np.arange(3) >= dimension)
    size = np.where(unchanged, volume.size, size)
    if prod(size) > MAX_WORKING_VOXELS or size[:dimension].min() < 2:
        raise InputError(
            f"The forest works at {spacing_mm:.3g} mm, where this image would have "
            f"{' x '.join(f'{side:.0f}' for side in size[:dimension])} voxels. Check the image's spacing, or crop it."
        )
    return resized(volume, size)


def widened(content: np.ndarray, voxels: int, dimension: int) -> np.ndarray:
    """A mask (z, y, x) with all that lies within this many voxels along each axis; in 2D, within its slice."""
    if not voxels or content.all():
        return content
    return ndimage.maximum_filter(content, 2 * voxels + 1, axes=range(3 - dimension, 3))


def holds_hounsfield_units(volume: Volume) -> bool:
    values = sample_values(volume.voxels)
    if not len(values):
        return False
    has_air = np.mean(values < _AIR_BELOW_HU) > _LEAST_AIR
    has_tissue = np.mean(np.abs(values) < _TISSUE_WITHIN_HU) > _LEAST_TISSUE
    return bool(has_air and has_tissue)


def unit_range(voxels: np.ndarray, hounsfield: bool) -> np.ndarray:
    """Intensities from 0 to 1: a soft-tissue window for CT, else all but the extremes."""
    values = sample_values(voxels)
    # CT without negative values was stored with an offset, or as a picture.
    windowed = not len(values) or (hounsfield and values.min() < 0)
    low, high = _CT_WINDOW if windowed else np.percentile(values, _WINDOW_PERCENTILES)
    if high <= low:
        low, high = low - 1e-6, max(values.max(), low + 1)
    scaled: np.ndarray = (voxels - np.float32(low)) * np.float32(1 / (high - low))
    return np.clip(scaled, 0, 1, out=scaled)
