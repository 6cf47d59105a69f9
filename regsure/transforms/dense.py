"""The dense form of a transform: a displacement field, interpolated linearly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.transforms.bspline_basis import along_axes, in_lattice_units, lattice_jacobians, linear_weights
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.folding import LEAST_JACOBIAN, faded
from regsure.transforms.itk import to_transform
from regsure.transforms.transform import PointMapping

# A sealed field's displacements are rounded to about this part of the node spacing. That is far below what any image
# resolves, and lets the file shrink to a sixth.
_PRECISION = 1 / 128


@dataclass(frozen=True, eq=False)
class DenseField(LatticeTransform):
    """u is linear between the nodes, and keeps its edge value beyond them. Its fold test needs numba."""

    def displacements(self, points: np.ndarray) -> np.ndarray:
        return self._interpolated(apply_matrix(self.to_lattice, points), order=1, margin=0)

    def displacements_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """The grid must be parallel to the lattice."""
        weights = [linear_weights(*axis) for axis in zip(self.positions_of(shape, to_world), self.counts, strict=True)]
        components = np.moveaxis(self.coefficients, -1, 0)[: self.dimension]
        return along_axes(weights, components.astype(np.float32, order="C"))

    def volume_changes_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        displacements = in_lattice_units(self.coefficients, self.to_lattice).astype(np.float32)
        jacobians = lattice_jacobians(displacements, self.positions_of(shape, to_world), linear_weights)
        return jacobians * abs(np.linalg.det(self.linear))

    def approximating(self, mapping: PointMapping, linear: np.ndarray) -> Self:
        """It agrees with the mapping at the nodes."""
        nodes = apply_matrix(self.to_world, grid_indices(self.coefficients.shape[:3]))
        displacements = apply_matrix(np.linalg.inv(linear), mapping(nodes)) - nodes
        return replace(self, linear=linear).with_coefficients(displacements)

    def folds(self) -> bool:
        from regsure.transforms.dense_folding import unproved_cells

        return bool(unproved_cells(self.coefficients, self.to_world, 0.0).any())

    def sealed(self) -> Self:
        from regsure.transforms.dense_folding import unfold

        if not np.isfinite(self.coefficients).all():
            raise ValueError("The field's displacements are not finite.")
        coefficients, to_world = self.coefficients, self.to_world
        if any(np.take(coefficients, [0, -1], axis=2 - axis).any() for axis in range(self.dimension)):
            coefficients, to_world = faded(coefficients, to_world, still_layers=1)
        quantum = 2.0 ** np.floor(np.log2(_PRECISION * self.spacing[: self.dimension].min()))
        coefficients = np.round(np.asarray(coefficients, float) / quantum) * quantum + 0.0  # Adding 0 turns -0 into 0.
        unfold(coefficients, to_world, LEAST_JACOBIAN, quantum)
        return replace(self, coefficients=coefficients, to_world=to_world)

    def to_itk(self) -> sitk.Transform:
        vectors = self.coefficients[0, ..., :2] if self.dimension == 2 else self.coefficients
        field = self._placed(sitk.GetImageFromArray(np.asarray(vectors, float), isVector=True))
        return sitk.CompositeTransform(
            [to_transform(self.linear, self.dimension), sitk.DisplacementFieldTransform(field)]
        )
