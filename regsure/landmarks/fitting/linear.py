"""Rigid, similarity and affine maps, fitted to pairs of points.

Each is held as a d by (d + 1) array of coefficients that multiplies a point's design row. A model narrower than affine
is a set of directions in which those coefficients may move, so one set of normal equations serves all three.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from regsure.transforms.point_fit import best_matrix, nearest_rotation

FLAT = 3e-4  # A spread this far below the widest one is only the rounding of a file.
TINY = 1e-300  # Keeps a divisor or a logarithm's argument from being 0, and changes no other number.

_ROUNDING_OF_EXTENT = 1e-9  # What the arithmetic of a fit may lose,
_ROUNDING_OF_COORDINATE = 1e-14  # and what a coordinate far from the origin has lost already.
_ROUNDING_OF_SQUARES = 1e-12  # A difference of sums of squares below this downdate of them means nothing.
_MOST_STEPS = 20  # Of Gauss-Newton, which needs three or four.
_CONVERGED = 1e-8  # A step that lowers the cost by a smaller downdate is the last.


def parameter_count(model: str, dimensions: int) -> int:
    rigid = dimensions * (dimensions + 1) // 2
    return {"rigid": rigid, "similarity": rigid + 1, "affine": 2 * rigid}[model]


def principal_spreads(points: np.ndarray) -> np.ndarray:
    """The root-mean-square spread of points along each of their principal axes, widest first."""
    return np.linalg.svd(points - points.mean(axis=0), compute_uv=False) / np.sqrt(len(points))


def rounding_error(points: np.ndarray) -> float:
    """A length below which differences between these coordinates mean nothing."""
    return float(_ROUNDING_OF_EXTENT * np.ptp(points, axis=0).max() + _ROUNDING_OF_COORDINATE * np.abs(points).max())


class DesignMatrix:
    """The fixed landmarks, centred and scaled so that no result depends on their origin or unit."""

    def __init__(self, fixed: np.ndarray) -> None:
        self.count, self.dimensions = fixed.shape
        self.center = fixed.mean(axis=0)
        self.scale = float(np.sqrt(np.sum((fixed - self.center) ** 2) / self.count))
        self.rows = self.rows_at(fixed)
        self.gram = self.rows.T @ self.rows

    def rows_at(self, points: np.ndarray) -> np.ndarray:
        """The regressors of (n, d) points: 1, and then the centred and scaled coordinates."""
        rows = np.ones((len(points), self.dimensions + 1))
        rows[:, 1:] = (points - self.center) / self.scale
        return rows

    def information(self, weight: np.ndarray) -> np.ndarray:
        """The Fisher information of the coefficients, under noise whose inverse covariance is `weight`."""
        size = len(weight) * len(self.gram)
        return (weight[:, None, :, None] * self.gram[None, :, None, :]).reshape(size, size)


@dataclass(frozen=True)
class LinearEstimate:
    """Maps a fixed point x to matrix @ x + offset."""

    design: DesignMatrix
    coefficients: np.ndarray  # (d, d + 1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.design.rows_at(points) @ self.coefficients.T

    @property
    def matrix(self) -> np.ndarray:
        return self.coefficients[:, 1:] / self.design.scale

    @property
    def offset(self) -> np.ndarray:
        return self.coefficients[:, 0] - self.matrix @ self.design.center

    @property
    def fitted(self) -> np.ndarray:
        return self.design.rows @ self.coefficients.T


@cache
def _generators(dimensions: int) -> np.ndarray:
    """An orthonormal basis of the d by d matrices: the turns, then the uniform scaling, then the other strains."""
    unit = np.eye(dimensions)
    corners = [np.outer(unit[i], unit[j]) for i, j in combinations(range(dimensions), 2)]
    stretches = [np.diag(np.r_[np.ones(k), -k, np.zeros(dimensions - k - 1)]) for k in range(1, dimensions)]
    turns = [corner - corner.T for corner in corners]
    shears = [corner + corner.T for corner in corners]
    basis = np.array([*turns, unit, *shears, *stretches])
    return basis / np.linalg.norm(basis, axis=(1, 2), keepdims=True)


def tangent_basis(rotation: np.ndarray) -> np.ndarray:
    """Columns of coefficient changes about a rotation. Each model's are the first `parameter_count` of them."""
    dimensions = len(rotation)
    changes = np.zeros((dimensions * (dimensions + 1), dimensions, dimensions + 1))
    changes[:dimensions, :, 0] = np.eye(dimensions)
    changes[dimensions:, :, 1:] = _generators(dimensions) @ rotation
    return changes.reshape(len(changes), -1).T


