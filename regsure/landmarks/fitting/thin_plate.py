"""The smoothing thin-plate spline in its Gaussian-process form: an affine map plus random bending plus noise."""

import numpy as np
from scipy.spatial.distance import cdist

from regsure.landmarks.fitting.belief import rounding_error
from regsure.landmarks.fitting.evidence import Evidence, weigh
from regsure.landmarks.fitting.linear import Array, Design, fit_linear
from regsure.landmarks.fitting.noise import Noise, Shape, estimate_shape, with_tails

_LEAST_NOISE = 0.3  # Noise is at least this, against bending, in the roughest scores: no landmark is exact.


class Modes:
    """The shapes in which these landmarks can bend, and the moving landmarks' scores along each. Roughest first."""

    def __init__(self, fixed: Array, moving: Array) -> None:
        self.design = design = Design(fixed)
        self.affine = fit_linear(design, moving, "affine")
        self.solver = np.linalg.solve(design.gram, design.rows.T)
        kernel = self.kernel(design.rows, design.rows)
        self.kernel_trend = self.solver @ kernel
        self.trend_covariance = self.kernel_trend @ self.solver.T
        unaffine = np.linalg.qr(design.rows, mode="complete").Q[:, design.dimensions + 1 :]
        strengths, turn = np.linalg.eigh(unaffine.T @ kernel @ unaffine)
        self.strengths, self.shapes = np.maximum(strengths, 1e-12), unaffine @ turn
        self.scores = self.shapes.T @ (moving - self.affine.fitted)
        self.rounding = rounding_error(moving)

    def kernel(self, first: Array, second: Array) -> Array:
        """The generalised covariance of bending between design rows: r² log r in 2D, -r in 3D."""
        if self.design.dimensions == 3:
            return -cdist(first[:, 1:], second[:, 1:])
        squares = cdist(first[:, 1:], second[:, 1:], "sqeuclidean")
        return 0.5 * squares * np.log(squares + 1e-300)

    def noise_shape(self, *, shrink: bool) -> Shape:
        """Bending is smooth, so the roughest scores show the noise."""
        rough = self.scores[: (len(self.scores) + 1) // 2]
        return estimate_shape(rough, rough.size, shrink=shrink)

    def weigh_bending(self, shape: Shape, *, isotropic: bool) -> Evidence:
        """The sizes of a bending that is the same along every axis, or else shaped like the noise."""
        levels, axes = np.linalg.eigh(shape.matrix)
        strengths = self.strengths[:, None] / (levels if isotropic else np.ones_like(levels))
        return weigh(
            strengths.ravel(),
            ((self.scores @ axes) ** 2 / levels).ravel(),
            self.scores.size * self.rounding**2 / levels[0],
            self.scores.size,
            odds=1.0,
            known=shape.known,
            high=None if shape.known else max(1 / (_LEAST_NOISE * np.quantile(strengths, 0.1)), 30 / strengths.mean()),
        )

    def bending_share(self, shape: Shape) -> float:
        """How much of the scatter about the affine fit is bending, on average over the sizes that it may have."""
        # The shape was estimated from that same scatter, so it is the bending's too.
        evidence = self.weigh_bending(shape, isotropic=False)
        return float(1 - evidence.weights @ (1 / (1 + evidence.ratios * self.strengths.mean())))


class SplineBelief:
    def __init__(self, modes: Modes, shape: Shape) -> None:
        self._modes = modes
        # Along the noise's principal axes, each coordinate is a process of its own.
        self._levels, self._axes = np.linalg.eigh(shape.matrix)
        scores = modes.scores @ self._axes
        evidence = modes.weigh_bending(shape, isotropic=True)
        self.log_likelihood_ratio = evidence.log_likelihood_ratio
        likely = evidence.weights > 1e-4
        self._weights = evidence.weights[likely] / evidence.weights[likely].sum()
        ratios, variances = evidence.ratios[likely], evidence.variances[likely]
        precisions = 1 / (self._levels + ratios[:, None, None] * modes.strengths[:, None])  # (ratio, mode, axis)
        amounts = ratios[:, None, None] * precisions * scores
        self._amounts = np.tensordot(self._weights, amounts, 1)
        self._doubt = amounts - self._amounts
        self._variance = float(self._weights @ variances)
        self._bending = float(self._weights @ (variances * ratios))
        self._learned = np.tensordot(self._weights * variances * ratios**2, precisions, 1)

        precision = precisions[self._weights.argmax()]
        certainty = np.maximum(modes.shapes**2 @ precision, 1e-300)
        left_out = modes.shapes @ (precision * scores) / certainty
        self.left_out = left_out @ self._axes.T  # Each landmark's offset from the spline through the others.
        self.studentised = (left_out * np.sqrt(certainty * self._levels)) @ self._axes.T
        noise = Noise(self._variance * shape.matrix, np.inf if shape.known else scores.size, shape.trust)
        self.noise = with_tails(noise, self.studentised)

    def bending(self, points: Array) -> Array:
        """What the spline adds to the least-squares affine map."""
        modes = self._modes
        rows, weights = modes.design.rows_at(points), modes.shapes @ self._amounts @ self._axes.T
        return modes.kernel(rows, modes.design.rows) @ weights - rows @ (modes.kernel_trend @ weights)

    def mean(self, points: Array) -> Array:
        return self._modes.affine(points) + self.bending(points)

    def _terms(self, points: Array) -> tuple[Array, Array, Array]:
        """Design rows, their kernel's affine trend, and their covariance with each mode."""
        modes = self._modes
        rows = modes.design.rows_at(points)
        kernel = modes.kernel(rows, modes.design.rows)
        return rows, kernel @ modes.solver.T, (kernel - rows @ modes.kernel_trend) @ modes.shapes

    def _along_axes(self, leverage: Array, prior: Array, learned: Array) -> Array:
        unknown = self._variance * leverage[..., None] * self._levels + self._bending * prior[..., None] - learned
        return (self._axes * unknown[..., None, :]) @ self._axes.T

    def covariance(self, points: Array) -> Array:
        rows, trend, along = self._terms(points)
        leverage = np.sum(rows @ np.linalg.inv(self._modes.design.gram) * rows, axis=1)
        prior = np.sum((rows @ self._modes.trend_covariance - 2 * trend) * rows, axis=1)
        doubt = np.tensordot(along, self._doubt, (1, 1)) @ self._axes.T
        between = (doubt.transpose(0, 2, 1) * self._weights) @ doubt
        return self._along_axes(leverage, prior, along**2 @ self._learned) + between

    def cross_covariance(self, first: Array, second: Array) -> Array:
        (rows, trend, along), (rows2, trend2, along2) = self._terms(first), self._terms(second)
        modes = self._modes
        prior = modes.kernel(rows, rows2) + (rows @ modes.trend_covariance - trend) @ rows2.T - rows @ trend2.T
        learned = np.stack([(along * axis) @ along2.T for axis in self._learned.T], axis=-1)
        return self._along_axes(rows @ np.linalg.solve(modes.design.gram, rows2.T), prior, learned)
