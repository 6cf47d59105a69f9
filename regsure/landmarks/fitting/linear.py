"""Rigid, similarity and affine maps, fitted to pairs of points.

Each is held as a d by (d + 1) array of coefficients that multiplies a point's design row. A model narrower than affine
is a set of directions in which those coefficients may move, so one set of normal equations serves all three.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsure.transforms.point_fit import best_matrix, nearest_rotation

Array = NDArray[Any]

FLAT = 3e-4  # A spread this far below the widest one is only the rounding of a file.


def parameter_count(model: str, dimensions: int) -> int:
    rigid = dimensions * (dimensions + 1) // 2
    return {"rigid": rigid, "similarity": rigid + 1, "affine": 2 * rigid}[model]


def widths(points: Array) -> Array:
    """The root-mean-square spread of points along each of their principal axes, widest first."""
    return np.linalg.svd(points - points.mean(axis=0), compute_uv=False) / np.sqrt(len(points))


class Design:
    """The fixed landmarks, centred and scaled so that no result depends on their origin or unit."""

    def __init__(self, fixed: Array) -> None:
        self.count, self.dimensions = fixed.shape
        self.center = fixed.mean(axis=0)
        self.scale = float(np.sqrt(np.sum((fixed - self.center) ** 2) / self.count))
        self.rows = self.rows_at(fixed)
        self.gram = self.rows.T @ self.rows

    def rows_at(self, points: Array) -> Array:
        rows = np.ones((len(points), self.dimensions + 1))
        rows[:, 1:] = (points - self.center) / self.scale
        return rows

    def information(self, weight: Array) -> Array:
        """The Fisher information of the coefficients, under noise whose inverse covariance is `weight`."""
        size = len(weight) * len(self.gram)
        return (weight[:, None, :, None] * self.gram[None, :, None, :]).reshape(size, size)


@dataclass(frozen=True)
class LinearMap:
    design: Design
    coefficients: Array

    def __call__(self, points: Array) -> Array:
        return self.design.rows_at(points) @ self.coefficients.T

    @property
    def matrix(self) -> Array:
        return self.coefficients[:, 1:] / self.design.scale

    @property
    def offset(self) -> Array:
        return self.coefficients[:, 0] - self.matrix @ self.design.center

    @property
    def fitted(self) -> Array:
        return self.design.rows @ self.coefficients.T


@cache
def _generators(dimensions: int) -> Array:
    """An orthonormal basis of the d by d matrices: the turns, then the uniform scaling, then the other strains."""
    unit = np.eye(dimensions)
    corners = [np.outer(unit[i], unit[j]) for i, j in combinations(range(dimensions), 2)]
    stretches = [np.diag(np.r_[np.ones(k), -k, np.zeros(dimensions - k - 1)]) for k in range(1, dimensions)]
    basis = np.array([*(c - c.T for c in corners), unit, *(c + c.T for c in corners), *stretches])
    return basis / np.linalg.norm(basis, axis=(1, 2), keepdims=True)


def directions(rotation: Array) -> Array:
    """Columns of coefficient changes about a rotation. Each model's are the first `parameter_count` of them."""
    dimensions = len(rotation)
    changes = np.zeros((dimensions * (dimensions + 1), dimensions, dimensions + 1))
    changes[:dimensions, :, 0] = np.eye(dimensions)
    changes[dimensions:, :, 1:] = _generators(dimensions) @ rotation
    return changes.reshape(len(changes), -1).T


def fit_linear(design: Design, moving: Array, model: str, weight: Array | None = None) -> LinearMap:
    """Least squares, weighted by the inverse noise covariance if one is given."""
    center = moving.mean(axis=0)
    products = (moving - center).T @ design.rows[:, 1:] * design.scale
    matrix = best_matrix(products, design.gram[1:, 1:] * design.scale**2, model)
    fit = LinearMap(design, np.column_stack([center, matrix * design.scale]))
    # In an affine fit every axis has the same regressors, so the weight has no effect.
    return fit if weight is None or model == "affine" else _refine(fit, moving, model, weight)


def residuals_of(fixed: Array, moving: Array, model: str) -> Array:
    """What plain least squares leaves of each moving point."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    return y - x @ best_matrix(y.T @ x, x.T @ x, model).T


def fit_without_each(fixed: Array, moving: Array, model: str, pairs: NDArray[np.intp]) -> tuple[Array, Array]:
    """For each of `pairs`, its offset from the fit to all the others, and the sum of squares that this fit leaves."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    share = len(x) / (len(x) - 1)
    products = y.T @ x - share * y[pairs, :, None] * x[pairs, None, :]
    gram = x.T @ x - share * x[pairs, :, None] * x[pairs, None, :]
    matrices = best_matrix(products, gram, model)
    offsets = share * (y[pairs] - np.einsum("nij,nj->ni", matrices, x[pairs]))
    return offsets, misfit(matrices, products, gram, np.vdot(y, y) - share * np.sum(y[pairs] ** 2, axis=1))


def misfit(matrices: Array, products: Array, gram: Array, squares: Array | float) -> Array:
    """The sum of squares that each matrix leaves of the moving points' own, down to where rounding takes over."""
    left = squares + np.sum(matrices * (matrices @ gram - 2 * products), axis=(-2, -1))
    return np.maximum(left, 1e-12 * np.max(squares) + 1e-300)


def _refine(fit: LinearMap, moving: Array, model: str, weight: Array) -> LinearMap:
    """Gauss-Newton steps from the closed form for round noise."""
    design, information = fit.design, fit.design.information(weight)
    residuals = moving - fit.fitted
    cost = np.vdot(residuals @ weight, residuals)
    for _ in range(20):
        free = directions(nearest_rotation(fit.matrix))[:, : parameter_count(model, design.dimensions)]
        gradient = free.T @ (weight @ residuals.T @ design.rows).ravel()
        step = (free @ np.linalg.solve(free.T @ information @ free, gradient)).reshape(fit.coefficients.shape)
        moved = fit.coefficients + step
        allowed = best_matrix(moved[:, 1:] / design.scale, np.eye(design.dimensions), model)
        trial = LinearMap(design, np.column_stack([moved[:, 0], allowed * design.scale]))
        residuals = moving - trial.fitted
        trial_cost = np.vdot(residuals @ weight, residuals)
        if trial_cost >= cost:
            break
        fit, gain, cost = trial, cost - trial_cost, trial_cost
        if gain < 1e-8 * cost:
            break
    return fit
