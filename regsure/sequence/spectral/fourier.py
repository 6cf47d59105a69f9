"""Correlating batches of images through their Fourier transforms.

This is generalized cross-correlation (Knapp and Carter, 1976, doi:10.1109/TASSP.1976.1162830). Batches are
(n, z, y, x), and shifts are (z, y, x) voxels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft, ndimage

_TINY = 1e-30
_SURE_PROMINENCE = 5.5  # The highest of some 10,000 chance correlations lies about 4 standard deviations up.
_SURE_SCORE = 0.7  # Unrelated images do not reach this after whitening.
_NOISE_QUANTILE = 0.2  # At least this part of the frequencies holds only noise.
_LEAST_SIGNAL = 0.02  # Of the noise's power, so that no frequency is shut out.
_MOST_WHITENING = 1e-4  # Of the highest power. What is weaker is not lifted any further.
_PEAK_BLUR = 0.5  # Voxels. It rounds the peak, so that a parabola fits it.
_TAPER = 0.12  # Of each side.
_GAP_BLUR = 2.5  # Voxels over which the values around a gap fade to the mean.
_GAP_MEAN_WEIGHT = 0.02  # The mean's weight beside theirs.


@dataclass
class ShiftMatches:
    """For some pairs of images, how the second lies on the first."""

    shifts: np.ndarray  # (pairs, 3) voxels: second(x + shift) matches first(x).
    scores: np.ndarray  # Their correlation there.
    prominence: np.ndarray  # That correlation, in standard deviations of the correlation at all shifts.

    @classmethod
    def zeros(cls, count: int) -> "ShiftMatches":
        return cls(np.zeros((count, 3)), np.zeros(count), np.zeros(count))

    @classmethod
    def joined(cls, parts: Sequence["ShiftMatches"]) -> "ShiftMatches":
        parts = [cls.zeros(0), *parts]
        return cls(
            np.concatenate([part.shifts for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.prominence for part in parts]),
        )

    @property
    def certain(self) -> np.ndarray:
        """Which matches chance would hardly give. A lone smooth blob has a high score, but a broad peak."""
        return (self.prominence > _SURE_PROMINENCE) | (self.scores > _SURE_SCORE)

    @property
    def sure_scores(self) -> np.ndarray:
        """The scores, with 0 where a match is not certain."""
        return np.where(self.certain, self.scores, 0)

    def put(self, indices: np.ndarray, matches: "ShiftMatches") -> None:
        """Replace the matches at `indices`."""
        self.shifts[indices] = matches.shifts
        self.scores[indices] = matches.scores
        self.prominence[indices] = matches.prominence


class Fourier:
    """Real Fourier transforms of batches of (z, y, x) images, along the axes on which they can move."""

    def __init__(self, shape: Sequence[int], moving_axes: Sequence[int]) -> None:
        self.axes = [axis - 3 for axis in moving_axes]  # From the end, so that they suit any batch.
        self._sides = tuple(shape)
        self.padded = tuple(fft.next_fast_len(n, True) if axis in moving_axes else n for axis, n in enumerate(shape))
        self._lengths = [self.padded[axis] for axis in self.axes]
        self.frequencies = [np.zeros((1, 1, 1), np.float32)] * 3  # In radians a voxel.
        for axis in moving_axes:
            cycles = (fft.rfftfreq if axis == 2 else fft.fftfreq)(self.padded[axis])
            self.frequencies[axis] = _along(axis, 2 * np.pi * cycles)
        self.shape = (*self.padded[:2], self.padded[2] // 2 + 1)
        # `curvature` multiplies each frequency by `gain`. Its inverse is damped below two cycles across the image.
        gain = sum(2 - 2 * np.cos(frequencies) for frequencies in self.frequencies)
        self.inverse_laplacian = gain / (gain**2 + (4 * np.pi / max(self.padded)) ** 4)

    @cached_property
    def window(self) -> np.ndarray:
        return taper(self._sides, [axis + 3 for axis in self.axes])

    def forward(self, images: np.ndarray) -> np.ndarray:
        return fft.rfftn(images, self._lengths, self.axes)

    def backward(self, spectra: np.ndarray) -> np.ndarray:
        return fft.irfftn(spectra, self._lengths, self.axes)

    def curvature(self, images: np.ndarray) -> np.ndarray:
        """The tapered Laplacian. Tapering an image itself would turn its background into a still pattern."""
        curvature = np.zeros_like(images)
        for axis in self.axes:
            later_axes = (slice(None),) * (-1 - axis)
            inner, before, after = ((..., part, *later_axes) for part in np.s_[1:-1, :-2, 2:])
            curvature[inner] += images[before] + images[after] - 2 * images[inner]
        curvature *= self.window
        return curvature

    def filter_for(self, spectra: np.ndarray) -> np.ndarray:
        """What to multiply spectra of curvatures like these by, to compare them."""
        of_images = spectra * self.inverse_laplacian
        self.normalise(of_images)
        return self.whitening(self.power(of_images))

    def power(self, spectra: np.ndarray, width: int = 3) -> np.ndarray:
        """The mean power of some spectra, smoothed over `width` neighbouring frequencies."""
        power = np.mean(spectra.real**2 + spectra.imag**2, axis=0, dtype=float)
        for axis in self.axes:
            power = ndimage.correlate1d(power, np.full(width, 1 / width), axis, mode="mirror" if axis == -1 else "wrap")
        return power

    def whitening(self, power: np.ndarray, clutter: np.ndarray | float = 0.0) -> np.ndarray:
        """Whiten the frequencies at which `power` rises above its noise, and damp the others.

        That is the weighting of greatest likelihood for a correlation. It also removes uneven lighting.
        `clutter` is the power of what must not be matched. The weights are for spectra of curvatures.
        """
        noise = np.quantile(power, _NOISE_QUANTILE)
        signal = np.maximum(power - noise, _LEAST_SIGNAL * noise)
        total = signal + noise + _MOST_WHITENING * power.max() + _TINY
        weights = np.sqrt(signal / total / (total + clutter)) * self.low_pass(_PEAK_BLUR) * self.inverse_laplacian
        return (weights / max(weights.max(), _TINY)).astype(np.float32)

    def low_pass(self, sigma: float) -> np.ndarray:
        """The spectrum of a Gaussian of `sigma` voxels."""
        return np.exp(-(sigma**2) / 2 * sum(frequencies**2 for frequencies in self.frequencies))

    def norms(self, spectra: np.ndarray) -> np.ndarray:
        """The root of each image's sum of squares, by Parseval's theorem."""
        # A real FFT leaves out each frequency's conjugate. Along x, 0 and the Nyquist frequency have none.
        unpaired = spectra[..., :1] if self.padded[2] % 2 else spectra[..., :: self.shape[2] - 1]
        return np.sqrt(np.maximum(2 * _energies(spectra) - _energies(unpaired), 0) / math.prod(self._lengths))

    def normalise(self, spectra: np.ndarray) -> np.ndarray:
        """Scale the spectra in place to unit norm, and return the norms that they had."""
        norms = self.norms(spectra)
        scales = np.where(norms > 0, 1 / np.maximum(norms, _TINY), 0).astype(np.float32)
        spectra.view(np.float32)[...] *= scales[:, None, None, None]
        return norms

    def moved(self, spectra: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The spectra of image(x + shift)."""
        for axis in self.axes:
            spectra = spectra * np.exp(1j * shifts[:, axis, None, None, None].astype("f4") * self.frequencies[axis])
        return spectra

    def surfaces(self, products: np.ndarray) -> np.ndarray:
        """Correlations at all shifts, from products of spectra, which are overwritten. A thin stack's slices add up."""
        thin = -3 not in self.axes and products.shape[1] > 1
        products = products.sum(axis=1, keepdims=True) if thin else products
        # Axis by axis the work is done in place, which spares a copy.
        products = fft.ifftn(products, axes=self.axes[:-1], overwrite_x=True)
        return fft.irfft(products, self._lengths[-1])

    def match(self, first: np.ndarray, second: np.ndarray) -> ShiftMatches:
        """The highest point of each correlation of normalised spectra."""
        products = first.conj()
        products *= second
        return self.peaks(products)

    def peaks(self, products: np.ndarray) -> ShiftMatches:
        """`match` from the spectra's products. A parabola along each axis refines the peak."""
        surfaces = self.surfaces(products)
        flat = surfaces.reshape(len(surfaces), -1)
        rows = np.arange(len(surfaces))
        peaks = np.array(np.unravel_index(flat.argmax(axis=1), surfaces.shape[1:]))  # (3, pairs)
        top = surfaces[(rows, *peaks)].astype(float)

        def beside_peak(axis: int, step: int) -> np.ndarray:
            places = peaks.copy()
            places[axis] = (places[axis] + step) % surfaces.shape[axis]
            return surfaces[(rows, *places)]

        shifts = np.zeros((len(rows), 3))
        scores = top.copy()
        for axis in self.axes:
            before, after = beside_peak(axis, -1), beside_peak(axis, 1)
            vertex = (after - before) / np.maximum(2 * (2 * top - before - after), _TINY)
            side = self.padded[axis]
            signed_peak = (peaks[axis] + side // 2) % side - side // 2
            shifts[:, axis] = signed_peak + vertex
            scores += (after - before) * vertex / 4
        spread = np.sqrt(np.einsum("ij,ij->i", flat, flat) / flat.shape[1])
        return ShiftMatches(shifts, np.clip(scores, 0, 1), scores / np.maximum(spread, _TINY))


def taper(shape: Sequence[int], axes: Sequence[int], part: float = _TAPER) -> np.ndarray:
    """Weights that fall to 0 over `part` of each side, so that an image's border does not look like content."""
    ramps = []
    for axis in axes:
        inwards = np.minimum(np.arange(shape[axis]), np.arange(shape[axis])[::-1]) + 0.5
        ramps.append(_along(axis, np.sin(np.pi / 2 * np.minimum(inwards / (part * shape[axis]), 1)) ** 2))
    return reduce(np.multiply, ramps)


def _fill_gaps(images: np.ndarray) -> None:
    """Fill NaN in place by normalised convolution, with values that go smoothly from the nearest to the mean."""
    for index in np.flatnonzero(np.isnan(images.sum(axis=(1, 2, 3)))):
        image = images[index]
        gaps = np.isnan(image)
        mean = 0 if gaps.all() else image[~gaps].mean(dtype=float)
        known = np.stack([np.where(gaps, 0, image - np.float32(mean)), ~gaps])
        axes = [axis for axis in (1, 2, 3) if known.shape[axis] > 1]
        near, weight = ndimage.gaussian_filter(known, _GAP_BLUR, truncate=3, axes=axes)
        image[gaps] = (mean + near / (weight + _GAP_MEAN_WEIGHT))[gaps]


def centre_in_place(images: np.ndarray) -> None:
    """Fill the NaN of (n, z, y, x) images, and subtract each one's mean."""
    _fill_gaps(images)
    images -= images[:, :1, :1, :1].copy()  # A constant frame must come out as exactly 0.
    images -= images.mean(axis=(1, 2, 3), keepdims=True)


def _energies(spectra: np.ndarray) -> np.ndarray:
    """Each complex64 spectrum's sum of squared magnitudes."""
    parts = np.ascontiguousarray(spectra).view(np.float32).reshape(len(spectra), -1)
    return np.einsum("ij,ij->i", parts, parts)


def _along(axis: int, values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).reshape([-1 if other == axis else 1 for other in range(3)])
