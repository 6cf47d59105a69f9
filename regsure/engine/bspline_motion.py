"""The B-spline as a motion model: it maps fixed points and pulls their derivatives back to its coefficients."""

from functools import reduce
from operator import iadd

import numpy as np

from regsure.engine.bspline import BSpline
from regsure.engine.bspline_kernels import evaluate, locate, spread
from regsure.engine.bspline_penalties import bending, folding, variation
from regsure.imaging.volume import apply_matrix
from regsure.threads import map_threads, split_rows

_POINTS_PER_TASK = 30_000
_MOST_TASKS = 2  # Each fills a lattice of its own, which must then be added up.
_FOLDING_WEIGHT = 30.0
_INVERSE_TOLERANCE = 1e-4  # In node spacings.


class BSplineMotion:
    """Moves one set of (n, 3) points. The parameters are the spline's coefficients as a flat row, in mm.

    Only the lattice and the linear part of `spline` count, so one model serves any number of fits and threads.
    """

    def __init__(self, spline: BSpline, points: np.ndarray) -> None:
        self.spline = spline
        self._rotation = spline.linear[:3, :3]
        self._base = apply_matrix(spline.linear, points).astype(np.float32)
        self._corners = np.empty(len(points), np.int32)
        self._weights = np.empty((len(points), 3, 4), np.float32)
        locate(apply_matrix(spline.to_lattice, points).astype(np.float32), spline.counts, self._corners, self._weights)

    def map(self, parameters: np.ndarray) -> np.ndarray:
        """The points' moving positions, float32 (n, 3)."""
        nodes = self._empty_nodes()
        nodes.reshape(-1, 4)[:, :3] = parameters.reshape(-1, 3) @ self._rotation.T
        mapped = np.empty_like(self._base)
        split_rows(
            evaluate, len(mapped), nodes, self._corners, self._weights, self._base, mapped, grain=_POINTS_PER_TASK
        )
        return mapped

    def pull_back(self, derivatives: np.ndarray) -> np.ndarray:
        """A cost's derivative by the parameters, from its (n, 3) derivative by the mapped points."""
        values = np.ascontiguousarray(derivatives, np.float32)
        count = len(self._base)
        tasks = min(max(count // _POINTS_PER_TASK, 1), _MOST_TASKS)

        def part(index: int) -> np.ndarray:
            nodes = self._empty_nodes()
            spread(count * index // tasks, count * (index + 1) // tasks, nodes, self._corners, self._weights, values)
            return nodes

        gradient = reduce(iadd, map_threads(part, range(tasks))).reshape(-1, 4)[:, :3] @ self._rotation
        gradient[:, self.spline.dimension :] = 0
        return gradient.ravel()

    def penalty(self, parameters: np.ndarray, stiffness: float, tension: float = 0.0) -> tuple[float, np.ndarray]:
        """The price of the deformation, and its derivative.

        It is `stiffness` (mm²) times the mean bending energy, `tension` times the total variation, and a barrier
        against folds.
        """
        coefficients = np.ascontiguousarray(parameters, float).reshape(self.spline.coefficients.shape)
        gradient = np.zeros_like(coefficients)
        axes = np.ascontiguousarray(self.spline.to_world[:3, :3])
        cost = bending(coefficients, self.spline.spacing, float(stiffness), gradient)
        cost += folding(coefficients, axes, np.linalg.det(axes), _FOLDING_WEIGHT, gradient)
        if tension:
            cost += variation(coefficients, self.spline.to_lattice, float(tension), gradient)
        gradient[..., self.spline.dimension :] = 0
        return cost, gradient.ravel()

    def _empty_nodes(self) -> np.ndarray:
        return np.zeros((*self.spline.coefficients.shape[:3], 4), np.float32)


def map_points(spline: BSpline, points: np.ndarray) -> np.ndarray:
    """Where (n, 3) fixed points go."""
    return BSplineMotion(spline, points).map(spline.coefficients)


def invert_points(spline: BSpline, points: np.ndarray) -> np.ndarray:
    """The fixed points that go to these (n, 3) moving points, by damped Newton steps. The spline must not fold."""
    bend = BSpline(spline.coefficients, spline.to_world, np.eye(4))
    unit = spline.spacing[: spline.dimension].min()
    targets = apply_matrix(np.linalg.inv(spline.linear), points)
    found = targets.copy()
    misses = map_points(bend, found) - targets
    damping = np.ones(len(found))
    for _ in range(100):
        active = np.flatnonzero(np.linalg.norm(misses, axis=1) > _INVERSE_TOLERANCE * unit)
        if not len(active):
            break
        here, miss = found[active], misses[active]
        columns = [map_points(bend, here + step) - map_points(bend, here - step) for step in np.eye(3) * unit / 20]
        jacobians = np.stack(columns, axis=-1) / (unit / 10)
        trial = here - damping[active, None] * np.linalg.solve(jacobians, miss[..., None])[..., 0]
        new_miss = map_points(bend, trial) - targets[active]
        better = np.linalg.norm(new_miss, axis=1) < np.linalg.norm(miss, axis=1)
        found[active[better]], misses[active[better]] = trial[better], new_miss[better]
        damping[active] = np.minimum(damping[active] * np.where(better, 2, 0.25), 1)
    return found
