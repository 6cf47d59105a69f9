"""The smoothing thin-plate spline (Duchon, 1977; Bookstein, 1989) as a Gaussian process (Wahba, 1990).

The moving landmarks are an affine map of the fixed ones, plus random bending, plus noise.
"""

import numpy as np
from scipy.spatial.distance import cdist

from regsure.landmarks.fitting.linear import TINY, DesignMatrix, fit_linear, rounding_error
from regsure.landmarks.fitting.noise import LocalizationNoise, NoiseShape, estimate_shape, with_tails
from regsure.landmarks.fitting.random_effect import EffectPosterior, effect_posterior

_LEAST_NOISE = 0.3  # Noise is at least this, against bending, in the roughest scores: no landmark is exact.
_ROUGHEST = 0.1  # The quantile of the eigenvalues that stands for those scores.
_LEAST_RANGE = 30  # Mean signal-to-noise ratios up to this are considered in any case.
_LEAST_EIGENVALUE = 1e-12  # Coincident landmarks give a mode with none.
_NEGLIGIBLE_WEIGHT = 1e-4  # Less likely sizes of the bending are dropped, for speed.


class BendingModes:
    """The shapes in which these landmarks can bend, and the moving landmarks' scores along each. Roughest first."""

    def __init__(self, fixed: np.ndarray, moving: np.ndarray) -> None:
        design = DesignMatrix(fixed)
        self.design = design
        self.affine = fit_linear(design, moving, "affine")
        self.pseudoinverse = np.linalg.solve(design.gram, design.rows.T)
        kernel = self.kernel(design.rows, design.rows)
        # The trend is the part of the bending that the affine fit absorbs.
        self.kernel_trend = self.pseudoinverse @ kernel
        self.trend_covariance = self.kernel_trend @ self.pseudoinverse.T
        non_affine = np.linalg.qr(design.rows, mode="complete").Q[:, design.dimensions + 1 :]
        eigenvalues, eigenvectors = np.linalg.eigh(non_affine.T @ kernel @ non_affine)
        self.eigenvalues = np.maximum(eigenvalues, _LEAST_EIGENVALUE)
        self.vectors = non_affine @ eigenvectors  # (landmark, mode)
        self.scores = self.vectors.T @ (moving - self.affine.fitted)  # (mode, axis)
        self.rounding = rounding_error(moving)

    def kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The generalised covariance of bending between design rows: r² log r in 2D, -r in 3D."""
        if self.design.dimensions == 3:
            return -cdist(first[:, 1:], second[:, 1:])
        squares = cdist(first[:, 1:], second[:, 1:], "sqeuclidean")
        return 0.5 * squares * np.log(squares + TINY)

    def noise_shape(self, *, shrink: bool) -> NoiseShape:
        """Bending is smooth, so the rougher half of the scores shows the noise."""
        rough = self.scores[: (len(self.scores) + 1) // 2]
        return estimate_shape(rough, rough.size, shrink=shrink)

    def bending_size(self, shape: NoiseShape, *, isotropic: bool) -> EffectPosterior:
        """The posterior size of a bending that is the same along every axis, or else shaped like the noise."""
        noise_variances, axes = np.linalg.eigh(shape.matrix)
        eigenvalues = self.eigenvalues[:, None] / (noise_variances if isotropic else np.ones_like(noise_variances))
        largest_ratio = None
        if not shape.known:
            roughest = np.quantile(eigenvalues, _ROUGHEST)
            largest_ratio = max(1 / (_LEAST_NOISE * roughest), _LEAST_RANGE / eigenvalues.mean())
        return effect_posterior(
            eigenvalues.ravel(),
            squared_scores=((self.scores @ axes) ** 2 / noise_variances).ravel(),
            unexplained=self.scores.size * self.rounding**2 / noise_variances[0],
            dof=self.scores.size,
            prior_odds=1.0,
            noise_known=shape.known,
            largest_ratio=largest_ratio,
        )

    def bending_share(self, shape: NoiseShape) -> float:
        """How much of the scatter about the affine fit is bending, on average over the sizes that it may have."""
        # The shape was estimated from that same scatter, so it is the bending's too.
        size = self.bending_size(shape, isotropic=False)
        return float(1 - size.weights @ (1 / (1 + size.ratios * self.eigenvalues.mean())))


class SplinePosterior:
    """Universal kriging, averaged over the size of the bending. Each principal axis of the noise is its own process."""

    def __init__(self, modes: BendingModes, shape: NoiseShape) -> None:
        self._modes = modes
        self._axis_variances, self._axes = np.linalg.eigh(shape.matrix)
        scores = modes.scores @ self._axes
        size = modes.bending_size(shape, isotropic=True)
        self.log_likelihood_ratio = size.log_likelihood_ratio

        likely = size.weights > _NEGLIGIBLE_WEIGHT
        self._weights = size.weights[likely] / size.weights[likely].sum()
        ratios, variances = size.ratios[likely], size.variances[likely]
        # These two are (ratio, mode, axis).
        precisions = 1 / (self._axis_variances + ratios[:, None, None] * modes.eigenvalues[:, None])
        amplitudes = ratios[:, None, None] * precisions * scores
        self._amplitudes = np.tensordot(self._weights, amplitudes, 1)
        self._amplitude_deviations = amplitudes - self._amplitudes
        self._noise_variance = float(self._weights @ variances)
        self._bending_variance = float(self._weights @ (variances * ratios))
        self._explained = np.tensordot(self._weights * variances * ratios**2, precisions, 1)

        # Each landmark's offset from the spline through the others, in closed form, at the likeliest size.
        precision = precisions[self._weights.argmax()]
        landmark_precisions = np.maximum(modes.vectors**2 @ precision, TINY)
        offsets = modes.vectors @ (precision * scores) / landmark_precisions
        self.leave_one_out_residuals = offsets @ self._axes.T
        self.studentised_residuals = (offsets * np.sqrt(landmark_precisions * self._axis_variances)) @ self._axes.T

        dof = np.inf if shape.known else scores.size
        noise = LocalizationNoise(self._noise_variance * shape.matrix, dof, shape.empirical_weight)
        self.noise = with_tails(noise, self.studentised_residuals)

    def bending(self, points: np.ndarray) -> np.ndarray:
        """What the spline adds to the least-squares affine map at (n, d) fixed points, in moving space."""
        modes = self._modes
        rows = modes.design.rows_at(points)
        weights = modes.vectors @ self._amplitudes @ self._axes.T
        return modes.kernel(rows, modes.design.rows) @ weights - rows @ (modes.kernel_trend @ weights)

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self._modes.affine(points) + self.bending(points)

    def covariance(self, points: np.ndarray) -> np.ndarray:
        rows, trend, with_modes = self._kriging_terms(points)
        leverage = np.sum(rows @ np.linalg.inv(self._modes.design.gram) * rows, axis=1)
        prior = np.sum((rows @ self._modes.trend_covariance - 2 * trend) * rows, axis=1)
        deviations = np.tensordot(with_modes, self._amplitude_deviations, (1, 1)) @ self._axes.T
        between_sizes = (deviations.transpose(0, 2, 1) * self._weights) @ deviations
        return self._kriging_covariance(leverage, prior, with_modes**2 @ self._explained) + between_sizes

    def cross_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        modes = self._modes
        rows1, trend1, with_modes1 = self._kriging_terms(first)
        rows2, trend2, with_modes2 = self._kriging_terms(second)
        leverage = rows1 @ np.linalg.solve(modes.design.gram, rows2.T)
        prior = modes.kernel(rows1, rows2) + (rows1 @ modes.trend_covariance - trend1) @ rows2.T - rows1 @ trend2.T
        explained = np.stack([(with_modes1 * axis) @ with_modes2.T for axis in self._explained.T], axis=-1)
        return self._kriging_covariance(leverage, prior, explained)

    def _kriging_terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points' design rows, their kernel's affine trend, and their covariance with each mode."""
        modes = self._modes
        rows = modes.design.rows_at(points)
        kernel = modes.kernel(rows, modes.design.rows)
        return rows, kernel @ modes.pseudoinverse.T, (kernel - rows @ modes.kernel_trend) @ modes.vectors

    def _kriging_covariance(self, leverage: np.ndarray, prior: np.ndarray, explained: np.ndarray) -> np.ndarray:
        """The affine fit's error, plus the prior bending, less what the landmarks explain of it: (..., d, d)."""
        of_affine = self._noise_variance * leverage[..., None] * self._axis_variances
        variances = of_affine + self._bending_variance * prior[..., None] - explained
        return (self._axes * variances[..., None, :]) @ self._axes.T
