"""Fitting a B-spline: to a similarity measure, or to points whose partners are known."""

from collections.abc import Callable

import numpy as np

from regsure.engine.deformable.bspline_motion import BSplineMotion
from regsure.engine.optimizers import OPTIMIZERS, Schedule
from regsure.transforms.bspline import BSpline

# Takes the points' moving positions; gives a cost and its derivative by each.
PointCost = Callable[[np.ndarray], tuple[float, np.ndarray]]

_ROUNDING = 0.5  # In units. Below it a distance is rounded off, so that it has a derivative at zero.


def fit_spline(
    spline: BSpline,
    points: np.ndarray,
    cost: PointCost,
    schedule: Schedule,
    *,
    stiffness: float,
    tension: float = 0.0,
    optimizer: str = "newton",
) -> BSpline:
    """Starting from `spline`, minimise the points' cost plus the penalty of `BSplineMotion`."""
    motion = BSplineMotion(spline, points)

    def objective(parameters: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, derivatives = cost(motion.map(parameters[0]))
        penalty, gradient = motion.penalty(parameters[0], stiffness, tension)
        return np.array([value + penalty]), (gradient + motion.pull_back(derivatives))[None]

    return spline.with_coefficients(OPTIMIZERS[optimizer](objective, spline.coefficients.reshape(1, -1), schedule)[0])


def distance_cost(targets: np.ndarray, weights: np.ndarray, unit: float) -> PointCost:
    """The weighted sum of distances to the targets, in `unit`s. Unsquared, so a wrong target pulls little."""

    def cost(mapped: np.ndarray) -> tuple[float, np.ndarray]:
        misses = (mapped - targets) / unit
        lengths = np.sqrt(np.einsum("ij,ij->i", misses, misses) + _ROUNDING**2)
        return float(np.sum(weights * lengths)), misses * (weights / lengths / unit)[:, None]

    return cost