def fit_linear(
    design: DesignMatrix, moving: np.ndarray, model: str, weight: np.ndarray | None = None
) -> LinearEstimate:
    """Least squares (Umeyama, 1991, for rigid and similarity), weighted by an inverse noise covariance if given."""
    center = moving.mean(axis=0)
    products = (moving - center).T @ design.rows[:, 1:] * design.scale
    matrix = best_matrix(products, design.gram[1:, 1:] * design.scale**2, model)
    fit = LinearEstimate(design, np.column_stack([center, matrix * design.scale]))
    # In an affine fit every axis has the same regressors, so the weight has no effect.
    return fit if weight is None or model == "affine" else _weighted_fit(fit, moving, model, weight)


def residuals_of(fixed: np.ndarray, moving: np.ndarray, model: str) -> np.ndarray:
    """What plain least squares leaves of each moving point."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    return y - x @ best_matrix(y.T @ x, x.T @ x, model).T


def fit_without_each(
    fixed: np.ndarray, moving: np.ndarray, model: str, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `pairs`, its offset from the fit to all the others, and the sum of squares that this fit leaves."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    downdate = len(x) / (len(x) - 1)  # Taking a pair out of the centred sums also moves their centre.
    products = y.T @ x - downdate * y[pairs, :, None] * x[pairs, None, :]
    gram = x.T @ x - downdate * x[pairs, :, None] * x[pairs, None, :]
    matrices = best_matrix(products, gram, model)
    offsets = downdate * (y[pairs] - np.einsum("nij,nj->ni", matrices, x[pairs]))
    return offsets, residual_squares(matrices, products, gram, np.vdot(y, y) - downdate * np.sum(y[pairs] ** 2, axis=1))


def residual_squares(
    matrices: np.ndarray, products: np.ndarray, gram: np.ndarray, squares: np.ndarray | float
) -> np.ndarray:
    """The sum of squares that each matrix leaves of the moving points' own, down to where rounding takes over."""
    remaining = squares + np.sum(matrices * (matrices @ gram - 2 * products), axis=(-2, -1))
    return np.maximum(remaining, _ROUNDING_OF_SQUARES * np.max(squares) + TINY)


def _weighted_fit(fit: LinearEstimate, moving: np.ndarray, model: str, weight: np.ndarray) -> LinearEstimate:
    """Gauss-Newton steps from the closed form for round noise."""
    design = fit.design
    information = design.information(weight)
    residuals = moving - fit.fitted
    cost = np.vdot(residuals @ weight, residuals)
    for _ in range(_MOST_STEPS):
        free = tangent_basis(nearest_rotation(fit.matrix))[:, : parameter_count(model, design.dimensions)]
        gradient = free.T @ (weight @ residuals.T @ design.rows).ravel()
        step = (free @ np.linalg.solve(free.T @ information @ free, gradient)).reshape(fit.coefficients.shape)
        moved = fit.coefficients + step
        allowed = best_matrix(moved[:, 1:] / design.scale, np.eye(design.dimensions), model)
        trial = LinearEstimate(design, np.column_stack([moved[:, 0], allowed * design.scale]))
        residuals = moving - trial.fitted
        trial_cost = np.vdot(residuals @ weight, residuals)
        if trial_cost >= cost:
            break
        converged = cost - trial_cost < _CONVERGED * trial_cost
        fit = trial
        cost = trial_cost
        if converged:
            break
    return fit
