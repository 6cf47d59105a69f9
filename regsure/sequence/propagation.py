"""Carrying labels or points from one frame to all the others. Needs only what Slicer bundles."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from regsure.errors import InputError
from regsure.imaging.geometry import grid_indices
from regsure.sequence.motion import SequenceMotion
from regsure.threads import map_threads, thread_count
from regsure.transforms.bspline_basis import along_axes, linear_weights
from regsure.transforms.transform import PointMapping

_KNOTS_PER_NODE = 4  # A deformation is inverted at so many points between two nodes, and interpolated between those.
_MOST_OUTLINE_POINTS = 2000  # They tell the box that the labels land in,
_BOX_MARGIN = 4  # to within so many voxels.
_MOST_BLENDED_LABELS = 64  # Blending takes one pass for each label.
_LEAST_THREADED_VOXELS = 50_000  # On a smaller frame, the threads mostly wait for Python's lock.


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
    drawing = _Drawing(labels)

    def carried_to(index: int) -> np.ndarray:
        if index == frame:
            return labels
        pose = motion.pose(index).sealed()
        landed = pose.map(outline) / motion.spacing
        first = np.maximum(np.floor(np.nanmin(landed, axis=0)) - _BOX_MARGIN, 0).astype(int)
        stop = np.minimum(np.ceil(np.nanmax(landed, axis=0)) + _BOX_MARGIN + 1, motion.size).astype(int)
        carried = np.zeros_like(labels)
        if (stop > first).all():
            sources = _sources(motion, lambda points: drawn_on.map(pose.map_back(points)), first, stop)
            carried[tuple(map(slice, first[::-1], stop[::-1]))] = drawing.at(sources)
        return carried

    at_once = thread_count() if labels.size >= _LEAST_THREADED_VOXELS else 1
    for start in range(0, len(motion), at_once):
        yield from map_threads(carried_to, range(len(motion))[start : start + at_once])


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


def _sources(motion: SequenceMotion, mapping: PointMapping, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The (3, z, y, x) voxel indices, in (z, y, x) order, that `mapping` leads to from a box of (x, y, z) voxels."""
    size = stop - first
    counts = np.minimum(size, 2)
    if motion.lattices is not None:
        node_spacing = np.linalg.norm(motion.lattices[0, :3, :3], axis=0) / motion.spacing
        counts = np.minimum(size, np.ceil(_KNOTS_PER_NODE * size / node_spacing).astype(int) + 1)
    knots = first + grid_indices(counts[::-1]) * (size - 1) / np.maximum(counts - 1, 1)
    mapped = np.nan_to_num(mapping(knots * motion.spacing) / motion.spacing, nan=-1).T[::-1].reshape(3, *counts[::-1])
    weights = [linear_weights(np.linspace(0, count - 1, side), count) for side, count in zip(size, counts, strict=True)]
    return along_axes(weights, mapped)


class _Drawing:
    """A label map that can be read between its voxels."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels
        values = np.unique(labels[labels != 0])
        # Blending would break up a line that is one voxel thin.
        blends = len(values) <= _MOST_BLENDED_LABELS and np.isin(values, labels[~_mixed(labels, (1, 2, 2))]).all()
        self.masks = {value: (labels == value).view(np.uint8) for value in (0, *values)} if blends else {}
        self.borders = _mixed(labels, (3, 3, 3))

    def at(self, sources: np.ndarray) -> np.ndarray:
        """The label that weighs most among the voxels around each source, or else that of the nearest voxel."""
        nearest, seen = np.zeros(sources.shape[1:], np.intp), np.ones(sources.shape[1:], bool)
        for positions, side in zip(sources, self.labels.shape, strict=True):
            seen &= (positions >= -0.5) & (positions < side - 0.5)
            nearest = nearest * side + (positions + 0.5).astype(np.intp)
        found = self.labels.take(nearest, mode="clip")
        on_border = np.flatnonzero(self.borders.take(nearest, mode="clip"))
        places, heaviest = sources.reshape(3, -1)[:, on_border], np.zeros(len(on_border), np.float32)
        for value, mask in self.masks.items():
            weights = ndimage.map_coordinates(mask, places, np.float32, 1, "nearest")
            found.put(on_border[weights > heaviest], value)
            np.maximum(heaviest, weights, out=heaviest)
        found[~seen] = 0
        return found


def _mixed(labels: np.ndarray, window: tuple[int, int, int]) -> np.ndarray:
    return ndimage.minimum_filter(labels, window) != ndimage.maximum_filter(labels, window)
