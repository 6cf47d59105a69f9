"""Labelled images for training, and the randomly turned, scaled and cropped views in which the trees see them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regsure.imaging.volume import Volume
from regsure.samples.anatomy import smooth_noise

EDGE_BIT = 128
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
class TrainingImage:
    """An image on a forest's working grid, from 0 to 1, with each voxel's region number.

    `EDGE_BIT` in a number marks an edge that parts no two regions, such as a sulcus.
    """

    voxels: np.ndarray
    regions: np.ndarray
    subject: int

    @cached_property
    def _landmarks(self) -> np.ndarray:
        """A few voxels (z, y, x) near the boundaries."""
        places = np.argwhere(boundaries(self.regions, 2) & ~np.isnan(self.voxels))
        return places[:: 1 + len(places) // 2000]

    def random_view(self, dimension: int, any_orientation: bool, rng: np.random.Generator) -> "TrainingImage":
        """A part of the image, bent and shaded anew, and mostly with boundaries in it. In 2D it lies in one slice."""
        shape, spanned = np.array(self.voxels.shape), np.arange(3) >= 3 - dimension
        view = np.where(spanned, np.minimum(shape, _VIEW_SIDE[dimension]), 1)
        centre = rng.choice(self._landmarks) if len(self._landmarks) and rng.random() < 0.85 else rng.integers(shape)
        centre = np.clip(centre - view // 2, 0, shape - view) + (view - 1) / 2
        axes = [np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in view]
        steps = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        if any_orientation:
            steps *= np.where(spanned, rng.choice([-1, 1], 3), 1)
        if rng.random() < 0.85:  # The rest keep the sharpness that interpolation takes away.
            turn = rng.normal(0, 10.0 if any_orientation else 0.15, 3) * (1 if dimension == 3 else ~spanned)
            stretch = np.exp(spanned * (rng.normal(0, 0.12) + rng.normal(0, 0.08, 3)))
            steps = steps @ (Rotation.from_rotvec(turn).as_matrix() * stretch).T.astype(np.float32)
            for axis in np.flatnonzero(spanned):
                steps[..., axis] += 3 * smooth_noise(axes, 24, rng)
        places = steps + centre.astype(np.float32)
        nearest = np.clip(np.rint(places).astype(np.int32), 0, shape - 1)
        source = self.voxels
        if dimension == 2:  # Only the one slice is interpolated, lest its neighbours' missing content spread to it.
            source, places[..., 0] = source[round(centre[0])][None], 0
        voxels = np.maximum(Volume(source, np.eye(4)).at(places[..., ::-1]), 0)
        gain = rng.normal(0, 0.15) + 0.15 * smooth_noise(axes, 40, rng)
        voxels = np.minimum(voxels ** np.exp(rng.normal(0, 0.25)).item() * np.exp(gain), 1, dtype=np.float32)
        return TrainingImage(voxels, self.regions[nearest[..., 0], nearest[..., 1], nearest[..., 2]], self.subject)
