"""Starting poses for two pictures, from their correlation at every shift, turn and zoom.

Fine detail matches only within a pixel or two of the right pose, where random starts would seldom fall.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from regsure.imaging.volume import Volume

_TURNS = 60
_ZOOMS = 1.09 ** np.arange(-3, 4)
_PADDING = 0.6  # Of the smaller picture's width. Larger shifts wrap round, and show too little in common anyway.


def _turned_and_zoomed(model: str) -> np.ndarray:
    angles = np.arange(1 if model == "translation" else _TURNS) * 2 * np.pi / _TURNS
    turns = np.moveaxis(np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), -1, 0)
    return np.concatenate([zoom * turns for zoom in (_ZOOMS if model == "affine" else [1])])


def swept_starts(own: Volume, other: Volume, model: str, count: int, check: Callable[[], None]) -> np.ndarray:
    """The `count` matrices under which the 2D image `own` correlates best with `other`, each at its best shift."""
    own, other = (one.with_voxels(one.voxels - np.nanmean(one.voxels)) for one in (own, other))
    centre = own.random_points(200, np.random.default_rng(0)).mean(axis=0, dtype=float)
    # `own` is drawn on a grid like the other's, around its own centre.
    width = np.ceil(1.2 * own.content_extent / other.spacing[:2]).astype(int)
    grid = other.to_world.copy()
    grid[:3, 3] = -grid[:3, :2] @ (width // 2)
    sides = np.maximum(other.size[:2] + _PADDING * width, width)[::-1]
    shape = [fft.next_fast_len(int(side), real=True) for side in sides]
    spectrum = fft.rfft2(np.nan_to_num(other.voxels[0]), shape)

    starts, peaks = [], []
    for linear in _turned_and_zoomed(model):
        check()
        to_own = np.eye(4)
        to_own[:2, :2], to_own[:3, 3] = np.linalg.inv(linear), centre
        drawn = np.nan_to_num(own.resampled((1, *width[::-1]), grid, to_own).voxels[0])
        products = fft.irfft2(spectrum * fft.rfft2(drawn, shape).conj(), shape)
        corner = np.array(np.unravel_index(products.argmax(), shape))[::-1]
        middle, period = other.size[:2] / 2, np.array(shape[::-1])
        index = (corner + width // 2 - middle + period / 2) % period + middle - period / 2
        start = np.linalg.inv(to_own)
        start[:3, 3] += other.to_world[:3, :2] @ index + other.to_world[:3, 3]
        starts.append(start)
        peaks.append(products.max() / max(float(np.linalg.norm(drawn)), 1e-30))
    return np.array(starts)[np.argsort(peaks)[::-1][:count]]
