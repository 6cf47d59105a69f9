"""The posterior of a linear fit, which allows for a strain that its model leaves out."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from regsure.landmarks.fitting.linear import LinearEstimate, parameter_count, rounding_error, tangent_basis
from regsure.landmarks.fitting.noise import LocalizationNoise, NoiseShape
from regsure.landmarks.fitting.random_effect import effect_posterior
from regsure.transforms.point_fit import nearest_rotation

_NO_INFORMATION = 1e-12  # Of the largest information. Flat landmarks have none on a strain across their plane.


@dataclass(frozen=True)
class LinearPosterior:
    mean: LinearEstimate
    coefficient_covariance: np.ndarray  # (d, d + 1, d, d + 1)
    noise: LocalizationNoise
    residual_dof: float  # The degrees of freedom in the residuals of `mean`.
    strain_p: float  # The p-value of the narrow model within the wide one.
    noise_p: float  # The p-value of a given noise.

    def covariance(self, points: np.ndarray) -> np.ndarray:
        rows = self.mean.design.rows_at(points)
        return np.einsum("nijb,nb->nij", np.tensordot(rows, self.coefficient_covariance, (1, 1)), rows)

    def cross_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        rows_at, covariance = self.mean.design.rows_at, self.coefficient_covariance
        return np.einsum("na,iajb,mb->nmij", rows_at(first), covariance, rows_at(second), optimize=True)


@dataclass(frozen=True)
class _NestedRegression:
    """The residuals of a fit, regressed on its own parameters and on the strains that a wider model adds.

    Changes of the coefficients are flat, of length d * (d + 1). Variances are in units of the noise's shape matrix.
    """

    step: np.ndarray  # To the weighted least-squares fit of the narrow model.
    covariance: np.ndarray  # Of that fit.
    strains: np.ndarray  # The principal strains as columns, each without the part that the narrow model would absorb.
    information: np.ndarray  # On each strain; 0 where the landmarks cannot show it.
    scores: np.ndarray  # Of each strain.
    unexplained: float  # The weighted sum of squares that the wide model leaves.


def _regress(fit: LinearEstimate, moving: np.ndarray, narrow: str, wide: str, shape: NoiseShape) -> _NestedRegression:
    design = fit.design
    weight = np.linalg.inv(shape.matrix)
    residuals = moving - fit.fitted
    basis = tangent_basis(nearest_rotation(fit.matrix))[:, : parameter_count(wide, design.dimensions)]
    information = basis.T @ design.information(weight) @ basis
    gradient = basis.T @ (weight @ residuals.T @ design.rows).ravel()

    narrow_count = parameter_count(narrow, design.dimensions)
    own, extra = slice(narrow_count), slice(narrow_count, None)
    inverse = np.linalg.inv(information[own, own])
    step = basis[:, own] @ inverse @ gradient[own]
    covariance = basis[:, own] @ inverse @ basis[:, own].T

    absorbed = inverse @ information[own, extra]
    eigenvalues, eigenvectors = np.linalg.eigh(information[extra, extra] - information[extra, own] @ absorbed)
    strains = (basis[:, extra] - basis[:, own] @ absorbed) @ eigenvectors
    observable = eigenvalues > _NO_INFORMATION * information.max()
    eigenvalues = np.where(observable, eigenvalues, 0.0)
    scores = np.where(observable, eigenvectors.T @ (gradient[extra] - absorbed.T @ gradient[own]), 0.0)

    wide_step = step + strains[:, observable] @ (scores[observable] / eigenvalues[observable])
    remaining = residuals - design.rows @ wide_step.reshape(design.dimensions, -1).T
    rounding = design.count * np.trace(weight) * rounding_error(moving) ** 2  # Keeps exact pairs from giving 0.
    unexplained = float(np.vdot(remaining @ weight, remaining) + rounding)
    return _NestedRegression(step, covariance, strains, eigenvalues, scores, unexplained)


def linear_posterior(
    fit: LinearEstimate, moving: np.ndarray, narrow: str, wide: str, shape: NoiseShape, prior_odds: float
) -> LinearPosterior:
    """The posterior of a `narrow` fit, where the truth may be strained within the model `wide` with these odds."""
    regression = _regress(fit, moving, narrow, wide, shape)
    information, scores, unexplained = regression.information, regression.scores, regression.unexplained
    observable = information > 0
    strain_count = int(observable.sum())
    dof = moving.size - parameter_count(narrow, fit.design.dimensions)
    wide_dof = dof - strain_count
    noise_p = float(special.chdtrc(wide_dof, unexplained)) if shape.known and wide_dof else 1.0

    def posterior(
        step: np.ndarray, covariance: np.ndarray, variance: float, noise_dof: float, residual_dof: float, p: float
    ) -> LinearPosterior:
        size = fit.coefficients.shape
        mean = LinearEstimate(fit.design, fit.coefficients + step.reshape(size))
        noise = LocalizationNoise(variance * shape.matrix, noise_dof, shape.empirical_weight)
        return LinearPosterior(mean, covariance.reshape(*size, *size), noise, residual_dof, p, noise_p)

    if not strain_count:
        variance = 1.0 if shape.known else unexplained / dof
        noise_dof = np.inf if shape.known else dof
        return posterior(regression.step, variance * regression.covariance, variance, noise_dof, float(dof), 1.0)

    squares = scores[observable] / information[observable] * scores[observable]
    if shape.known:
        strain_p = float(special.chdtrc(strain_count, squares.sum()))
    else:
        strain_p = float(special.fdtrc(strain_count, wide_dof, squares.mean() / (unexplained / wide_dof)))

    # Each possible size of the strain shrinks its estimate as ridge regression does; the posterior averages them.
    effect = effect_posterior(
        information[observable], squares, unexplained, dof, prior_odds=prior_odds, noise_known=shape.known
    )
    gains = effect.ratios[:, None] / (1 + effect.ratios[:, None] * information)  # (ratio, strain)
    strain = effect.weights @ gains * scores
    deviations = gains * scores - strain
    within = np.diag(effect.variance * (effect.weights @ gains))
    between = (deviations.T * effect.weights) @ deviations
    strains = regression.strains
    step = regression.step + strains @ strain
    covariance = effect.variance * regression.covariance + strains @ (within + between) @ strains.T
    residual_dof = dof - float(np.sum(effect.weights @ (1 - (1 - gains * information) ** 2)))
    return posterior(step, covariance, effect.variance, effect.dof, residual_dof, strain_p)
