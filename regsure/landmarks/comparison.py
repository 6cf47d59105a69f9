"""Two other ways to size the ellipsoids, for comparison: leave-one-out, and the published formulas."""

import numpy as np
from scipy import special

from regsure.errors import InputError
from regsure.landmarks.fitting.linear import DesignMatrix, fit_linear, fit_without_each, parameter_count, tangent_basis
from regsure.landmarks.fitting.noise import NoiseShape
from regsure.landmarks.fitting.thin_plate import BendingModes, SplinePosterior

_ALTERNATIONS = 8  # Between the noise and a rigid motion, towards their maximum likelihood.
_RIDGE = 1e-12  # Keeps the covariance of flat or exact residuals invertible.


def leave_one_out_radius(fixed: np.ndarray, moving: np.ndarray, model: str, confidence: float) -> float:
    """That quantile of the errors made on each pair by the fit to the others: one radius for every place."""
    count, dimensions = fixed.shape
    needed = dimensions + (1 if model in ("rigid", "similarity") else 2)
    if count < needed:
        raise InputError(f"Leave-one-out needs at least {needed} pairs for the {model} model. Add {needed - count}.")
    if model == "thin-plate":
        offsets = SplinePosterior(BendingModes(fixed, moving), NoiseShape(np.eye(dimensions))).leave_one_out_residuals
    else:
        offsets, _ = fit_without_each(fixed, moving, model, np.arange(count))
    return float(np.quantile(np.linalg.norm(offsets, axis=1), confidence))


def published_shapes(
    fixed: np.ndarray, moving: np.ndarray, model: str, targets: np.ndarray, confidence: float, *, observed: bool
) -> np.ndarray:
    """The regions of Potier and others (2021): regression for affine, the Cramér-Rao bound for rigid.

    As in their software, both take the noise from the fit's own residuals and use Hotelling's quantile.
    """
    count, dimensions = fixed.shape
    if model not in ("rigid", "affine"):
        raise InputError(f"The published method covers the rigid and affine models, not {model}. Choose one of them.")
    if count <= 2 * dimensions:
        needed = 2 * dimensions + 1
        raise InputError(f"The published method needs at least {needed} pairs in {dimensions}D. Add {needed - count}.")
    design = DesignMatrix(fixed)
    dof = count - dimensions - 1
    weight = np.eye(dimensions)
    for _ in range(_ALTERNATIONS if model == "rigid" else 1):
        fit = fit_linear(design, moving, model, weight)
        residuals = moving - fit.fitted
        noise = residuals.T @ residuals / dof
        noise += (_RIDGE * np.trace(noise) + _RIDGE**2 * design.scale**2) * np.eye(dimensions)
        weight = np.linalg.inv(noise)
    basis = tangent_basis(fit.matrix if model == "rigid" else np.eye(dimensions))[
        :, : parameter_count(model, dimensions)
    ]
    bound = np.linalg.inv(basis.T @ design.information(weight) @ basis)
    jacobians = np.einsum("iak,na->nik", basis.reshape(dimensions, dimensions + 1, -1), design.rows_at(targets))
    hotelling_dof = count - 2 * dimensions
    hotelling = dimensions * dof / hotelling_dof * special.fdtri(dimensions, hotelling_dof, confidence)
    covariances = jacobians @ bound @ jacobians.transpose(0, 2, 1)
    return hotelling * (covariances + noise if observed else covariances)
