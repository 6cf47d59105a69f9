"""A sensor's grain: a still pattern that changes from one pixel to the next, which no optics or tissue gives.

Two layers explain only tissue that moves as a whole and keeps its contrast. Grain is told by its roughness alone.
"""

import numpy as np
from scipy import ndimage

from regsure.progress import Progress
from regsure.sequence.evidence.cells import correlation
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.view import View

_FRAMES, _PROBED_FRAMES = 48, 8
_PROBED_SIDE = 96  # Voxels.
_STILL = 0.3  # The correlation of the steps between pixels, in the means of two sets of frames.
_ROUGH = -0.3  # That of neighbouring steps. It is -0.5 for white noise, and above 0 for a sharp picture.
_BLUR = (0, 2, 2)  # Voxels. What the mean has in finer detail is taken as grain.
# The mean of fewer frames is more tissue than grain, and smaller ones keep too little without their fine detail.
_LEAST_FRAMES, _LEAST_SIDE = 4, 24
_MOST_SHARE = 0.6  # Of the variance. What is left of stronger grain still holds the frames.


def grain_share(view: View) -> float:
    """The part of the variance that the frames share which is grain; 0 if they show none."""
    if len(view) < 2:
        return 0.0
    middle = [slice(max(side - _PROBED_SIDE, 0) // 2, (side + _PROBED_SIDE) // 2) for side in view.shape]
    frames = np.nan_to_num([view.read(frame[None])[0][tuple(middle)] for frame in view.sample(_PROBED_FRAMES)])
    means = np.stack([frames[half::2].mean(axis=0) for half in (0, 1)])
    first, second = np.diff(means)
    still = correlation(first.ravel(), second.ravel())
    neighbours = correlation(first[..., 1:].ravel(), second[..., :-1].ravel())
    if not (still > _STILL and neighbours < _ROUGH * still):
        return 0.0
    grain = np.mean(first * second) / 2  # A step holds the grain of two pixels.
    return float(grain / max(np.cov(means.reshape(2, -1))[0, 1], grain, 1e-30))


def can_be_left_out(view: View, share: float) -> bool:
    """Whether frames that stay still without their grain have shown that nothing moves."""
    return len(view) >= _LEAST_FRAMES and min(view.shape[1:]) >= _LEAST_SIDE and share < _MOST_SHARE


def without_grain(view: View, progress: Progress) -> View:
    mean = average(view.read, view.sample(_FRAMES), view.shape, view.size, progress)
    seen = ~np.isnan(mean)
    sums, counts = (ndimage.gaussian_filter(part, _BLUR) for part in (np.nan_to_num(mean), seen.astype(np.float32)))
    grain = mean - sums / np.maximum(counts, 1e-30)
    return view.without(grain, mean)
