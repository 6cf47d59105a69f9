"""The eleven metrics of IRMA (Leung, Parker and others), each as a score from 0 to 1 where 1 is best."""

from collections.abc import Callable

import numpy as np

# A user's metric takes the fixed image's values and the moving image's at the same places. Higher is better.
Metric = Callable[[np.ndarray, np.ndarray], float]

DIFFERENCE_METRICS = ("msd", "adi", "edi")  # These need the same tissue to have the same value in both images.
INFORMATION_METRICS = ("mif", "nmi", "red", "uni", "aum")  # Near copies of one another.
METRICS = ("msd", "adi", "edi", "mif", "nmi", "ncc", "cor", "woo", "red", "uni", "aum")

BINS = 32
# Woods divides by a mean intensity, which must stay clear of zero. So it sees the moving image from this up.
WOODS_FLOOR = 0.25


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))


def _bin(values: np.ndarray) -> np.ndarray:
    return np.clip((values * BINS).astype(np.intp), 0, BINS - 1)


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 1e-12 else 0.0


def level_scores(fixed: np.ndarray, moving: np.ndarray) -> dict[str, float]:
    """The metrics that ask how well one image's grey level tells the other's. Both are spread from 0 to 1."""
    levels = _bin(fixed)
    joint = np.bincount(levels * BINS + _bin(moving), minlength=BINS**2).reshape(BINS, BINS)
    counts = joint.sum(axis=1)
    of_fixed, of_moving, of_both = _entropy(counts), _entropy(joint.sum(axis=0)), _entropy(joint)
    information = max(of_fixed + of_moving - of_both, 0.0)
    moving = moving.astype(float)
    means = np.bincount(levels, moving, BINS) / np.maximum(counts, 1)
    variances = np.maximum(np.bincount(levels, moving**2, BINS) / np.maximum(counts, 1) - means**2, 0)
    shares, variance = counts / len(levels), float(moving.var())
    return {
        "mif": information / np.log(BINS),
        "nmi": _share(of_fixed + of_moving - of_both, of_both),
        "cor": _share(variance - shares @ variances, variance),
        "woo": 1 - shares @ (np.sqrt(variances) / (means + WOODS_FLOOR)),
        "red": 2 * _share(information, of_fixed + of_moving),
        "uni": _share(information, of_both),
        "aum": _share(information, max(of_fixed, of_moving)),
    }


def value_scores(fixed: np.ndarray, moving: np.ndarray, chance: float) -> dict[str, float]:
    """The metrics of the intensities themselves. `chance` is the root mean square difference of unrelated voxels."""
    difference = (fixed - moving) / chance
    fixed, moving = fixed - fixed.mean(dtype=float), moving - moving.mean(dtype=float)
    # The histogram of differences spans twice chance on either side, with zero in the middle of a bin.
    difference_bins = _bin(np.clip(difference / 4 + 0.5 + 0.5 / BINS, 0, 1))
    return {
        "msd": 1 / (1 + np.mean(difference**2, dtype=float)),
        "adi": 1 / (1 + np.mean(np.abs(difference), dtype=float)),
        "edi": 1 - _entropy(np.bincount(difference_bins)) / np.log(BINS),
        "ncc": (1 + _share((fixed / chance) @ moving, np.sqrt((fixed @ fixed) * (moving @ moving)) / chance)) / 2,
    }


def column_ranks(table: np.ndarray) -> np.ndarray:
    """Each column's ranks from 0 (lowest); equal values share their mean rank."""
    columns = zip(np.sort(table, axis=0).T, table.T, strict=True)
    return np.array(
        [(line.searchsorted(column) + line.searchsorted(column, "right") - 1) / 2 for line, column in columns]
    ).T
