"""A few numbers that describe how an image looks, cheap at any size."""

from dataclasses import dataclass

import numpy as np

from regsure.imaging.volume import Volume

_RUNS, _RUN_LENGTH = 6000, 9
_AXIS_PREFERENCE = (1, 1.05, 1.1)  # Among nearly equal spacings, x wins, whose voxels are adjacent in memory.
_DARKEST_TISSUE = 0.25  # From the low percentile to the median. Darker runs are the noise around a body.
_FEWEST_RIM_RUNS = 6


@dataclass(frozen=True)
class Appearance:
    low: float  # The 0.5th, 50th and 99.5th percentiles of what is not blank.
    median: float
    high: float
    blank: float  # The part of the image that holds its lowest value, or none.
    skew: float  # Where the median lies between low and high, from 0 to 1.
    noise: float  # The typical second difference, over the range.
    texture: float  # The typical change across four voxels, over the range.
    speckle: float  # The typical change across four voxels, over the brightness there.
    rim: float  # The brightness just inside the blank surround, over the median; 0 without one.


def _random_runs(volume: Volume) -> np.ndarray:
    """Short runs (run, voxel) along the finest axis, the same at every call. Infinite values become NaN."""
    axis = int(np.argmin(np.where(volume.size > 1, volume.spacing * _AXIS_PREFERENCE, np.inf)))
    lines = np.moveaxis(volume.voxels, 2 - axis, -1)
    rng = np.random.default_rng(0)
    z, y, x = (rng.integers(0, max(1, n), (_RUNS, 1)) for n in np.subtract(lines.shape, (0, 0, _RUN_LENGTH - 1)))
    runs = lines[z, y, np.minimum(x + np.arange(_RUN_LENGTH), lines.shape[2] - 1)].astype(float)
    runs[np.isinf(runs)] = np.nan
    return runs


def _rim_values(runs: np.ndarray, content: np.ndarray) -> np.ndarray:
    """The middle voxel of each run that has three blank voxels at one end and content in the rest."""
    entering = ~content[:, :3].any(axis=1) & content[:, 3:].all(axis=1)
    leaving = ~content[:, -3:].any(axis=1) & content[:, :-3].all(axis=1)
    return runs[entering | leaving, _RUN_LENGTH // 2]


def appearance(volume: Volume) -> Appearance:
    """Measured on short runs of voxels along the finest axis."""
    runs = _random_runs(volume)
    content = runs > np.nanmin(runs, initial=np.inf)
    if not content.any():
        return Appearance(low=0, median=0, high=0, blank=1, skew=0, noise=0, texture=0, speckle=0, rim=0)
    low, median, high = np.percentile(runs[content][::3], [0.5, 50, 99.5])
    span = max(high - low, 1e-30)
    inner = runs[content.all(axis=1)]
    inner = inner[inner.mean(axis=1) >= low + _DARKEST_TISSUE * (median - low)]
    if not len(inner):
        inner = np.zeros((1, _RUN_LENGTH))
    change = np.abs(inner[:, 6] - inner[:, 2])
    rims = _rim_values(runs, content)
    return Appearance(
        low=float(low),
        median=float(median),
        high=float(high),
        blank=float(1 - content.mean()),
        skew=float((median - low) / span),
        noise=float(np.median(np.abs(inner[:, 3] - 2 * inner[:, 4] + inner[:, 5])) / span),
        texture=float(np.median(change) / span),
        speckle=float(np.median(change / np.maximum(np.abs(inner.mean(axis=1)), 1e-3 * span))),
        rim=float((np.median(rims) - low) / max(median - low, 1e-30)) if len(rims) >= _FEWEST_RIM_RUNS else 0.0,
    )
