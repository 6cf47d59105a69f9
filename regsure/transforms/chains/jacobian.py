"""The local volume change of any ITK transform."""

import numpy as np
import SimpleITK as sitk

from regsure.transforms.chains.stages import stages_of, through

_STEP = 1e-6  # Of the points' extent.


def volumes(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """The signed volume that three edges span, each given as (n, 3)."""
    (a, b, c), (d, e, f), (g, h, i) = first.T, second.T, third.T
    return np.asarray(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))


def volume_changes_at(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """The Jacobian's determinant at points (n, 3). It is negative where the transform folds or mirrors."""
    stages, points = stages_of(transform), np.asarray(points, np.float64)
    step, here = _STEP * (np.ptp(points, axis=0).max() or 1.0), through(stages, points)
    x, y, z = ((through(stages, points + step * axis) - here) / step for axis in np.eye(3))
    return volumes(x, y, z)
