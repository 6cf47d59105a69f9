"""Searching for a shift whatever the contrast, by orientation correlation (Fitch and others, 2002).

Only the direction of each edge counts, and not its strength or sign.
"""

import numpy as np
from scipy import ndimage

from regsure.sequence.spectral.fourier import Fourier

_BLUR = (0, 0, 0.8, 0.8)  # Voxels, within the slices.
_NOISE_QUANTILE = 0.4  # Of the slopes. Weaker ones are taken for noise, and fade out.
_LEAST_NOISE = 0.01  # Of the mean squared slope, for images that are mostly flat.


def orientations(images: np.ndarray) -> np.ndarray:
    """(n, z, y, x) images as (n, 2, z, y, x): the cosine and sine of twice each edge's angle within its slice."""
    along_y, along_x = np.gradient(ndimage.gaussian_filter(images, _BLUR, truncate=2), axis=(2, 3))
    missing = np.isnan(along_x + along_y)
    along_x[missing] = along_y[missing] = 0
    squares = along_x**2 + along_y**2
    some = squares.reshape(len(images), -1)[:, ::7]  # An odd step does not fall on a few columns.
    noise = np.quantile(some, _NOISE_QUANTILE, axis=1) + _LEAST_NOISE * some.mean(axis=1) + 1e-30
    squares += noise[:, None, None, None].astype(np.float32)
    return np.stack([along_x**2 - along_y**2, 2 * along_x * along_y], axis=1) / squares[:, None]


def best_shifts(first: np.ndarray, second: np.ndarray, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Where (..., 2, z, y, x) orientations `second` best match `first`, and how prominent that peak is.

    The shifts are (..., dimension) voxels in (x, y[, z]) order. The prominence is that of `ShiftMatches`.
    """
    fourier = Fourier(second.shape[-3:], range(3 - dimension, 3))

    def spectra(fields: np.ndarray) -> np.ndarray:
        return fourier.forward((fields - fields.mean(axis=(-3, -2, -1), keepdims=True)) * fourier.window)

    products = (spectra(first).conj() * spectra(second)).sum(axis=-4)
    peaks = fourier.peaks(products.reshape(-1, *products.shape[-3:]))
    shape = products.shape[:-3]
    return peaks.shifts[:, ::-1][:, :dimension].reshape(*shape, dimension), peaks.prominence.reshape(shape)
