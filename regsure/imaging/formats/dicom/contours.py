"""The planar contours of an RT structure set, filled into voxels. Needs only what Slicer bundles."""

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix, homogeneous, index_to_world, place
from regsure.imaging.limits import require_size

_FINEST_PIXEL_MM, _MOST_PIXELS = 0.25, 512  # Of a grid that is made for the contours.
_SAME_PLANE_MM = 0.05
_PARALLEL = 0.1  # Slices: a contour that rises by less lies in one.
_JOINED = 1.5  # Planes further apart than this many neighbouring gaps belong to separate parts.


def _planes(depths: np.ndarray, tolerance: float) -> np.ndarray:
    ordered = np.sort(depths)
    return np.asarray(ordered[np.r_[True, np.diff(ordered) > tolerance]])


def _lie_in_slices(contours: list[np.ndarray], to_world: np.ndarray) -> bool:
    to_index = np.linalg.inv(to_world)
    return all(np.ptp(apply_matrix(to_index, contour)[:, 2]) < _PARALLEL for contour in contours)


def grid_for(contours: list[np.ndarray], image: sitk.Image | None) -> tuple[np.ndarray, tuple[int, ...]]:
    """A matrix to LPS and an (x, y, z) size: the image's, or if the contours cross its slices, their own."""
    if image is not None and image.GetDimension() == 3 and _lie_in_slices(contours, index_to_world(image)):
        return index_to_world(image), image.GetSize()
    widest = max(contours, key=lambda contour: np.ptp(contour, axis=0).sum())
    normal = np.linalg.svd(widest - widest.mean(axis=0), full_matrices=False)[2][2]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    across = np.eye(3)[1 if np.abs(normal).argmax() == 0 else 0]
    across = across - normal * (across @ normal)
    axes = np.column_stack([across, np.cross(normal, across), normal])
    axes /= np.linalg.norm(axes, axis=0)
    points = np.concatenate(contours) @ axes
    gaps = np.diff(_planes(np.array([contour.mean(axis=0) @ normal for contour in contours]), _SAME_PLANE_MM))
    pixel = max(_FINEST_PIXEL_MM, np.ptp(points[:, :2], axis=0).max() / _MOST_PIXELS)
    spacing = np.array([pixel, pixel, np.percentile(gaps, 25, method="lower") if len(gaps) else 1.0])
    size = tuple(np.round(np.ptp(points, axis=0) / spacing).astype(int) + 3)
    to_world = homogeneous(axes * spacing, axes @ (points.min(axis=0) - spacing))
    if not _lie_in_slices(contours, to_world):
        raise InputError("The structure's contours do not lie in parallel planes. Export it as a label map.")
    require_size("The structure", size)
    return to_world, size


def _inside(polygons: list[np.ndarray], height: int, width: int) -> np.ndarray:
    """The pixel centres that an odd number of edges lie to the left of. So a contour inside another is a hole."""
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(one, -1, axis=0) for one in polygons])
    centres = np.arange(height)[:, None]
    rows, edges = np.nonzero((starts[:, 1] <= centres) != (ends[:, 1] <= centres))
    start, run = starts[edges], (ends - starts)[edges]
    columns = np.ceil(start[:, 0] + (rows - start[:, 1]) * run[:, 0] / run[:, 1]).clip(0, width).astype(int)
    crossings = np.zeros((height, width + 1), np.uint8)
    np.add.at(crossings, (rows, columns), 1)
    return crossings.cumsum(axis=1, dtype=np.uint8)[:, :width] % 2


def filled(contours: list[np.ndarray], to_world: np.ndarray, size: tuple[int, ...]) -> sitk.Image:
    """1 inside the contours. As in planning systems, each plane counts half way to the next."""
    polygons = [apply_matrix(np.linalg.inv(to_world), contour) for contour in contours]
    depths = np.array([polygon[:, 2].mean() for polygon in polygons])
    planes = _planes(depths, _SAME_PLANE_MM / np.linalg.norm(to_world[:3, 2]))
    gaps = np.r_[0, np.diff(planes), 0]
    beside = np.maximum(np.roll(gaps, 1), np.roll(gaps, -1)).clip(1)
    reaches = np.where(gaps <= _JOINED * beside, gaps / 2, 0)
    owners = np.searchsorted(planes, depths, "right") - 1
    voxels = np.zeros(size[::-1], np.uint8)
    for number, (depth, below, above) in enumerate(zip(planes, reaches[:-1], reaches[1:], strict=True)):
        low, high = np.ceil([depth - (below or above or 0.5), depth + (above or below or 0.5)]).clip(0).astype(int)
        voxels[low:high] |= _inside([polygons[index] for index in np.flatnonzero(owners == number)], size[1], size[0])
    return place(sitk.GetImageFromArray(voxels), to_world)
