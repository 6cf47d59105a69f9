"""Fitting a B-spline: to a similarity measure, or to points whose partners are known."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regsure.engine.deformable.bspline_motion import BSplineMotion
from regsure.engine.optimizers import OPTIMIZERS, Schedule
from regsure.transforms.bspline import BSpline

_ROUNDING = 0.5  # In units. Below it a distance is rounded off, so that it has a derivative at zero.


class PointTerm(NamedTuple):
    """One term of a cost, which depends only on where some fixed points (n, 3) go."""

    points: np.ndarray
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]]  # From their moving positions; with its derivative by each.
    weight: float = 1.0

    def scaled(self, factor: float) -> "PointTerm":
        return self._replace(weight=self.weight * factor)


def fit_spline(
    spline: BSpline,
    terms: Sequence[PointTerm],
    schedule: Schedule,
    *,
    stiffness: float,
    tension: float = 0.0,
    optimizer: str = "newton",
) -> BSpline:
    """Starting from `spline`, minimise the terms plus the penalty of `BSplineMotion`."""
    motions = [BSplineMotion(spline, term.points) for term in terms]

    def objective(parameters: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, gradient = motions[0].penalty(parameters[0], stiffness, tension)
        for term, motion in zip(terms, motions, strict=True):
            cost, derivatives = term.cost(motion.map(parameters[0]))
            total += term.weight * cost
            gradient += term.weight * motion.pull_back(derivatives)
        return np.array([total]), gradient[None]

    return spline.with_coefficients(OPTIMIZERS[optimizer](objective, spline.coefficients.reshape(1, -1), schedule)[0])


def distance_term(points: np.ndarray, targets: np.ndarray, weights: np.ndarray, unit: float) -> PointTerm:
    """The weighted sum of distances to the targets, in `unit`s. Unsquared, so a wrong target pulls little."""

    def cost(mapped: np.ndarray) -> tuple[float, np.ndarray]:
        misses = (mapped - targets) / unit
        lengths = np.sqrt(np.einsum("ij,ij->i", misses, misses) + _ROUNDING**2)
        return float(np.sum(weights * lengths)), misses * (weights / lengths / unit)[:, None]

    return PointTerm(points, cost)
