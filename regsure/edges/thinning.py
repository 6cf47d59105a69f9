"""Thinning an edge map to its ridges, by non-maximum suppression (Canny, 1986)."""

import numpy as np
from scipy import ndimage

from regsure.compiled import compiled, inlined
from regsure.threads import split_rows

_PIECE = 2**16  # Voxels at a time, which bounds the memory.
_PEAK_SIGMA = 0.7  # In voxels: the blur under which a peak is sought.
_DIRECTION_SIGMA = 1.5  # The further blur under which a ridge's direction is found.
_CURVATURE_WEIGHT = 4  # Of the squared Hessian against the squared gradient, in square voxels.
_MOST_SQUARINGS = 10
_RANK_ONE = 1 - 1e-6  # The squared norm of a matrix of trace 1 that has one eigenvalue left.


@inlined
def _slopes_at(array: np.ndarray, z: int, y: int, x: int, through: int, out: np.ndarray) -> None:
    """As `numpy.gradient` gives them; across slices only if `through` is 1."""
    back, front = max(z - through, 0), min(z + through, array.shape[0] - 1)
    up, down = max(y - 1, 0), min(y + 1, array.shape[1] - 1)
    left, right = max(x - 1, 0), min(x + 1, array.shape[2] - 1)
    out[0] = (array[front, y, x] - array[back, y, x]) / max(front - back, 1)
    out[1] = (array[z, down, x] - array[z, up, x]) / max(down - up, 1)
    out[2] = (array[z, y, right] - array[z, y, left]) / max(right - left, 1)


@inlined
def _principal_axis(a: float, b: float, c: float, ab: float, ac: float, bc: float) -> tuple[float, float, float]:
    """The unit eigenvector of the largest eigenvalue of a positive semi-definite matrix with the diagonal (a, b, c).

    Squared again and again, the matrix tends to a multiple of that vector's outer product with itself.
    """
    for _ in range(_MOST_SQUARINGS):
        scale = 1 / (a + b + c + 1e-300)
        a, b, c, ab, ac, bc = a * scale, b * scale, c * scale, ab * scale, ac * scale, bc * scale
        if a * a + b * b + c * c + 2 * (ab * ab + ac * ac + bc * bc) > _RANK_ONE:
            break
        squares = a * a + ab * ab + ac * ac, ab * ab + b * b + bc * bc, ac * ac + bc * bc + c * c
        ab, ac, bc = ab * (a + b) + ac * bc, ac * (a + c) + ab * bc, bc * (b + c) + ab * ac
        a, b, c = squares
    # Every row is now parallel to the eigenvector, and the longest is the most accurate.
    if a > max(b, c):
        z, y, x = a, ab, ac
    elif b > c:
        z, y, x = ab, b, bc
    else:
        z, y, x = ac, bc, c + 1e-100
    length = np.sqrt(z * z + y * y + x * x)
    return z / length, y / length, x / length


@compiled
def _find_across(slopes: np.ndarray, places: np.ndarray, through: int, across: np.ndarray) -> None:
    """Fill `across` (3, n) with the direction (z, y, x) across the ridge at each of `places` (3, n).

    That is where the map curves most, or on a flank where it slopes.
    """
    hessian, strength = np.empty((3, 3)), np.empty((3, 3))
    for index in range(places.shape[1]):
        z, y, x = places[0, index], places[1, index], places[2, index]
        for axis in range(3):
            _slopes_at(slopes[axis], z, y, x, through, hessian[axis])
        for i in range(3):
            for j in range(i, 3):
                strength[i, j] = slopes[i, z, y, x] * slopes[j, z, y, x]
                for k in range(3):
                    strength[i, j] += _CURVATURE_WEIGHT * hessian[i, k] * hessian[k, j]
        across[0, index], across[1, index], across[2, index] = _principal_axis(
            strength[0, 0], strength[1, 1], strength[2, 2], strength[0, 1], strength[0, 2], strength[1, 2]
        )


def ridges(strength: np.ndarray, dimension: int, least: float) -> np.ndarray:
    """The map (z, y, x) where it is at least `least` and peaks across its own ridge, and 0 elsewhere."""
    axes = range(3 - dimension, 3)
    smooth = ndimage.gaussian_filter(np.nan_to_num(strength), _PEAK_SIGMA, axes=axes)
    slopes = np.zeros((3, *strength.shape), np.float32)
    slopes[3 - dimension :] = np.gradient(
        ndimage.gaussian_filter(smooth, _DIRECTION_SIGMA, axes=axes), axis=tuple(axes)
    )
    thin = np.zeros(strength.shape, np.float32)
    candidates = np.flatnonzero(strength >= least)

    def keep_peaks(start: int, stop: int) -> None:
        for first in range(start, stop, _PIECE):
            some = candidates[first : min(first + _PIECE, stop)]
            places = np.array(np.unravel_index(some, strength.shape))
            across = np.empty(places.shape)
            _find_across(slopes, places, dimension - 2, across)
            for side in 1, -1:
                beside = ndimage.map_coordinates(smooth, places + side * across, order=1, mode="nearest")
                peaks = smooth.flat[some] >= beside
                some, places, across = some[peaks], places[:, peaks], across[:, peaks]
            thin.flat[some] = strength.flat[some]

    split_rows(keep_peaks, len(candidates), grain=_PIECE)
    return thin
