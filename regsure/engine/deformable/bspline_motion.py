"""The B-spline as a motion model: it maps fixed points and pulls their derivatives back to its coefficients."""

from functools import reduce
from operator import iadd

import numpy as np

from regsure.engine.deformable.bspline_kernels import evaluate, locate, spread
from regsure.engine.deformable.bspline_penalties import bending, folding, variation
from regsure.imaging.geometry import apply_matrix
from regsure.threads import map_threads, split_rows
from regsure.transforms.bspline import BSpline

_POINTS_PER_TASK = 30_000
_MOST_TASKS = 2  # Each fills a lattice of its own, which must then be added up.
_FOLDING_WEIGHT = 30.0  # Enough to outweigh any similarity that a fold could gain.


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
    """As `spline.map`, by the compiled kernels: in single precision, and faster for many thousands of points."""
    return BSplineMotion(spline, points).map(spline.coefficients)
