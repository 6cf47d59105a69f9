"""What is known of a training pair's motion: matching points, or label maps on both images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from regsure.transforms.transform import PointMapping

_MOST_VOXELS = 60_000


@dataclass(frozen=True)
class PointTruth:
    fixed: np.ndarray  # (n, 3) in LPS millimetres, with z = 0 in 2D
    moving: np.ndarray

    def error(self, mapping: PointMapping) -> float:
        """The mean distance in mm from where the fixed points should go."""
        return float(np.linalg.norm(mapping(self.fixed) - self.moving, axis=1).mean())

    def moved(self, motion: np.ndarray) -> Self:
        """After the moving image has moved by a 4x4 matrix."""
        return type(self)(self.fixed, apply_matrix(motion, self.moving))

    def swapped(self) -> Self:
        return type(self)(self.moving, self.fixed)

    @property
    def moving_centre(self) -> np.ndarray:
        return self.moving.mean(axis=0)


@dataclass(frozen=True)
class LabelTruth:
    fixed: Volume
    moving: Volume

    def __post_init__(self) -> None:
        if not len(self._labels()):
            raise InputError("The two label maps share no label. Give each structure the same number in both.")

    def _labels(self) -> np.ndarray:
        return np.setdiff1d(np.intersect1d(np.unique(self.fixed.voxels), np.unique(self.moving.voxels)), [0])

    def error(self, mapping: PointMapping) -> float:
        """In mm: the mean over the labels of the volume on which the maps disagree, over half of the surface.

        That is the length of the shift that would make a convex structure disagree as much.
        """
        voxels, labelled = self.fixed.voxels, np.argwhere(self.fixed.voxels)
        margin = np.ptp(labelled, axis=0) // 3 + 1
        low, high = (
            np.maximum(labelled.min(axis=0) - margin, 0),
            np.minimum(labelled.max(axis=0) + margin + 1, voxels.shape),
        )
        box = voxels[tuple(map(slice, low, high))]
        drawn = np.arange(0, box.size, max(1, box.size // _MOST_VOXELS) | 1)
        indices = np.column_stack(np.unravel_index(drawn, box.shape)) + low
        partners = mapping(apply_matrix(self.fixed.to_world, indices[:, ::-1]))
        partners = apply_matrix(self.moving.to_index, partners).clip(0, self.moving.size - 1)  # The edge goes on.
        here, there = box.reshape(-1)[drawn], Volume(self.moving.voxels, np.eye(4)).nearest(partners)
        errors = []
        for label in self._labels():
            # Faces between voxels, over the voxel side across them, add up to one and a half times a smooth surface.
            faces = [np.count_nonzero(np.diff(box == label, axis=2 - axis)) for axis in range(3)]
            surface = np.sum(faces / self.fixed.spacing) / 1.5
            errors.append(np.mean((here == label) != (there == label)) * box.size / max(surface / 2, 1e-9))
        return float(np.mean(errors))

    def moved(self, motion: np.ndarray) -> Self:
        return type(self)(self.fixed, Volume(self.moving.voxels, motion @ self.moving.to_world))

    def swapped(self) -> Self:
        return type(self)(self.moving, self.fixed)

    @property
    def moving_centre(self) -> np.ndarray:
        return apply_matrix(self.moving.to_world, np.argwhere(self.moving.voxels).mean(axis=0)[::-1])


Truth = PointTruth | LabelTruth
