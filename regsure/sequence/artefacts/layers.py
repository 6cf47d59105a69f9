"""Telling a moving layer from a still one: frame(x) = tissue(x - shift) + pattern(x) + noise.

The pattern cancels in the frames' differences from their mean. Given the shifts, those changes yield a picture of
the tissue alone. It is sought in the frames, which gives better shifts, and so on.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from regsure.progress import Progress
from regsure.sequence.evidence.cells import CellGrid, correlation
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import IDENTITY, binned_grid, warped
from regsure.sequence.spectral.fourier import Fourier, centre_in_place
from regsure.tasks import batches, run_tasks

_ROUNDS = 5  # A true layer settles in two or three.
_SETTLED = 0.02  # Voxels that the shifts still change by.
_LEAST_SIMILARITY = 0.25  # Between predicted and true changes. Chance stays below it.
_IN_PLACE = 0.75  # Binned voxels between a match and where it was expected.
# Of the largest weight. They damp the frequencies at which the shifts change the frames too little to show the tissue.
_FIT_DAMPING, _PATTERN_DAMPING = 2e-3, 1e-3
_MEAN_SHARE = np.float32(0.3)  # Enough of the mean to tell the direction, and too little to pin the frames.
_COVER_WINDOWS = 16  # Across the field.
_COVER_CORRELATION = 0.6  # Of that in the whole field, for a window to count as covered.
_USUAL_DETAIL_QUANTILE = 0.6
_STRONG_DETAIL = 3  # Times the usual power. What stays put is damped from about here on.
_BLOCK_SIDE = 4  # Binned voxels, over which a turn or a bend is taken as a shift.
_RIDGE = 0.01  # Of the terms' power in the blocks around one.
_MESSAGE = "Looking for a fixed pattern"


@dataclass
class LayerFit:
    shifts: np.ndarray  # Of the tissue in each frame, in the view's voxels.
    found: np.ndarray  # The frames that show the tissue beyond doubt, and where it was expected.
    score: float  # The usual correlation of a frame with that tissue.
    predicted: np.ndarray  # Each frame's change, from the other frames.
    similarity: float  # The correlation of that with the true changes,
    explained: float  # and the part of their variance that it accounts for.

    @property
    def sure(self) -> bool:
        return self.similarity > _LEAST_SIMILARITY and bool(self.found.mean() > 0.5)


class Layers:
    """Some frames of a view, binned by `factors`."""

    def __init__(self, view: View, frames: np.ndarray, factors: np.ndarray, progress: Progress) -> None:
        self.view = view
        self.frames = frames
        self.factors = factors
        self._progress = progress
        pieces = run_tasks(lambda some: view.read(some, factors), batches(frames, view.size), progress, _MESSAGE)
        self._images = np.concatenate(pieces)
        centre_in_place(self._images)
        fourier = Fourier(self._images.shape[1:], view.moving_axes)
        self._fourier = fourier
        curvatures = fourier.curvature(self._images)
        shares = np.einsum("nzyx,zyx->n", curvatures, curvatures.mean(axis=0))
        self._gains = (shares / max(shares.mean(), 1e-30))[:, None, None, None]  # A pattern may fade with the light.
        progress(0, _MESSAGE)
        spectra = fourier.forward(_damp_still_detail(curvatures))
        mean = spectra.mean(axis=0, keepdims=True)
        changes = spectra - self._gains * mean
        weights = fourier.whitening(*(fourier.power(part) * fourier.inverse_laplacian**2 for part in (changes, mean)))
        weights /= np.float32(max(fourier.norms(mean * weights)[0], 1e-30))
        self._spectra = spectra * weights
        self._changes = changes * weights
        self._mean = mean * weights
        self._normalised = self._spectra.copy()
        fourier.normalise(self._normalised)

    def improved(self, shifts: np.ndarray) -> LayerFit:
        """One round: the tissue by least squares at each frequency, given (frames, 3) `shifts`; then new shifts."""
        self._progress(0, _MESSAGE)
        fourier = self._fourier
        transfer, _ = self._transfer_functions(shifts)
        shares = self._changes * transfer.conj()
        weights = transfer.real**2 + transfer.imag**2
        total = weights.sum(axis=0)
        # Each frame is left out of the tissue that it is compared with, or its noise would confirm any shift.
        tissues = (shares.sum(axis=0) - shares) * (
            1 / (total - weights + np.float32(_FIT_DAMPING * total.max() + 1e-9))
        )
        predicted = tissues * transfer
        fourier.normalise(tissues)
        matches = fourier.match(tissues, self._normalised)
        # A cell that flashes passes for an edge that moves, but no frame shows that edge in the place expected.
        in_place = (np.abs(matches.shifts - shifts / self.factors) < _IN_PLACE).all(axis=1)
        found = (matches.shifts - np.median(matches.shifts, axis=0)) * self.factors
        return LayerFit(
            found, matches.certain & in_place, float(np.median(matches.scores)), predicted, *self._scores(predicted)
        )

    def settled(self, shifts: np.ndarray) -> LayerFit:
        """The fit after as many rounds as change it, or as show it to be hopeless."""
        for done in range(_ROUNDS):
            fit = self.improved(shifts)
            if np.abs(fit.shifts - shifts).max() < _SETTLED or (done > 0 and fit.similarity < _LEAST_SIMILARITY / 2):
                break
            shifts = fit.shifts
        return fit

    def best(self, shifts: np.ndarray) -> LayerFit:
        """The best fit that starts from `shifts`, or from the changes alone."""
        rough = self._rough_shifts()
        fits = [self.settled(shifts), self.settled(rough)]
        if fits[1].similarity > _LEAST_SIMILARITY:
            fits.append(self.settled(-rough))
        fit = max(fits, key=lambda fit: (fit.sure, fit.similarity * fit.score))
        # Spectra tell a shift only up to whole fields, which the alignment has settled.
        period = self._fourier.padded * self.factors
        misses = fit.shifts - shifts
        fit.shifts -= period * np.rint((misses - misses[0]) / period)
        return fit

    def _rough_shifts(self) -> np.ndarray:
        """From the changes. A texture that moves one way changes as its negative does the other; the mean decides."""
        fourier = self._fourier
        changes = self._changes
        most = changes[fourier.norms(changes).argmax()] + _MEAN_SHARE * self._mean
        return fourier.match(most.repeat(len(changes), axis=0), changes).shifts * self.factors

    def explained_without_pattern(self, shifts: np.ndarray) -> float:
        """A fit's `explained`, if one picture moved by `shifts` and also turned, bent or changed its contrast.

        Any small change of one picture can pass for a layer that moves, so this is what a pattern has to beat.
        """
        fourier = self._fourier
        aligned = fourier.moved(self._spectra, shifts / self.factors)
        others = (aligned.sum(axis=0) - aligned) / np.float32(len(aligned) - 1)
        predicted = others * self._transfer_functions(shifts)[0]
        pictures = fourier.moved(others, -shifts / self.factors)

        def local_change(frame: int) -> np.ndarray:
            rest = fourier.backward(self._changes[frame] - predicted[frame])
            return _locally_predicted(rest, fourier.backward(pictures[frame]), fourier.axes)

        changes = run_tasks(local_change, range(len(others)), self._progress, _MESSAGE)
        rigidly = self._scores(predicted)[1]
        return max(rigidly, self._scores(predicted + fourier.forward(np.stack(changes)))[1])

    def cover(self, fit: LayerFit) -> float:
        """In how much of the field the frames change as the moving tissue predicts."""
        predicted, changes = (self._fourier.backward(part) for part in (fit.predicted, self._changes))
        sizes = [max(side // _COVER_WINDOWS, 3) for side in changes.shape[1:]]
        both, first, second = (
            ndimage.uniform_filter(np.einsum("nzyx,nzyx->zyx", *pair), sizes)
            for pair in ((predicted, changes), (predicted, predicted), (changes, changes))
        )
        inner = tuple(slice(side // _COVER_WINDOWS, side - side // _COVER_WINDOWS) for side in both.shape)
        return float(np.mean((both > _COVER_CORRELATION * fit.similarity * np.sqrt(np.abs(first * second)))[inner]))

    def likeness(self, fit: LayerFit) -> float:
        """The mean squared correlation of the two layers in small cells. The fit does not make them independent."""
        transfer, blur = self._transfer_functions(fit.shifts)
        tissue = _least_squares_layer(self._changes, transfer, _FIT_DAMPING)
        layers = self._fourier.backward(np.stack([tissue, self._mean[0] - blur * tissue]))
        moving, still = CellGrid(layers.shape[1:], len(self._fourier.axes)).at_cells(layers)
        return float(np.average(correlation(moving, still) ** 2, weights=moving.var(axis=1) + 1e-30))

    def view_without_pattern(self, fit: LayerFit) -> View:
        """A view that subtracts the mean of the whole frames, less the tissue's share in it."""
        fourier = self._fourier
        view = self.view
        images = self._images
        changes = fourier.forward(images - self._gains * images.mean(axis=0))
        transfer, blur = self._transfer_functions(fit.shifts)
        share = fourier.backward(blur * _least_squares_layer(changes, transfer, _PATTERN_DAMPING))
        share = share[tuple(map(slice, images.shape[1:]))]
        share = warped(IDENTITY, share, binned_grid(self.factors[::-1]), view.shape, np.eye(4), reach=np.inf)
        mean = average(view.read, self.frames, view.shape, view.size, self._progress)
        return view.without(mean - share, mean)

    def _transfer_functions(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the tissue's spectrum is multiplied by in each frame's change, and in the mean."""
        transfer = self._fourier.moved(self._gains.astype(np.complex64), -shifts / self.factors)
        blur = transfer.mean(axis=0)
        return transfer - self._gains * blur, blur

    def _scores(self, predicted: np.ndarray) -> tuple[float, float]:
        """How `predicted` correlates with the changes, and how much of their variance it accounts for."""
        changes = self._changes
        both, first, second = (
            float(np.vdot(*pair).real) for pair in ((predicted, changes), (predicted, predicted), (changes, changes))
        )
        return both / max(first * second, 1e-60) ** 0.5, (2 * both - first) / max(second, 1e-30)


def _least_squares_layer(changes: np.ndarray, transfer: np.ndarray, damping: float) -> np.ndarray:
    """The spectrum that best gives the frames' changes when it is multiplied by their transfer functions."""
    weights = np.sum(transfer.real**2 + transfer.imag**2, axis=0)
    return np.sum(changes * transfer.conj(), axis=0) / (weights + damping * weights.max() + 1e-30)


def _locally_predicted(change: np.ndarray, picture: np.ndarray, axes: list[int]) -> np.ndarray:
    """The part of a change that a local shift and gain of the picture explain.

    Each block of voxels is held out, and predicted by least squares from the blocks around it.
    """
    terms = np.stack([picture, *(np.gradient(picture, axis=axis) for axis in axes), change])
    sides = (1, _BLOCK_SIDE, _BLOCK_SIDE)  # Each slice has its own gain.
    products = terms[:-1, None] * terms[None]
    for axis, side in enumerate(sides, 2):
        products = np.add.reduceat(products, np.arange(0, products.shape[axis], side), axis)
    window = (1, 3, 3)
    around = ndimage.uniform_filter(products, window, mode="constant", axes=(2, 3, 4)) * np.prod(window) - products
    around = np.moveaxis(around, (0, 1), (-2, -1)).astype(float)
    ridge = _RIDGE * np.trace(around, axis1=-2, axis2=-1)[..., None, None] + 1e-30
    weights = np.linalg.solve(around[..., :-1] + ridge * np.eye(len(terms) - 1), around[..., -1:])[..., 0]
    blocks = np.ix_(*(np.arange(length) // side for length, side in zip(change.shape, sides, strict=True)))
    return np.einsum("zyxt,tzyx->zyx", weights[blocks], terms[:-1]).astype(np.float32)


def _damp_still_detail(curvatures: np.ndarray) -> np.ndarray:
    """Damp the places where what stays put is far stronger than the usual detail, as at letters and edges."""
    still, detail = (
        ndimage.uniform_filter(ndimage.maximum_filter(image**2, (1, 3, 3)), (1, 3, 3))
        for image in (curvatures.mean(axis=0), curvatures[len(curvatures) // 2])
    )
    usual = np.quantile(detail, _USUAL_DETAIL_QUANTILE) + 1e-6 * detail.mean(dtype=float) + 1e-30
    return curvatures / np.hypot(1, still / (_STRONG_DETAIL * usual)).astype(np.float32)
