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


def has_grain(view: View) -> bool:
    if len(view) < _PROBED_FRAMES // 2:
        return False
    middle = [slice(max(side - _PROBED_SIDE, 0) // 2, (side + _PROBED_SIDE) // 2) for side in view.shape]
    frames = np.nan_to_num([view.read(frame[None])[0][tuple(middle)] for frame in view.sample(_PROBED_FRAMES)])
    first, second = (np.diff(frames[half::2].mean(axis=0)) for half in (0, 1))
    still = correlation(first.ravel(), second.ravel())
    neighbours = correlation(first[..., 1:].ravel(), second[..., :-1].ravel())
    return bool(still > _STILL and neighbours < _ROUGH * still)


def without_grain(view: View, progress: Progress) -> View:
    mean = average(view.read, view.sample(_FRAMES), view.shape, view.size, progress)
    seen = ~np.isnan(mean)
    sums, counts = (ndimage.gaussian_filter(part, _BLUR) for part in (np.nan_to_num(mean), seen.astype(np.float32)))
    grain = mean - sums / np.maximum(counts, 1e-30)
    return view.without(grain, mean)
