"""What the landmarks say about the true mapping, as distinct from the transform that is handed out."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import special

from regsure.landmarks.fitting.evidence import weigh
from regsure.landmarks.fitting.linear import Array, LinearMap, directions, parameter_count
from regsure.landmarks.fitting.noise import Noise, Shape
from regsure.transforms.point_fit import nearest_rotation


class Belief(Protocol):
    """A Gaussian process over where each fixed point truly lies in moving space."""

    @property
    def noise(self) -> Noise: ...

    def mean(self, points: Array) -> Array:
        """(n, d)"""

    def covariance(self, points: Array) -> Array:
        """(n, d, d)"""

    def cross_covariance(self, first: Array, second: Array) -> Array:
        """(n, m, d, d)"""


@dataclass(frozen=True)
class LinearBelief:
    mean: LinearMap
    spread: Array  # The covariance of the coefficients, as (d, d + 1, d, d + 1).
    noise: Noise
    residual_dof: float  # The degrees of freedom in the residuals of `mean`.
    strain_p: float  # The p-value of the narrow model within the wide one.
    noise_p: float  # The p-value of a given noise.

    def covariance(self, points: Array) -> Array:
        rows = self.mean.design.rows_at(points)
        return np.einsum("nijb,nb->nij", np.tensordot(rows, self.spread, (1, 1)), rows)

    def cross_covariance(self, first: Array, second: Array) -> Array:
        rows_at = self.mean.design.rows_at
        return np.einsum("na,iajb,mb->nmij", rows_at(first), self.spread, rows_at(second), optimize=True)


@dataclass(frozen=True)
class MixedBelief:
    """The mean and covariance of a choice between two beliefs, of which the second is right with `share`."""

    first: Belief
    second: Belief
    share: float

    def _mix(self, first: Array, second: Array) -> Array:
        return first + self.share * (second - first)

    @property
    def noise(self) -> Noise:
        if np.isinf(self.first.noise.dof):  # It was given.
            return self.first.noise
        return replace(
            self.first.noise, covariance=self._mix(self.first.noise.covariance, self.second.noise.covariance)
        )

    def mean(self, points: Array) -> Array:
        return self._mix(self.first.mean(points), self.second.mean(points))

    def covariance(self, points: Array) -> Array:
        apart = self.second.mean(points) - self.first.mean(points)
        between = self.share * (1 - self.share) * apart[:, :, None] * apart[:, None, :]
        return self._mix(self.first.covariance(points), self.second.covariance(points)) + between

    def cross_covariance(self, first: Array, second: Array) -> Array:
        return self._mix(self.first.cross_covariance(first, second), self.second.cross_covariance(first, second))


def rounding_error(points: Array) -> float:
    """A length below which differences between these coordinates mean nothing."""
    return float(1e-9 * np.ptp(points, axis=0).max() + 1e-14 * np.abs(points).max())


def linear_belief(fit: LinearMap, moving: Array, narrow: str, wide: str, shape: Shape, odds: float) -> LinearBelief:
    """The belief about a `narrow` fit, where the truth may be strained within the model `wide` with these odds."""
    design, dimensions = fit.design, fit.design.dimensions
    weight, residuals = np.linalg.inv(shape.matrix), moving - fit.fitted
    free = parameter_count(narrow, dimensions)
    basis = directions(nearest_rotation(fit.matrix))[:, : parameter_count(wide, dimensions)]
    information = basis.T @ design.information(weight) @ basis
    gradient = basis.T @ (weight @ residuals.T @ design.rows).ravel()
    inverse = np.linalg.inv(information[:free, :free])
    step = basis[:, :free] @ inverse @ gradient[:free]
    spread = basis[:, :free] @ inverse @ basis[:, :free].T

    # The principal strains, each without the part that the narrow model would absorb.
    absorbed = inverse @ information[:free, free:]
    strengths, turn = np.linalg.eigh(information[free:, free:] - information[free:, :free] @ absorbed)
    strains = (basis[:, free:] - basis[:, :free] @ absorbed) @ turn
    seen = strengths > 1e-12 * information.max()  # Flat landmarks show no strain across their plane.
    strengths = strengths * seen
    scores = turn.T @ (gradient[free:] - absorbed.T @ gradient[:free]) * seen
    amounts = scores[seen] / strengths[seen]

    left = residuals - design.rows @ (step + strains[:, seen] @ amounts).reshape(dimensions, -1).T
    rest = float(np.vdot(left @ weight, left) + design.count * np.trace(weight) * rounding_error(moving) ** 2)
    dof, tested = design.count * dimensions - free, len(amounts)
    spare = dof - tested
    noise_p = float(special.chdtrc(spare, rest)) if shape.known and spare else 1.0
    if not tested:
        variance, noise_dof = (1.0, np.inf) if shape.known else (rest / dof, dof)
        spread, residual_dof, strain_p = variance * spread, float(dof), 1.0
    else:
        squares = amounts * scores[seen]
        evidence = weigh(strengths[seen], squares, rest, dof, odds=odds, known=shape.known)
        variance, noise_dof, weights = evidence.variance, evidence.dof, evidence.weights
        gains = evidence.ratios[:, None] / (1 + evidence.ratios[:, None] * strengths)
        strain = weights @ gains * scores
        doubt = gains * scores - strain
        strain_spread = np.diag(variance * (weights @ gains)) + (doubt.T * weights) @ doubt
        step, spread = step + strains @ strain, variance * spread + strains @ strain_spread @ strains.T
        residual_dof = dof - float(np.sum(weights @ (1 - (1 - gains * strengths) ** 2)))
        if shape.known:
            strain_p = float(special.chdtrc(tested, squares.sum()))
        else:
            strain_p = float(special.fdtrc(tested, spare, squares.mean() / (rest / spare)))
    return LinearBelief(
        LinearMap(design, fit.coefficients + step.reshape(dimensions, -1)),
        spread.reshape(2 * fit.coefficients.shape),
        Noise(variance * shape.matrix, noise_dof, shape.trust),
        residual_dof,
        strain_p,
        noise_p,
    )
