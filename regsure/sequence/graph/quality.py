"""Telling poor frames from good ones, by comparing each frame's scores with what is usual around it."""

import numpy as np
from scipy import ndimage

_NEIGHBOURHOOD = 61  # Frames.


def usual_level(scores: np.ndarray) -> np.ndarray:
    """What a good frame scores at each time. It follows a slow fading, but spans a dip of any length.

    It never exceeds the median of the scores above 0: that some frames shine does not make the others poor.
    """
    median = np.median(scores[scores > 0]) if (scores > 0).any() else 0.0
    if len(scores) < 9:
        return np.full(len(scores), median)
    steady = ndimage.median_filter(scores, 9, mode="mirror")
    spanning = np.minimum(np.maximum.accumulate(steady), np.maximum.accumulate(steady[::-1])[::-1])
    nearby = ndimage.percentile_filter(scores, 75, min(_NEIGHBOURHOOD, len(scores)), mode="mirror")
    return np.clip(np.maximum(spanning, nearby), 0.5 * median, median)


def relative(scores: np.ndarray) -> np.ndarray:
    """Scores as parts of the usual level."""
    return scores / np.maximum(usual_level(scores), 1e-30)


def sharpness(detail: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """From 0 to 1. A blurred frame has lost detail both outright and for its contrast; a dimmed one has not."""
    return np.minimum(np.maximum(relative(detail), relative(detail / np.maximum(contrast, 1e-30))), 1)


def textured_share(first: np.ndarray, second: np.ndarray) -> float:
    """In how much of the field two aligned images show the same detail, and not only noise."""
    a, b = np.nan_to_num([image[:, 2:, 2:] - image[:, :-2, :-2] for image in (first, second)])
    both, powers = (ndimage.uniform_filter(product, (1, 9, 9)) for product in (a * b, a * a + b * b))
    return float(np.mean(2 * both > 0.4 * powers + 1e-6 * powers.max()))


def slope_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two images' slopes along the diagonal, where both have data."""
    a, b = (image[:, 2:, 2:] - image[:, :-2, :-2] for image in (first, second))
    seen = ~np.isnan(a + b)
    a, b = a[seen], b[seen]
    return float(np.sum(a * b)) / max((float(np.sum(a * a)) * float(np.sum(b * b))) ** 0.5, 1e-30)
