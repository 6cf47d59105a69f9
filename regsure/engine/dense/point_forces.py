"""A cost at scattered points as forces on a field's nodes. Any measure, and any guidance, reaches the field so."""

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled
from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import blend, cell_strides, locate
from regsure.threads import split_rows

_POINTS_PER_THREAD = 20_000


@compiled
def _displace(
    start: int,
    stop: int,
    field: np.ndarray,
    cells: np.ndarray,
    fractions: np.ndarray,
    to_moving: np.ndarray,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """`base` plus the field at each located point, turned by the 3x3 matrix `to_moving`."""
    flat, strides = field.reshape(-1), cell_strides(field.shape, 3)
    for point in range(start, stop):
        i = uint64(point)
        first, fx, fy, fz = uint64(cells[i]) * uint64(3), fractions[0, i], fractions[1, i], fractions[2, i]
        x = blend(flat, first, strides, fx, fy, fz)[0]
        y = blend(flat, first + uint64(1), strides, fx, fy, fz)[0]
        z = blend(flat, first + uint64(2), strides, fx, fy, fz)[0]
        for axis in range(3):
            out[i, axis] = base[i, axis] + to_moving[axis, 0] * x + to_moving[axis, 1] * y + to_moving[axis, 2] * z


@compiled
def _spread(forces: np.ndarray, cells: np.ndarray, fractions: np.ndarray, values: np.ndarray) -> None:
    """The transpose of the interpolation: add each point's value to the corners of its cell."""
    flat, one = forces.reshape(-1), float32(1)
    along_x, along_y, along_z = cell_strides(forces.shape, 3)
    for i in range(len(cells)):
        first, fx, fy, fz = uint64(cells[i]) * uint64(3), fractions[0, i], fractions[1, i], fractions[2, i]
        for edge, weight in (
            (first, (one - fy) * (one - fz)),
            (first + along_y, fy * (one - fz)),
            (first + along_z, (one - fy) * fz),
            (first + along_y + along_z, fy * fz),
        ):
            for axis in range(3):
                flat[edge + uint64(axis)] += weight * (one - fx) * values[i, axis]
                flat[edge + along_x + uint64(axis)] += weight * fx * values[i, axis]


class PointForces:
    """For a field of `shape` (z, y, x) whose nodes lie at `to_world`, followed by the linear pose `matrix`."""

    def __init__(self, term: PointTerm, shape: tuple[int, int, int], to_world: np.ndarray, matrix: np.ndarray) -> None:
        self._term = term
        self._base = apply_matrix(matrix, term.points).astype(np.float32)
        self._mapped = np.empty_like(self._base)
        self._to_moving = (matrix @ to_world)[:3, :3].astype(np.float32)
        positions = np.clip(apply_matrix(np.linalg.inv(to_world), term.points), 0, np.array(shape[::-1]) - 1)
        self._cells, self._fractions = np.empty(len(positions), uint32), np.empty((3, len(positions)), float32)
        locate(np.eye(4, dtype=np.float32), positions.astype(np.float32), shape, self._cells, self._fractions)

    def add_to(self, forces: np.ndarray, field: np.ndarray) -> None:
        """Add minus the cost's derivative by each node's displacement."""
        located = self._cells, self._fractions
        split_rows(
            _displace,
            len(self._base),
            field,
            *located,
            self._to_moving,
            self._base,
            self._mapped,
            grain=_POINTS_PER_THREAD,
        )
        derivatives = np.asarray(self._term.cost(self._mapped)[1], np.float32)
        _spread(forces, *located, derivatives @ (self._to_moving * np.float32(-self._term.weight)))
