"""A cubic B-spline deformation followed by a linear transform. Needs only numpy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

# Row k holds the four node weights' coefficients of t**k, for a point at t between the middle two nodes.
_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def node_weights(positions: np.ndarray, count: int, *, slope: bool = False) -> np.ndarray:
    """The (positions, count) matrix that evaluates a row of `count` nodes, or its slope, at lattice positions."""
    if count == 1:
        return np.full((len(positions), 1), 0.0 if slope else 1.0)
    inside = np.clip(positions, 1, count - 2)
    cells = np.minimum(inside.astype(int), count - 3)
    powers = (inside - cells)[:, None] ** np.arange(4)
    weights = (powers[:, :3] * (1, 2, 3)) @ _POWERS[1:] if slope else powers @ _POWERS
    matrix = np.zeros((len(positions), count))
    np.put_along_axis(matrix, cells[:, None] + np.arange(-1, 3), weights, axis=1)
    return matrix


def along_axes(matrices: Sequence[np.ndarray], field: np.ndarray) -> np.ndarray:
    """Apply one matrix to each of the last three axes of `field`; the matrices come in x, y, z order."""
    along_x, along_y, along_z = (matrix.astype(field.dtype) for matrix in matrices)
    *leading, depth, height, width = field.shape
    planes = (along_z @ field.reshape(*leading, depth, -1)).reshape(*leading, -1, height, width)
    return along_y @ (planes @ along_x.T)


@dataclass(frozen=True, eq=False)
class BSpline:
    """The mapping x -> linear(x + u(x)), where u is a cubic B-spline over the fixed image.

    u is defined from the second node to the last but one, and keeps its edge value beyond.
    """

    coefficients: np.ndarray  # (z, y, x, 3) displacements in mm. In 2D there is one slice, and no z displacement.
    to_world: np.ndarray  # 4x4, from (x, y, z) node indices.
    linear: np.ndarray  # 4x4, from fixed to moving points.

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

    @cached_property
    def counts(self) -> np.ndarray:
        """Nodes along x, y and z."""
        return np.array(self.coefficients.shape[2::-1])

    @cached_property
    def spacing(self) -> np.ndarray:
        """Between nodes along x, y and z, in mm."""
        return np.linalg.norm(self.to_world[:3, :3], axis=0)

    @cached_property
    def to_lattice(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)

    @property
    def dimension(self) -> int:
        return 2 if len(self.coefficients) == 1 else 3

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        """The same lattice and linear transform with other coefficients, which may be a flat row."""
        return replace(self, coefficients=np.asarray(coefficients, float).reshape(self.coefficients.shape))

    def refined(self, spacing: float) -> Self:
        """Exactly the same mapping, with the node spacing halved along each axis where that is nearer `spacing`."""
        coefficients, to_old = self.coefficients, np.eye(4)
        for axis in range(self.dimension):
            while self.spacing[axis] * to_old[axis, axis] > spacing * np.sqrt(2):
                old = np.moveaxis(coefficients, 2 - axis, 0)
                new = np.empty((2 * len(old) - 3, *old.shape[1:]))
                new[0::2] = (old[:-1] + old[1:]) / 2
                new[1::2] = (old[:-2] + 6 * old[1:-1] + old[2:]) / 8
                coefficients = np.moveaxis(new, 0, 2 - axis)
                to_old[axis, axis] /= 2
                to_old[axis, 3] += to_old[axis, axis]
        return replace(self, coefficients=np.ascontiguousarray(coefficients), to_world=self.to_world @ to_old)

    def positions_of(self, shape: Sequence[int], to_world: np.ndarray) -> list[np.ndarray]:
        """The lattice positions of a (z, y, x) grid's columns, rows and slices. Its axes must be the lattice's."""
        matrix = self.to_lattice @ to_world
        steps = np.diag(matrix)[:3]
        if not np.allclose(matrix[:3, :3] / steps, np.eye(3), atol=1e-5):
            raise ValueError("The grid is not parallel to the B-spline's lattice.")
        return [matrix[axis, 3] + steps[axis] * np.arange(size) for axis, size in enumerate(shape[::-1])]

    def displacements_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """u at every voxel of a grid parallel to the lattice: float32 (3, z, y, x), in mm."""
        positions = self.positions_of(shape, to_world)
        weights = [node_weights(*axis) for axis in zip(positions, self.counts, strict=True)]
        return along_axes(weights, np.moveaxis(self.coefficients, -1, 0).astype(np.float32, order="C"))

    def jacobians_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """The whole mapping's local change of volume (of area in 2D) on a grid parallel to the lattice."""
        positions = self.positions_of(shape, to_world)
        return lattice_jacobians(self.in_lattice_units(), positions) * abs(np.linalg.det(self.linear))

    def in_lattice_units(self) -> np.ndarray:
        """The coefficients as (3, z, y, x), in nodes along the lattice's own axes."""
        return np.tensordot(self.to_lattice[:3, :3], self.coefficients, (1, 3))


def lattice_jacobians(displacements: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """det(I + grad u) for (3, ..., z, y, x) coefficients in lattice units, at x, y and z lattice positions."""
    axes = list(zip(positions, displacements.shape[:-4:-1], strict=True))
    values, slopes = ([node_weights(*axis, slope=slope) for axis in axes] for slope in (False, True))
    a, b, c = (along_axes([*values[:axis], slopes[axis], *values[axis + 1 :]], displacements) for axis in range(3))
    a[0] += 1
    b[1] += 1
    c[2] += 1
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])
