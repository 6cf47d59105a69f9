"""Each frame's spectrum, computed once, and the shift and likeness of two frames from their spectra."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import fft, ndimage

from regsure.progress import Progress
from regsure.sequence.store import Store
from regsure.sequence.tasks import batches, run_tasks
from regsure.sequence.view import View

_THUMBNAIL_VALUES = {2: 128**2, 3: 40**3}  # By the number of axes.
_FRAMES_FOR_FILTER = 32
_LONG_SEQUENCE = 200
_CLEAR_PROMINENCE = 7
_TINY = 1e-30


@dataclass
class Matches:
    """For some pairs of images, how the second lies on the first."""

    shifts: np.ndarray  # (pairs, 3) voxels: second(x + shift) matches first(x).
    scores: np.ndarray  # Their correlation there.
    prominence: np.ndarray  # That correlation, in standard deviations of the correlation at all shifts.

    @classmethod
    def joined(cls, parts: Sequence["Matches"]) -> "Matches":
        empty = cls(np.empty((0, 3)), np.empty(0), np.empty(0))
        return cls(*(np.concatenate([vars(part)[name] for part in (empty, *parts)]) for name in vars(empty)))

    @property
    def certain(self) -> np.ndarray:
        """Which matches chance would hardly give. A lone smooth blob has a high score, but a broad peak."""
        return (self.prominence > 5.5) | (self.scores > 0.7)


class Fourier:
    """Real Fourier transforms of batches of (z, y, x) images, along the axes on which they can move."""

    def __init__(self, shape: Sequence[int], moving_axes: Sequence[int]) -> None:
        self.axes = [axis - 3 for axis in moving_axes]
        self.padded = tuple(fft.next_fast_len(n, True) if axis in moving_axes else n for axis, n in enumerate(shape))
        self._lengths = [self.padded[axis] for axis in self.axes]
        self.frequencies = [np.zeros((1, 1, 1), np.float32)] * 3  # In radians a voxel.
        for axis in moving_axes:
            cycles = (fft.rfftfreq if axis == 2 else fft.fftfreq)(self.padded[axis])
            self.frequencies[axis] = _along(axis, 2 * np.pi * cycles)
        self.shape = (*self.padded[:2], self.padded[2] // 2 + 1)

    def forward(self, images: np.ndarray) -> np.ndarray:
        return fft.rfftn(images, self._lengths, self.axes)

    def backward(self, spectra: np.ndarray) -> np.ndarray:
        return fft.irfftn(spectra, self._lengths, self.axes)

    def power(self, spectra: np.ndarray, width: int = 3) -> np.ndarray:
        """The mean power of some spectra, smoothed over `width` neighbouring frequencies."""
        power = np.mean(spectra.real**2 + spectra.imag**2, axis=0, dtype=float)
        for axis in self.axes:
            power = ndimage.correlate1d(power, np.full(width, 1 / width), axis, mode="mirror" if axis == -1 else "wrap")
        return power

    def low_pass(self, sigma: float) -> np.ndarray:
        return np.exp(-(sigma**2) / 2 * sum(frequencies**2 for frequencies in self.frequencies))

    def norms(self, spectra: np.ndarray) -> np.ndarray:
        """The root of each image's sum of squares."""
        whole, unpaired = (
            np.einsum("ij,ij->i", *[np.ascontiguousarray(part).view(np.float32).reshape(len(part), -1)] * 2)
            for part in (spectra, spectra[..., :1] if self.padded[2] % 2 else spectra[..., :: self.shape[2] - 1])
        )
        return np.sqrt(np.maximum(2 * whole - unpaired, 0) / math.prod(self._lengths))

    def moved(self, spectra: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The spectra of image(x + shift)."""
        for axis in self.axes:
            spectra = spectra * np.exp(1j * shifts[:, axis, None, None, None].astype("f4") * self.frequencies[axis])
        return spectra

    def peaks(self, products: np.ndarray) -> Matches:
        """The highest point of each correlation, to a fraction of a voxel."""
        if -3 not in self.axes and products.shape[1] > 1:
            products = products.sum(axis=1, keepdims=True)
        surfaces = self.backward(products)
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
        return Matches(shifts, np.clip(scores, 0, 1), scores / np.maximum(spread, _TINY))


class Spectra:
    """The filtered spectra of binned frames, scaled so that their products give correlation coefficients."""

    def __init__(self, view: View, most_values: int | None = None) -> None:
        self.view = view
        self.factors = view.binning(most_values or _THUMBNAIL_VALUES[len(view.moving_axes)])
        shape = tuple((view.shape // self.factors).tolist())
        self.fourier = Fourier(shape, view.moving_axes)
        self.shape, self.size = shape, math.prod(shape)
        self._taper = taper(shape, view.moving_axes)
        self._filter = self._design_filter()
        self.contrast = np.zeros(len(view))  # Each frame's strength before the filter,
        self.detail = np.zeros(len(view))  # and after it.

    @classmethod
    def frugal(cls, view: View) -> "Spectra":
        """Small frames of a long sequence are binned too, if neighbours still match beyond doubt."""
        if len(view) >= _LONG_SEQUENCE and view.size <= _THUMBNAIL_VALUES[len(view.moving_axes)]:
            binned = cls(view, view.size // 4)
            if np.quantile(binned.match_some_neighbours(_FRAMES_FOR_FILTER).prominence, 0.25) > _CLEAR_PROMINENCE:
                return binned
        return cls(view)

    def match_some_neighbours(self, count: int) -> Matches:
        firsts = np.minimum(self.view.sample(count), len(self.view) - 2)
        return self.match(self.of_frames(firsts), self.of_frames(firsts + 1))

    def fill(self, store: Store, progress: Progress) -> None:
        """Compute every frame's spectrum into `store`, from which the other methods read."""

        def compute(indices: np.ndarray) -> None:
            images = self._thumbnails(indices)
            self.contrast[indices] = np.sqrt(np.einsum("nzyx,nzyx->n", images, images))
            store[indices], self.detail[indices] = self._filtered(images)

        self.store = store
        run_tasks(compute, batches(np.arange(len(self.view)), self.view.size), progress, "Reading the frames")

    def of_frames(self, indices: np.ndarray) -> np.ndarray:
        """Spectra that do not come from the store."""
        return self._filtered(self._thumbnails(indices))[0]

    def of_images(self, images: np.ndarray) -> np.ndarray:
        """The spectra of images that are binned by `factors`."""
        return self._filtered(_centred(images))[0]

    def match(self, first: np.ndarray, second: np.ndarray) -> Matches:
        """How each spectrum of `second` lies on that of `first`, in the view's voxels."""
        products = first.conj()
        matches = self.fourier.peaks(np.multiply(products, second, out=products))
        matches.shifts *= self.factors
        return matches

    def match_frames(self, pairs: np.ndarray, progress: Progress | None) -> Matches:
        """`match` for (pairs, 2) frame indices."""
        pieces = batches(pairs, 2 * self.size)
        return Matches.joined(
            run_tasks(
                lambda some: self.match(*(self.store[ends] for ends in some.T)), pieces, progress, "Linking frames"
            )
        )

    def aligned(self, indices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return self.fourier.moved(self.store[indices], shifts / self.factors)

    def normalised(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The spectra, scaled in place to unit norm, and the norms that they had."""
        norms = self.fourier.norms(spectra)
        spectra.view(np.float32)[...] *= np.where(norms > 0, 1 / np.maximum(norms, _TINY), 0)[:, None, None, None]
        return spectra, norms

    def _thumbnails(self, indices: np.ndarray) -> np.ndarray:
        return _centred(self.view.read(indices, self.factors))

    def _of_curvature(self, images: np.ndarray) -> np.ndarray:
        """Tapering an image itself would turn its background into a pattern that never moves."""
        curvature = np.zeros_like(images)
        for axis in self.view.moving_axes:
            inner, before, after = ((..., part, *[slice(None)] * (2 - axis)) for part in np.s_[1:-1, :-2, 2:])
            curvature[inner] += images[before] + images[after] - 2 * images[inner]
        curvature *= self._taper
        return self.fourier.forward(curvature)

    def _filtered(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spectra = self._of_curvature(images)
        spectra *= self._filter
        return self.normalised(spectra)

    def _design_filter(self) -> np.ndarray:
        """Whiten the frequencies at which the frames rise above their noise, and damp the others.

        That is the weighting of greatest likelihood for a correlation. It also removes uneven lighting.
        """
        pieces = batches(self.view.sample(_FRAMES_FOR_FILTER), self.view.size)
        gain = sum(2 - 2 * np.cos(frequencies) for frequencies in self.fourier.frequencies)
        undo = gain / (gain**2 + (4 * np.pi / max(self.fourier.padded)) ** 4)
        spectra = np.concatenate([self._of_curvature(self._thumbnails(some)) * undo for some in pieces])
        power = self.fourier.power(self.normalised(spectra)[0])
        noise = np.quantile(power, 0.2)
        signal = np.maximum(power - noise, 0.02 * noise)
        weights = np.sqrt(signal) / (signal + noise + 1e-4 * power.max() + _TINY) * self.fourier.low_pass(0.5)
        weights *= undo
        return (weights / max(weights.max(), _TINY)).astype(np.float32)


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


def _centred(images: np.ndarray) -> np.ndarray:
    images = without_gaps(images)
    images -= images[:, :1, :1, :1].copy()  # A constant frame must come out as exactly 0.
    images -= images.mean(axis=(1, 2, 3), keepdims=True)
    return images


def _along(axis: int, values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).reshape([-1 if other == axis else 1 for other in range(3)])
