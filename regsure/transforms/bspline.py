"""The B-spline form of a transform: a free-form deformation (Rueckert and others, 1999, doi:10.1109/42.796284)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix
from regsure.transforms.bspline_basis import along_axes, in_lattice_units, lattice_jacobians, node_weights
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.folding import folded_cells, sealed_lattice, unfolded_coefficients
from regsure.transforms.itk import to_transform
from regsure.transforms.transform import PointMapping


@dataclass(frozen=True, eq=False)
class BSpline(LatticeTransform):
    """u is a cubic B-spline. It runs from the second node to the last but one, and keeps its edge value beyond."""

    @classmethod
    def covering(
        cls, shape: Sequence[int], to_world: np.ndarray, spacing: float, linear: np.ndarray | None = None
    ) -> Self:
        """No deformation yet, over a (z, y, x) grid of voxels, with nodes at most `spacing` mm apart."""
        size = np.array(shape[::-1])
        voxel = np.linalg.norm(to_world[:3, :3], axis=0)
        cells = np.ceil(size * voxel / spacing - 1e-6)
        steps = np.maximum(size / cells, spacing / voxel / 2)
        counts = cells.astype(int) + 3
        if size[2] == 1:
            counts[2], steps[2] = 1, 1
        to_voxels = np.diag([*steps, 1.0])
        to_voxels[:3, 3] = (size - 1) / 2 - steps * (counts - 1) / 2
        return cls(np.zeros((*counts[::-1], 3)), to_world @ to_voxels, np.eye(4) if linear is None else linear)

    def refined(self, spacing: float) -> Self:
        """Exactly the same mapping, with the node spacing halved along each axis where that is nearer `spacing`."""
        coefficients, to_old = self.coefficients, np.eye(4)
        for axis in range(self.dimension):
            while self.spacing[axis] * to_old[axis, axis] > spacing * np.sqrt(2):
                old = np.moveaxis(coefficients, 2 - axis, 0)
                new = np.empty((2 * len(old) - 3, *old.shape[1:]))
                # The two-scale relation of the cubic B-spline.
                new[0::2] = (old[:-1] + old[1:]) / 2
                new[1::2] = (old[:-2] + 6 * old[1:-1] + old[2:]) / 8
                coefficients = np.moveaxis(new, 0, 2 - axis)
                to_old[axis, axis] /= 2
                to_old[axis, 3] += to_old[axis, axis]
        return replace(self, coefficients=np.ascontiguousarray(coefficients), to_world=self.to_world @ to_old)

    def displacements(self, points: np.ndarray) -> np.ndarray:
        return self._interpolated(apply_matrix(self.to_lattice, points), order=3, margin=1)

    def displacements_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """The grid must be parallel to the lattice."""
        positions = self.positions_of(shape, to_world)
        weights = [node_weights(*axis) for axis in zip(positions, self.counts, strict=True)]
        components = np.moveaxis(self.coefficients, -1, 0)[: self.dimension]
        return along_axes(weights, components.astype(np.float32, order="C"))

    def volume_changes_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        displacements = in_lattice_units(self.coefficients, self.to_lattice)
        return lattice_jacobians(displacements, self.positions_of(shape, to_world)) * abs(np.linalg.det(self.linear))

    def approximating(self, mapping: PointMapping, linear: np.ndarray) -> Self:
        """By least squares at two points to a node along each axis."""
        positions, shape, fits = _least_squares_grid(tuple(self.counts.tolist()))
        points = apply_matrix(self.to_world, positions)
        displacements = apply_matrix(np.linalg.inv(linear), mapping(points)) - points
        coefficients = along_axes(fits, displacements.T.reshape(3, *shape))
        return replace(self, coefficients=np.ascontiguousarray(np.moveaxis(coefficients, 0, -1)), linear=linear)

    def folds(self) -> bool:
        d = self.dimension
        displacements = in_lattice_units(self.coefficients, self.to_lattice)[:d]
        steepest = [np.abs(np.diff(displacements, axis=3 - axis)).max(axis=(1, 2, 3)) for axis in range(d)]
        if np.linalg.norm(steepest, 2) < 1:  # A contraction cannot fold, and this is quicker than cell by cell.
            return False
        return bool(folded_cells(self.coefficients, self.to_lattice, least=0).any())

    def unfolded(self) -> Self:
        """Smoothed around every fold, until none is left."""
        return replace(self, coefficients=unfolded_coefficients(self.coefficients, self.to_lattice))

    def sealed(self) -> Self:
        coefficients, to_world = sealed_lattice(self.coefficients, self.to_world)
        return (
            self if coefficients is self.coefficients else replace(self, coefficients=coefficients, to_world=to_world)
        )

    def to_itk(self) -> sitk.Transform:
        d = self.dimension
        nodes = self.coefficients[0] if d == 2 else self.coefficients
        # Images are copied whole, which is many times faster than a list of parameters.
        images = [sitk.GetImageFromArray(nodes[..., axis].astype(np.float64), isVector=False) for axis in range(d)]
        deformation = sitk.BSplineTransform([self._placed(image) for image in images], 3)
        return sitk.CompositeTransform([to_transform(self.linear, d), deformation])


@cache
def _least_squares_grid(counts: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, ...], list[np.ndarray]]:
    """Positions all over a lattice, the shape of their grid, and the matrices from values there to coefficients."""
    lines = [np.linspace(1, count - 2, 2 * count - 3) if count > 1 else np.zeros(1) for count in counts]
    positions = np.stack(np.meshgrid(*lines[::-1], indexing="ij")[::-1], axis=-1)
    fits = [np.linalg.pinv(node_weights(line, count)) for line, count in zip(lines, counts, strict=True)]
    return positions.reshape(-1, 3), positions.shape[:3], fits
