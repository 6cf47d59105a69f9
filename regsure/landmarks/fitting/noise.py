"""The localisation error of the moving landmarks: its size, its shape and the weight of its tails."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from regsure.landmarks.fitting.linear import Array

# Chosen on simulations and on the AFIDs raters; Testing/Benchmarks/landmark_coverage.py measures their effect.
_CHANCE_ANISOTROPY = 2.0  # Residuals count as round until Mauchly's statistic is this many times its mean.
_CHANCE_KURTOSIS = 0.25  # Standard errors of kurtosis that are put down to chance.
_UNSEEN_TAIL = 2.5  # A short list understates a heavy tail, so its kurtosis costs this much more freedom.


@dataclass(frozen=True)
class Shape:
    matrix: Array  # Proportional to the covariance.
    trust: float = 0.0  # How far it follows the residuals: 0 is round or given, 1 is their own covariance.
    known: bool = False  # The matrix is the covariance itself.


@dataclass(frozen=True)
class Noise:
    covariance: Array
    dof: float  # Of its size; infinite when it was given.
    trust: float = 0.0  # As in Shape.
    excess: float = 0.0  # Kurtosis beyond a Gaussian's, as a share of the Gaussian's.
    misfit: float = 0.0  # The share of it that may be bending, which moves true positions too.
    dimensions: int = 0  # In which it was measured, if that is fewer than the covariance has.

    def quantile(self, confidence: float, *, tails: bool) -> float:
        """The squared Mahalanobis distance that holds an error with this confidence.

        One landmark's error has the `tails`. The error of a fit, which averages many, does not.
        """
        dimensions = self.dimensions or len(self.covariance)
        # An estimated shape moves the law from the F of a round error towards Hotelling's.
        spare = max(self.dof / dimensions - dimensions + 1, 1.0)
        inverse_dof = (1 - self.trust) / self.dof + self.trust / spare
        scale = 1 + self.trust * (dimensions - 1) / spare
        gaussian = scale * _f_quantile(dimensions, inverse_dof, confidence)
        if not tails or self.excess == 0:
            return gaussian
        student = 4 + 2 / self.excess  # The Student law with this kurtosis.
        inverse_dof += 1 / student + _UNSEEN_TAIL * self.excess * dimensions / self.dof
        return max(gaussian, scale * (1 - 2 / student) * _f_quantile(dimensions, inverse_dof, confidence))


def _f_quantile(dimensions: int, inverse_dof: float, confidence: float) -> float:
    if inverse_dof == 0:
        return float(special.chdtri(dimensions, 1 - confidence))
    return float(dimensions * special.fdtri(dimensions, 1 / inverse_dof, confidence))


def squared_distances(offsets: Array, covariance: Array) -> Array:
    """Squared Mahalanobis lengths, under one covariance or one for each offset."""
    return np.einsum("...i,...ij,...j->...", offsets, np.linalg.inv(covariance), offsets)


def estimate_shape(residuals: Array, dof: float, *, shrink: bool) -> Shape:
    """The residuals' own shape. With `shrink`, it is pulled towards round as far as chance could explain it."""
    dimensions = residuals.shape[1]
    round_shape = Shape(np.eye(dimensions))
    each_axis = dof / dimensions
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    if each_axis < dimensions + (0.5 if shrink else -0.5) or variances[-1] <= 0:
        return round_shape
    variances = np.maximum(variances / variances[-1], 1e-6)
    trust = 1.0
    if shrink:
        size = each_axis - (2 * dimensions**2 + dimensions + 2) / (6 * dimensions)
        mauchly = size * (dimensions * np.log(variances.mean()) - np.log(variances).sum())
        chance = _CHANCE_ANISOTROPY * (dimensions * (dimensions + 1) / 2 - 1)
        if mauchly <= chance:
            return round_shape
        trust = float(1 - chance / mauchly)
    return Shape((axes * variances**trust) @ axes.T, trust)


def with_tails(noise: Noise, residuals: Array) -> Noise:
    """The noise with the tails that the residuals show, by Mardia's kurtosis."""
    count, dimensions = residuals.shape
    squares = squared_distances(residuals, noise.covariance)
    if squares.mean() < 1e-6:
        return noise
    excess = np.mean(squares**2) / np.mean(squares) ** 2 * dimensions / (dimensions + 2) - 1
    chance = _CHANCE_KURTOSIS * np.sqrt(8 / (dimensions * (dimensions + 2) * count))
    return replace(noise, excess=max(0.0, float(excess - chance)))
