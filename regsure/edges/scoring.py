"""How well an edge map finds labelled boundaries: precision and recall of its ridges, within a tolerance."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from regsure.edges.thinning import ridges
from regsure.edges.working_grid import blur
from regsure.imaging.pyramid import gradient_magnitude
from regsure.imaging.volume import Volume

TOLERANCE_VOXELS = 2
THRESHOLDS = np.linspace(0.01, 0.99, 99)


def outline(regions: np.ndarray, dimension: int) -> np.ndarray:
    """The boundaries one voxel thick: of two neighbours in different regions, the one with the higher number."""
    return regions > ndimage.minimum_filter(regions, footprint=_ball(1, dimension))


def _ball(radius: int, dimension: int) -> np.ndarray:
    ball = np.sum((np.indices([2 * radius + 1] * dimension) - radius) ** 2, axis=0) <= radius**2
    return ball.reshape(-1, *ball.shape[-2:])


@dataclass(frozen=True)
class EdgeCounts:
    """Counts of voxels at each of `THRESHOLDS`. Tallies of several images add up."""

    counts: np.ndarray  # Rows: found, found near a boundary, on a boundary, on a boundary near something found.

    @classmethod
    def of(cls, strength: np.ndarray, truth: np.ndarray, dimension: int) -> "EdgeCounts":
        """Compare a map from 0 to 1 with a true outline. A boundary where the image has no content counts as missed."""
        thin = ridges(strength, dimension, THRESHOLDS[0])
        ball = _ball(TOLERANCE_VOXELS, dimension)
        places = np.argwhere(truth)
        near = np.zeros(truth.shape, bool)
        best = np.zeros(len(places), np.float32)  # The strongest ridge near each voxel of the outline.
        for step in np.argwhere(ball) - np.array(ball.shape) // 2:  # Only around the outline, which is a small part.
            around = np.ravel_multi_index(tuple((places + step).T), truth.shape, "clip")
            near.flat[around] = True
            best = np.maximum(best, thin.flat[around])
        groups = thin[thin > 0], thin[near], np.ones(len(places)), best
        return cls(np.array([len(values) - np.searchsorted(np.sort(values), THRESHOLDS) for values in groups]))

    def __add__(self, other: "EdgeCounts") -> "EdgeCounts":
        return EdgeCounts(self.counts + other.counts)

    @property
    def detected(self) -> np.ndarray:
        return self.counts[0]

    @property
    def precision(self) -> np.ndarray:
        detected, detected_correctly, _, _ = self.counts
        return detected_correctly / np.maximum(detected, 1)

    @property
    def recall(self) -> np.ndarray:
        _, _, true, true_and_detected = self.counts
        return true_and_detected / np.maximum(true, 1)

    @property
    def f_score(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)


def gradient_strength(voxels: np.ndarray, dimension: int, sigma: float) -> np.ndarray:
    """The gradient magnitude of intensities from 0 to 1, scaled so that a step of 1 gives 1."""
    smooth = blur(voxels, sigma, dimension)
    parts = smooth[:, None] if dimension == 2 else smooth[None]
    magnitude = np.concatenate([gradient_magnitude(Volume(part, np.eye(4))).voxels for part in parts])
    return np.where(np.isnan(voxels), np.nan, np.nan_to_num(magnitude) * sigma * np.sqrt(2 * np.pi))
