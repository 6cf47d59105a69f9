"""What the landmarks say about the true mapping, as distinct from the transform that is handed out."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from regsure.landmarks.fitting.noise import LocalizationNoise


class Posterior(Protocol):
    """A Gaussian process over where each of (n, d) fixed points truly lies in moving space."""

    @property
    def noise(self) -> LocalizationNoise: ...

    def mean(self, points: np.ndarray) -> np.ndarray:
        """The expected positions, (n, d)."""

    def covariance(self, points: np.ndarray) -> np.ndarray:
        """Of each position, (n, d, d)."""

    def cross_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between each of n positions and each of m others, (n, m, d, d)."""


@dataclass(frozen=True)
class MixturePosterior:
    """The mean and covariance of a mixture of two posteriors."""

    first: Posterior
    second: Posterior
    second_weight: float

    def _mix(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + self.second_weight * (second - first)

    @property
    def noise(self) -> LocalizationNoise:
        first = self.first.noise
        if np.isinf(first.dof):  # It was given.
            return first
        return replace(first, covariance=self._mix(first.covariance, self.second.noise.covariance))

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self._mix(self.first.mean(points), self.second.mean(points))

    def covariance(self, points: np.ndarray) -> np.ndarray:
        apart = self.second.mean(points) - self.first.mean(points)
        between = self.second_weight * (1 - self.second_weight) * apart[:, :, None] * apart[:, None, :]
        return self._mix(self.first.covariance(points), self.second.covariance(points)) + between

    def cross_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._mix(self.first.cross_covariance(first, second), self.second.cross_covariance(first, second))
