"""Carrying labels or points from one frame to all the others. Needs only what Slicer bundles."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from regsure.errors import InputError
from regsure.imaging.geometry import grid_indices
from regsure.sequence.motion import SequenceMotion
from regsure.transforms.transform import PointMapping

_KNOTS_PER_NODE = 4  # A deformation is inverted at so many points between two nodes, and interpolated between those.
_MOST_OUTLINE_POINTS = 2000  # They tell the box that the labels land in,
_BOX_MARGIN = 4  # to within so many voxels.
_MOST_BLENDED_LABELS = 64  # Blending takes one pass for each label.


def carried_points(motion: SequenceMotion, points: np.ndarray, frame: int) -> np.ndarray:
    """(n, 2 or 3) points of one frame, in every frame: (frames, n, 2 or 3). A row of NaN stays one."""
    placed = np.isfinite(points).all(axis=1)
    own = np.pad(points[placed], [(0, 0), (0, 3 - points.shape[1])])
    outside = np.abs(own / motion.spacing - (motion.size - 1) / 2) > motion.size / 2
    if outside[:, : motion.dimension].any():
        raise InputError(
            f"Point {np.flatnonzero(placed)[outside[:, : motion.dimension].any(axis=1).argmax()] + 1} lies outside "
            "the frame. Check the points' unit and coordinate system."
        )
    on_anchor = motion.pose(frame).sealed().map_back(own)
    carried = np.full((len(motion), *points.shape), np.nan)
    for index in range(len(motion)):
        carried[index, placed] = motion.pose(index).sealed().map(on_anchor)[:, : points.shape[1]]
    carried[frame] = points
    return carried


def carried_labels(motion: SequenceMotion, labels: np.ndarray, frame: int) -> Iterator[np.ndarray]:
    """A (z, y, x) label map of one frame, as it lies on each frame in turn. It gains no new values."""
    if not labels.any():
        raise InputError("The labels are empty. Draw them on one of the frames.")
    drawn_on = motion.pose(frame).sealed()
    outline = drawn_on.map_back(_outline(labels) * motion.spacing)
    blended = _blended_values(labels)
    for index in range(len(motion)):
        if index == frame:
            yield labels
            continue
        pose = motion.pose(index).sealed()
        landed = pose.map(outline) / motion.spacing
        first = np.maximum(np.floor(np.nanmin(landed, axis=0)) - _BOX_MARGIN, 0).astype(int)
        stop = np.minimum(np.ceil(np.nanmax(landed, axis=0)) + _BOX_MARGIN + 1, motion.size).astype(int)
        carried = np.zeros_like(labels)
        if (stop > first).all():
            sources = _sources(motion, lambda points, pose=pose: drawn_on.map(pose.map_back(points)), first, stop)  # type: ignore[misc]
            carried[tuple(map(slice, first[::-1], stop[::-1]))] = _labels_at(labels, sources, blended)
        yield carried


def label_sizes(labels: np.ndarray, values: np.ndarray, motion: SequenceMotion) -> np.ndarray:
    """The volume of each of the sorted `values` in a label map, or in 2D its area, in the units of the spacing."""
    counts = np.bincount(np.searchsorted(values, labels[labels != 0]), minlength=len(values))
    return counts * np.prod(motion.spacing[: motion.dimension])


def _outline(labels: np.ndarray) -> np.ndarray:
    """Some (x, y, z) voxels of the labels, with the outermost ones along each axis."""
    voxels = np.argwhere(labels)[:, ::-1]
    some = voxels[:: 1 + len(voxels) // _MOST_OUTLINE_POINTS]
    corners = np.where(grid_indices((2, 2, 2)), voxels.max(axis=0), voxels.min(axis=0))
    return np.concatenate([some, corners])


def _blended_values(labels: np.ndarray) -> np.ndarray | None:
    """The labels' values, if blending suits them. It would break up a line that is one voxel thin."""
    values = np.unique(labels[labels != 0])
    inside = labels[ndimage.minimum_filter(labels, (1, 2, 2)) == ndimage.maximum_filter(labels, (1, 2, 2))]
    return values if len(values) <= _MOST_BLENDED_LABELS and np.isin(values, inside).all() else None


def _sources(motion: SequenceMotion, mapping: PointMapping, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The (3, z, y, x) voxel indices, in (z, y, x) order, that `mapping` leads to from a box of (x, y, z) voxels."""
    size = stop - first
    counts = np.minimum(size, 2)
    if motion.lattices is not None:
        node_spacing = np.linalg.norm(motion.lattices[0, :3, :3], axis=0) / motion.spacing
        counts = np.minimum(size, np.ceil(_KNOTS_PER_NODE * size / node_spacing).astype(int) + 1)
    knots = first + grid_indices(counts[::-1]) * (size - 1) / np.maximum(counts - 1, 1)
    mapped = np.nan_to_num(mapping(knots * motion.spacing) / motion.spacing, nan=-1).T[::-1].reshape(3, *counts[::-1])
    return np.stack([ndimage.zoom(axis, (size / counts)[::-1], order=1, mode="nearest") for axis in mapped])


def _labels_at(labels: np.ndarray, sources: np.ndarray, blended: np.ndarray | None) -> np.ndarray:
    """The label that weighs most among the voxels around each source, or else that of the nearest voxel."""
    nearest = np.floor(sources + 0.5).astype(int)
    sides = np.reshape(labels.shape, (3, 1, 1, 1))
    seen = ((nearest >= 0) & (nearest < sides)).all(axis=0)
    found = labels[tuple(np.clip(nearest, 0, sides - 1))]
    if blended is not None:
        heaviest = np.zeros(found.shape, np.float32)
        for value in (0, *blended):
            weights = ndimage.map_coordinates((labels == value).view(np.uint8), sources, np.float32, 1, "nearest")
            found[weights > heaviest] = value
            np.maximum(heaviest, weights, out=heaviest)
    found[~seen] = 0
    return found
