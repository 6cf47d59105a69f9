"""The localisation error of the moving landmarks: its size, its shape and the weight of its tails."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

# Chosen on simulations and on the AFIDs raters; Testing/Benchmarks/landmark_coverage.py measures their effect.
_CHANCE_ANISOTROPY = 2.0  # Residuals count as round until Mauchly's statistic is this many times its mean.
_CHANCE_KURTOSIS = 0.25  # Standard errors of kurtosis that are put down to chance.
_UNSEEN_TAIL = 2.5  # A short list understates a heavy tail, so its kurtosis costs this much more freedom.

_LEAST_VARIANCE = 1e-6  # Of the largest, which keeps an estimated shape invertible.
_NO_RESIDUAL = 1e-6  # Residuals with a mean squared Mahalanobis length below this are rounding, and have no tails.


@dataclass(frozen=True)
class NoiseShape:
    matrix: np.ndarray  # Proportional to the covariance.
    empirical_weight: float = 0.0  # How far it follows the residuals: 0 is round or given, 1 is their own covariance.
    known: bool = False  # The matrix is the covariance itself.


@dataclass(frozen=True)
class LocalizationNoise:
    covariance: np.ndarray
    dof: float  # Of its size; infinite when it was given.
    empirical_weight: float = 0.0  # As in NoiseShape.
    excess_kurtosis: float = 0.0  # Beyond a Gaussian's, as a share of the Gaussian's.
    bending_share: float = 0.0  # The share of it that may be bending, which moves true positions too.
    dimensions: int = 0  # In which it was measured, if that is fewer than the covariance has.

    def quantile(self, confidence: float, *, tails: bool) -> float:
        """The squared Mahalanobis distance that holds an error with this confidence.

        One landmark's error has the `tails`. The error of a fit, which averages many, does not.
        """
        dimensions = self.dimensions or len(self.covariance)
        # An estimated shape moves the distribution from the F of a round error towards Hotelling's (1931) T².
        hotelling_dof = max(self.dof / dimensions - dimensions + 1, 1.0)
        inverse_dof = (1 - self.empirical_weight) / self.dof + self.empirical_weight / hotelling_dof
        scale = 1 + self.empirical_weight * (dimensions - 1) / hotelling_dof
        gaussian = scale * _f_quantile(dimensions, inverse_dof, confidence)
        if not tails or self.excess_kurtosis == 0:
            return gaussian
        student_dof = 4 + 2 / self.excess_kurtosis  # Of the Student distribution with this kurtosis.
        inverse_dof += 1 / student_dof + _UNSEEN_TAIL * self.excess_kurtosis * dimensions / self.dof
        return max(gaussian, scale * (1 - 2 / student_dof) * _f_quantile(dimensions, inverse_dof, confidence))


def _f_quantile(dimensions: int, inverse_dof: float, confidence: float) -> float:
    """The quantile of d * F(d, dof), which is chi-squared for an infinite dof."""
    if inverse_dof == 0:
        return float(special.chdtri(dimensions, 1 - confidence))
    return float(dimensions * special.fdtri(dimensions, 1 / inverse_dof, confidence))


def squared_mahalanobis(offsets: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For (n, d) offsets, under one covariance or one for each offset."""
    return np.einsum("...i,...ij,...j->...", offsets, np.linalg.inv(covariance), offsets)


def estimate_shape(residuals: np.ndarray, dof: float, *, shrink: bool) -> NoiseShape:
    """The shape of (n, d) residuals that have `dof` degrees of freedom in all.

    With `shrink`, it is pulled towards round as far as chance could explain it, by Mauchly's (1940) sphericity test.
    """
    dimensions = residuals.shape[1]
    round_shape = NoiseShape(np.eye(dimensions))
    dof_per_axis = dof / dimensions
    needed_dof = dimensions + 0.5 if shrink else dimensions - 0.5  # The test takes one more than the estimate.
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    if dof_per_axis < needed_dof or variances[-1] <= 0:
        return round_shape
    variances = np.maximum(variances / variances[-1], _LEAST_VARIANCE)
    weight = 1.0
    if shrink:
        corrected_dof = dof_per_axis - (2 * dimensions**2 + dimensions + 2) / (6 * dimensions)
        mauchly = corrected_dof * (dimensions * np.log(variances.mean()) - np.log(variances).sum())
        by_chance = _CHANCE_ANISOTROPY * (dimensions * (dimensions + 1) / 2 - 1)
        if mauchly <= by_chance:
            return round_shape
        weight = float(1 - by_chance / mauchly)
    return NoiseShape((axes * variances**weight) @ axes.T, weight)


def with_tails(noise: LocalizationNoise, residuals: np.ndarray) -> LocalizationNoise:
    """The noise with the tails that (n, d) residuals show, by Mardia's (1970) multivariate kurtosis."""
    count, dimensions = residuals.shape
    squares = squared_mahalanobis(residuals, noise.covariance)
    if squares.mean() < _NO_RESIDUAL:
        return noise
    excess = np.mean(squares**2) / np.mean(squares) ** 2 * dimensions / (dimensions + 2) - 1
    standard_error = np.sqrt(8 / (dimensions * (dimensions + 2) * count))
    return replace(noise, excess_kurtosis=max(0.0, float(excess - _CHANCE_KURTOSIS * standard_error)))
