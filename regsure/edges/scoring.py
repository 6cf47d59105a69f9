"""How well an edge map finds labelled boundaries: precision and recall of its ridges, within a tolerance."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from regsure.imaging.pyramid import filter_array, gradient_magnitude
from regsure.imaging.volume import Volume

TOLERANCE_VOXELS = 2
THRESHOLDS = np.linspace(0.01, 0.99, 99)


def ridges(strength: np.ndarray, dimension: int) -> np.ndarray:
    """The map (z, y, x) where it peaks across its own ridge, and 0 elsewhere."""
    axes = range(3 - dimension, 3)
    smooth = ndimage.gaussian_filter(np.nan_to_num(strength), [0.7 * (axis in axes) for axis in range(3)])
    places = np.nonzero(strength >= THRESHOLDS[0])
    wide = ndimage.gaussian_filter(smooth, [1.5 * (axis in axes) for axis in range(3)])
    slopes = [np.gradient(wide, axis=axis) for axis in axes]
    hessian = np.array([[np.gradient(slope, axis=axis)[places] for axis in axes] for slope in slopes]).T
    across = np.zeros((3, len(places[0])))
    # Across is where the map curves most, or on a flank where it slopes.
    slope = np.array([slope[places] for slope in slopes]).T
    across[3 - dimension :] = np.linalg.eigh(4 * hessian @ hessian + slope[:, None] * slope[..., None])[1][..., -1].T
    beside = [ndimage.map_coordinates(smooth, places + side * across, order=1, mode="nearest") for side in (1, -1)]
    thin = np.zeros(strength.shape, np.float32)
    thin[places] = strength[places] * (smooth[places] >= np.maximum(*beside))
    return thin


def outline(regions: np.ndarray, dimension: int) -> np.ndarray:
    """The boundaries one voxel thick: of two neighbours in different regions, the one with the higher number."""
    return regions > ndimage.minimum_filter(regions, footprint=_ball(1, dimension))


def _ball(radius: int, dimension: int) -> np.ndarray:
    ball = np.sum((np.indices([2 * radius + 1] * dimension) - radius) ** 2, axis=0) <= radius**2
    return ball.reshape(-1, *ball.shape[-2:])


@dataclass(frozen=True)
class Tally:
    """Counts of voxels at each of `THRESHOLDS`. Tallies of several images add up."""

    counts: np.ndarray  # Rows: found, found near a boundary, on a boundary, on a boundary near something found.

    @classmethod
    def of(cls, strength: np.ndarray, truth: np.ndarray, dimension: int) -> "Tally":
        """Compare a map from 0 to 1 with a true outline. A boundary where the image has no content counts as missed."""
        thin, ball = ridges(strength, dimension), _ball(TOLERANCE_VOXELS, dimension)
        near = ndimage.binary_dilation(truth, ball)
        groups = thin[thin > 0], thin[near], np.ones(truth.sum()), ndimage.maximum_filter(thin, footprint=ball)[truth]
        return cls(np.array([len(values) - np.searchsorted(np.sort(values), THRESHOLDS) for values in groups]))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts)

    @property
    def precision(self) -> np.ndarray:
        return self.counts[1] / np.maximum(self.counts[0], 1)

    @property
    def recall(self) -> np.ndarray:
        return self.counts[3] / np.maximum(self.counts[2], 1)

    @property
    def f_score(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)


def gradient_strength(voxels: np.ndarray, dimension: int, sigma: float) -> np.ndarray:
    """The gradient magnitude of intensities from 0 to 1, scaled so that a step of 1 gives 1."""
    smooth = filter_array(voxels, np.array([sigma, sigma, sigma * (dimension == 3)]))
    parts = smooth[:, None] if dimension == 2 else smooth[None]
    magnitude = np.concatenate([gradient_magnitude(Volume(part, np.eye(4))).voxels for part in parts])
    return np.where(np.isnan(voxels), np.nan, np.nan_to_num(magnitude) * sigma * np.sqrt(2 * np.pi))
