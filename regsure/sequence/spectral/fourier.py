"""Correlating batches of images through their Fourier transforms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft, ndimage

_TINY = 1e-30


@dataclass
class ShiftMatches:
    """For some pairs of images, how the second lies on the first."""

    shifts: np.ndarray  # (pairs, 3) voxels: second(x + shift) matches first(x).
    scores: np.ndarray  # Their correlation there.
    prominence: np.ndarray  # That correlation, in standard deviations of the correlation at all shifts.

    @classmethod
    def joined(cls, parts: Sequence["ShiftMatches"]) -> "ShiftMatches":
        empty = cls(np.empty((0, 3)), np.empty(0), np.empty(0))
        return cls(*(np.concatenate([vars(part)[name] for part in (empty, *parts)]) for name in vars(empty)))

    @property
    def certain(self) -> np.ndarray:
        """Which matches chance would hardly give. A lone smooth blob has a high score, but a broad peak."""
        return (self.prominence > 5.5) | (self.scores > 0.7)


class Fourier:
    """Real Fourier transforms of batches of (z, y, x) images, along the axes on which they can move."""

    def __init__(self, shape: Sequence[int], moving_axes: Sequence[int]) -> None:
        self.axes, self._sides = [axis - 3 for axis in moving_axes], tuple(shape)
        self.padded = tuple(fft.next_fast_len(n, True) if axis in moving_axes else n for axis, n in enumerate(shape))
        self._lengths = [self.padded[axis] for axis in self.axes]
        self.frequencies = [np.zeros((1, 1, 1), np.float32)] * 3  # In radians a voxel.
        for axis in moving_axes:
            cycles = (fft.rfftfreq if axis == 2 else fft.fftfreq)(self.padded[axis])
            self.frequencies[axis] = _along(axis, 2 * np.pi * cycles)
        self.shape = (*self.padded[:2], self.padded[2] // 2 + 1)
        self.curving = sum(2 - 2 * np.cos(frequencies) for frequencies in self.frequencies)  # The gain of `curvature`,
        self.uncurving = self.curving / (self.curving**2 + (4 * np.pi / max(self.padded)) ** 4)  # and its inverse.

    @cached_property
    def window(self) -> np.ndarray:
        return taper(self._sides, [axis + 3 for axis in self.axes])

    def forward(self, images: np.ndarray) -> np.ndarray:
        return fft.rfftn(images, self._lengths, self.axes)

    def backward(self, spectra: np.ndarray) -> np.ndarray:
        return fft.irfftn(spectra, self._lengths, self.axes)

    def curvature(self, images: np.ndarray) -> np.ndarray:
        """Tapered second differences. Tapering an image itself would turn its background into a still pattern."""
        curvature = np.zeros_like(images)
        for axis in self.axes:
            inner, before, after = ((..., part, *[slice(None)] * (-1 - axis)) for part in np.s_[1:-1, :-2, 2:])
            curvature[inner] += images[before] + images[after] - 2 * images[inner]
        curvature *= self.window
        return curvature

    def filter_for(self, spectra: np.ndarray) -> np.ndarray:
        """What to multiply spectra of curvatures like these by, to compare them."""
        return self.whitening(self.power(self.normalised(spectra * self.uncurving)[0]))

    def power(self, spectra: np.ndarray, width: int = 3) -> np.ndarray:
        """The mean power of some spectra, smoothed over `width` neighbouring frequencies."""
        power = np.mean(spectra.real**2 + spectra.imag**2, axis=0, dtype=float)
        for axis in self.axes:
            power = ndimage.correlate1d(power, np.full(width, 1 / width), axis, mode="mirror" if axis == -1 else "wrap")
        return power

    def whitening(self, power: np.ndarray, clutter: np.ndarray | float = 0.0) -> np.ndarray:
        """Whiten the frequencies at which `power` rises above its noise, and damp the others.

        That is the weighting of greatest likelihood for a correlation. It also removes uneven lighting.
        """
        noise = np.quantile(power, 0.2)
        signal = np.maximum(power - noise, 0.02 * noise)
        total = signal + noise + 1e-4 * power.max() + _TINY
        weights = np.sqrt(signal / total / (total + clutter)) * self.low_pass(0.5) * self.uncurving
        return (weights / max(weights.max(), _TINY)).astype(np.float32)

    def low_pass(self, sigma: float) -> np.ndarray:
        return np.exp(-(sigma**2) / 2 * sum(frequencies**2 for frequencies in self.frequencies))

    def norms(self, spectra: np.ndarray) -> np.ndarray:
        """The root of each image's sum of squares."""
        whole, unpaired = (
            np.einsum("ij,ij->i", *[np.ascontiguousarray(part).view(np.float32).reshape(len(part), -1)] * 2)
            for part in (spectra, spectra[..., :1] if self.padded[2] % 2 else spectra[..., :: self.shape[2] - 1])
        )
        return np.sqrt(np.maximum(2 * whole - unpaired, 0) / math.prod(self._lengths))

    def normalised(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The spectra, scaled in place to unit norm, and the norms that they had."""
        norms = self.norms(spectra)
        spectra.view(np.float32)[...] *= np.where(norms > 0, 1 / np.maximum(norms, _TINY), 0)[:, None, None, None]
        return spectra, norms

    def moved(self, spectra: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The spectra of image(x + shift)."""
        for axis in self.axes:
            spectra = spectra * np.exp(1j * shifts[:, axis, None, None, None].astype("f4") * self.frequencies[axis])
        return spectra

    def surfaces(self, products: np.ndarray) -> np.ndarray:
        """Correlations at all shifts, from products of spectra. The slices of a thin stack are added up."""
        thin = -3 not in self.axes and products.shape[1] > 1
        return self.backward(products.sum(axis=1, keepdims=True) if thin else products)

    def match(self, first: np.ndarray, second: np.ndarray) -> ShiftMatches:
        """The highest point of each correlation of normalised spectra, to a fraction of a voxel."""
        products = first.conj()
        products *= second
        surfaces = self.surfaces(products)
        flat, rows = surfaces.reshape(len(surfaces), -1), np.arange(len(surfaces))
        places = np.array(np.unravel_index(flat.argmax(axis=1), surfaces.shape[1:]))
        top = surfaces[(rows, *places)].astype(float)
        shifts, scores = np.zeros((len(rows), 3)), top.copy()
        for axis in self.axes:
            side, step = self.padded[axis], np.eye(3, 3, dtype=int)[:, axis, None]
            before, after = (surfaces[(rows, *(places + way * step) % np.c_[[*surfaces.shape[1:]]])] for way in (-1, 1))
            offset = (after - before) / np.maximum(2 * (2 * top - before - after), _TINY)
            shifts[:, axis] = (places[axis] + side // 2) % side - side // 2 + offset
            scores += (after - before) * offset / 4
        spread = np.sqrt(np.einsum("ij,ij->i", flat, flat) / flat.shape[1])
        return ShiftMatches(shifts, np.clip(scores, 0, 1), scores / np.maximum(spread, _TINY))


def taper(shape: Sequence[int], axes: Sequence[int], part: float = 0.12) -> np.ndarray:
    """Weights that fall to 0 over `part` of each side, so that an image's border does not look like content."""
    ramps = []
    for axis in axes:
        inwards = np.minimum(np.arange(shape[axis]), np.arange(shape[axis])[::-1]) + 0.5
        ramps.append(_along(axis, np.sin(np.pi / 2 * np.minimum(inwards / (part * shape[axis]), 1)) ** 2))
    return reduce(np.multiply, ramps)


def without_gaps(images: np.ndarray) -> np.ndarray:
    """Fill the NaN of (n, z, y, x) images in place, with values that go smoothly from the nearest to the mean."""
    for index in np.flatnonzero(np.isnan(images.sum(axis=(1, 2, 3)))):
        image, gaps = images[index], np.isnan(images[index])
        mean = 0 if gaps.all() else image[~gaps].mean(dtype=float)
        known = np.stack([np.where(gaps, 0, image - np.float32(mean)), ~gaps])
        near, weight = ndimage.gaussian_filter(
            known, 2.5, truncate=3, axes=[a + 1 for a in range(3) if gaps.shape[a] > 1]
        )
        image[gaps] = (mean + near / (weight + 0.02))[gaps]
    return images


def centred(images: np.ndarray) -> np.ndarray:
    images = without_gaps(images)
    images -= images[:, :1, :1, :1].copy()  # A constant frame must come out as exactly 0.
    images -= images.mean(axis=(1, 2, 3), keepdims=True)
    return images


def _along(axis: int, values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).reshape([-1 if other == axis else 1 for other in range(3)])
