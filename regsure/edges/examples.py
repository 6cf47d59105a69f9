"""Labelled images for training, and the randomly turned, scaled and cropped views in which the trees see them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regsure.edges.working_grid import spanned_axes
from regsure.imaging.volume import Volume
from regsure.samples.anatomy import smooth_noise

EDGE_BIT = 128
_VIEW_SIDE = {2: 256, 3: 72}  # In voxels, by dimension.
_MOST_BOUNDARY_POINTS = 2000

# Data augmentation. Spreads are standard deviations, and lengths are in voxels.
_CENTRED_ON_BOUNDARY = 0.85  # The part of the views. The rest show what has no edge.
_DEFORMED = 0.85  # The part of the views. The rest keep the sharpness that interpolation takes away.
_TILT_RADIANS, _ANY_TURN_RADIANS = 0.15, 10.0
_LOG_ZOOM, _LOG_STRETCH = 0.12, 0.08
_WARP, _WARP_SCALE = 3, 24
_LOG_GAIN, _GAIN_SCALE = 0.15, 40
_LOG_GAMMA = 0.25


def boundaries(labels: np.ndarray, dimension: int) -> np.ndarray:
    """The voxels on both sides of each change of label in (z, y, x), so that no direction is favoured."""
    found = np.zeros(labels.shape, bool)
    for axis in range(3 - dimension, 3):
        values, marks = np.moveaxis(labels, axis, 0), np.moveaxis(found, axis, 0)
        change = values[1:] != values[:-1]
        marks[1:] |= change
        marks[:-1] |= change
    return found


def labels_on(labels: Volume, grid: Volume) -> np.ndarray:
    """The nearest label at each voxel of another volume, and 0 beyond the label map."""
    zyx = [2, 1, 0, 3]
    to_labels = (labels.to_index @ grid.to_world)[zyx][:, zyx]
    values = labels.voxels.astype(np.int32)
    return ndimage.affine_transform(values, to_labels, output_shape=grid.voxels.shape, order=0, mode="grid-constant")


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """An image on a forest's working grid, from 0 to 1, with each voxel's region number.

    `EDGE_BIT` in a number marks an edge that parts no two regions, such as a sulcus.
    """

    voxels: np.ndarray
    regions: np.ndarray
    subject: int

    @cached_property
    def _boundary_points(self) -> np.ndarray:
        """A few voxels (z, y, x) near the boundaries."""
        places = np.argwhere(boundaries(self.regions, 2) & ~np.isnan(self.voxels))
        return places[:: 1 + len(places) // _MOST_BOUNDARY_POINTS]

    def random_view(self, dimension: int, any_orientation: bool, rng: np.random.Generator) -> "TrainingImage":
        """A part of the image, bent and shaded anew, and mostly with boundaries in it. In 2D it lies in one slice."""
        shape = np.array(self.voxels.shape)
        view = np.where(spanned_axes(dimension), np.minimum(shape, _VIEW_SIDE[dimension]), 1)
        on_boundary = len(self._boundary_points) > 0 and rng.random() < _CENTRED_ON_BOUNDARY
        centre = rng.choice(self._boundary_points) if on_boundary else rng.integers(shape)
        centre = np.clip(centre - view // 2, 0, shape - view) + (view - 1) / 2
        axes = [np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in view]
        places = _deformed_grid(axes, dimension, any_orientation, rng) + centre.astype(np.float32)
        nearest = np.clip(np.rint(places).astype(np.int32), 0, shape - 1)
        source = self.voxels
        if dimension == 2:  # Only the one slice is interpolated, lest its neighbours' missing content spread to it.
            source = source[round(centre[0])][None]
            places[..., 0] = 0
        voxels = np.maximum(Volume(source, np.eye(4)).at(places[..., ::-1]), 0)
        regions = self.regions[nearest[..., 0], nearest[..., 1], nearest[..., 2]]
        return TrainingImage(_shaded(voxels, axes, rng), regions, self.subject)


def _deformed_grid(
    axes: list[np.ndarray], dimension: int, any_orientation: bool, rng: np.random.Generator
) -> np.ndarray:
    """The offsets (z, y, x, 3) of a view's voxels from its centre, randomly turned, scaled and warped."""
    spanned = spanned_axes(dimension)
    offsets = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    if any_orientation:
        offsets *= np.where(spanned, rng.choice([-1, 1], 3), 1)
    if rng.random() >= _DEFORMED:
        return offsets
    turn = rng.normal(0, _ANY_TURN_RADIANS if any_orientation else _TILT_RADIANS, 3)
    if dimension == 2:
        turn[spanned] = 0  # Only about the axis across the slices.
    stretch = np.where(spanned, np.exp(rng.normal(0, _LOG_ZOOM) + rng.normal(0, _LOG_STRETCH, 3)), 1)
    offsets = offsets @ (Rotation.from_rotvec(turn).as_matrix() * stretch).T.astype(np.float32)
    for axis in np.flatnonzero(spanned):
        offsets[..., axis] += _WARP * smooth_noise(axes, _WARP_SCALE, rng)
    return offsets


def _shaded(voxels: np.ndarray, axes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Intensities from 0 to 1 with a random gamma, and a gain that varies smoothly."""
    log_gain = rng.normal(0, _LOG_GAIN) + _LOG_GAIN * smooth_noise(axes, _GAIN_SCALE, rng)
    gamma = np.exp(rng.normal(0, _LOG_GAMMA)).item()
    return np.minimum(voxels**gamma * np.exp(log_gain), 1, dtype=np.float32)
