"""Telling poor frames from good ones, by comparing each frame's scores with what is usual around it."""

import numpy as np
from scipy import ndimage

_STEADY_FRAMES = 9  # A median over so many ignores a few frames that shine or fail.
_NEARBY_FRAMES = 61
_NEARBY_PERCENTILE = 75  # It is a good frame's score even if most frames nearby are poor.
_LOWEST_LEVEL = 0.5  # Of the median. What fades below this is poor, however slowly it came.
_TEXTURE_WINDOW = (1, 9, 9)  # Voxels: enough for noise to average out.
_TEXTURE_CORRELATION = 0.4  # Noise seldom reaches this in such a window.
_TINY = 1e-30


def usual_level(scores: np.ndarray) -> np.ndarray:
    """What a good frame scores at each time. It follows a slow fading, but spans a dip of any length.

    It never exceeds the median of the scores above 0: that some frames shine does not make the others poor.
    """
    median = np.median(scores[scores > 0]) if (scores > 0).any() else 0.0
    if len(scores) < _STEADY_FRAMES:
        return np.full(len(scores), median)
    steady = ndimage.median_filter(scores, _STEADY_FRAMES, mode="mirror")
    # The lower of the best levels before and after: a dip between two good stretches does not lower it.
    spanning = np.minimum(np.maximum.accumulate(steady), np.maximum.accumulate(steady[::-1])[::-1])
    nearby = ndimage.percentile_filter(scores, _NEARBY_PERCENTILE, min(_NEARBY_FRAMES, len(scores)), mode="mirror")
    return np.clip(np.maximum(spanning, nearby), _LOWEST_LEVEL * median, median)


def relative(scores: np.ndarray) -> np.ndarray:
    """Scores as parts of the usual level."""
    return scores / np.maximum(usual_level(scores), _TINY)


def sharpness(detail: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """From 0 to 1. A blurred frame has lost detail both outright and for its contrast; a dimmed one has not."""
    return np.minimum(np.maximum(relative(detail), relative(detail / np.maximum(contrast, _TINY))), 1)


def _diagonal_slopes(image: np.ndarray) -> np.ndarray:
    """Central differences of a (z, y, x) image along x and y at once."""
    return image[:, 2:, 2:] - image[:, :-2, :-2]


def textured_share(first: np.ndarray, second: np.ndarray) -> float:
    """In how much of the field two aligned images show the same detail, and not only noise."""
    a, b = np.nan_to_num([_diagonal_slopes(image) for image in (first, second)])
    both, powers = (ndimage.uniform_filter(product, _TEXTURE_WINDOW) for product in (a * b, a * a + b * b))
    return float(np.mean(2 * both > _TEXTURE_CORRELATION * powers + 1e-6 * powers.max()))


def slope_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two images' slopes along the diagonal, where both have data."""
    a, b = (_diagonal_slopes(image) for image in (first, second))
    seen = ~np.isnan(a + b)
    a, b = a[seen], b[seen]
    return float(np.sum(a * b)) / max((float(np.sum(a * a)) * float(np.sum(b * b))) ** 0.5, _TINY)
