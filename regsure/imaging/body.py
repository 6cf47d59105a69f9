"""Telling the body from the air around it, or a section from its slide."""

import numpy as np

from regsure.imaging.masks import sample_values
from regsure.imaging.volume import Volume

_CT_AIR_BELOW_HU, _CT_BODY_ABOVE_HU = -800, -400.0
_DARKEST_TISSUE = 0.08  # Of the range of values.


def body_level(voxels: np.ndarray) -> float:
    """A value between the air or the blank surround, and the darker tissues."""
    low, high = np.percentile(voxels.reshape(-1)[::11], [1, 98])
    return _CT_BODY_ABOVE_HU if low < _CT_AIR_BELOW_HU else float(low + _DARKEST_TISSUE * (high - low))


def enclosed(marked: np.ndarray) -> np.ndarray:
    """What is marked, or has marks on both sides along two axes, as a lung has."""
    between = np.zeros(marked.shape, np.uint8)
    for axis in np.flatnonzero(np.array(marked.shape) > 1).tolist():
        ahead = np.flip(np.maximum.accumulate(np.flip(marked, axis), axis), axis)
        between += np.maximum.accumulate(marked, axis) & ahead
    return marked | (between >= 2)


def _rim(volume: Volume) -> np.ndarray:
    faces = (np.take(volume.voxels, [0, -1], axis).ravel() for axis in range(3 - volume.dimension, 3))
    values = np.concatenate(list(faces))
    return values[~np.isnan(values)]


def tissue_of(volume: Volume) -> np.ndarray:
    """Which voxels of a coarse level differ from the ground. A picture's ground may be bright."""
    values, rim = sample_values(volume.voxels), _rim(volume)
    if not len(values):
        return volume.mask
    on_bright_ground = volume.dimension == 2 and len(rim) and np.median(-rim) < body_level(-values)
    sign = -1 if on_bright_ground else 1
    tissue = sign * volume.voxels > body_level(sign * values)
    return tissue if tissue.any() else volume.mask


def body_of(volume: Volume, tissue: np.ndarray) -> Volume:
    """A coarse level, with content only in its tissue and in what that encloses."""
    return volume.with_voxels(np.where(enclosed(tissue), volume.voxels, np.nan))
