"""Labelled images for training, and the randomly turned, scaled and cropped views in which the trees see them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regsure.imaging.volume import Volume

_VIEW_SIDE = {2: 256, 3: 72}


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
    to_labels = (labels.to_index @ grid.to_world)[[2, 1, 0, 3]][:, [2, 1, 0, 3]]
    values = labels.voxels.astype(np.int32)
    return ndimage.affine_transform(values, to_labels, output_shape=grid.voxels.shape, order=0, mode="grid-constant")


@dataclass(frozen=True, eq=False)
class Example:
    """An image on a forest's working grid, from 0 to 1, with a region number below 128 for each voxel."""

    voxels: np.ndarray
    regions: np.ndarray
    subject: int

    @cached_property
    def _landmarks(self) -> np.ndarray:
        """A few voxels (z, y, x) near the boundaries."""
        places = np.argwhere(boundaries(self.regions, 2) & ~np.isnan(self.voxels))
        return places[:: 1 + len(places) // 2000]

    def random_view(self, dimension: int, any_orientation: bool, rng: np.random.Generator) -> "Example":
        """A part of the image, mostly one with boundaries in it. In 2D it lies in one slice."""
        shape, spanned = np.array(self.voxels.shape), np.arange(3) >= 3 - dimension
        view = np.where(spanned, np.minimum(shape, _VIEW_SIDE[dimension]), 1)
        centre = rng.choice(self._landmarks) if len(self._landmarks) and rng.random() < 0.85 else rng.integers(shape)
        centre = np.clip(centre - view // 2, 0, shape - view) + (view - 1) / 2
        matrix = np.eye(3)
        if rng.random() < 0.8:  # The rest keep the sharpness that interpolation takes away.
            turn = rng.normal(0, 10.0 if any_orientation else 0.1, 3) * (1 if dimension == 3 else ~spanned)
            matrix = Rotation.from_rotvec(turn).as_matrix() * np.exp(
                spanned * (rng.normal(0, 0.07) + rng.normal(0, 0.04, 3))
            )
        if any_orientation:
            matrix = matrix * np.where(spanned, rng.choice([-1, 1], 3), 1)
        to_source = np.eye(4)
        to_source[:3, :3], to_source[:3, 3] = matrix, centre - matrix @ ((view - 1) / 2)
        regions = ndimage.affine_transform(self.regions, to_source, output_shape=tuple(view), order=0, mode="nearest")
        # Only the one slice is interpolated, lest its neighbours' missing content spread to it.
        source = self.voxels if dimension == 3 else self.voxels[round(centre[0])][None]
        to_source[0, 3] *= dimension == 3
        voxels = Volume(source, np.eye(4)).resampled(tuple(view), to_source[[2, 1, 0, 3]][:, [2, 1, 0, 3]]).voxels
        gamma, gain = np.exp(rng.normal(0, (0.15, 0.08))).astype(np.float32)
        return Example(np.minimum(np.maximum(voxels, 0) ** gamma * gain, 1), regions, self.subject)
