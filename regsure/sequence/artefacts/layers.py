"""Telling a moving layer from a still one: frame(x) = tissue(x - shift) + pattern(x) + noise.

The pattern cancels in the frames' differences from their mean. Given the shifts, those changes yield a picture of
the tissue alone. It is sought in the frames, which gives better shifts, and so on.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from regsure.progress import Progress
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.tasks import batches, run_tasks
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import IDENTITY, binned_grid, seen_through
from regsure.sequence.spectral.fourier import Fourier, centred

_ROUNDS = 5
_LEAST_LIKENESS = 0.25
_MESSAGE = "Looking for a fixed pattern"


@dataclass
class LayerFit:
    shifts: np.ndarray  # Of the tissue in each frame, in the view's voxels.
    found: np.ndarray  # The frames that show the tissue beyond doubt, and where it was expected.
    score: float  # The usual correlation of a frame with that tissue.
    foretold: np.ndarray  # Each frame's change, from the other frames.
    likeness: float  # The correlation of that with the true changes,
    explained: float  # and the part of their variance that it accounts for.

    @property
    def sure(self) -> bool:
        return self.likeness > _LEAST_LIKENESS and bool(self.found.mean() > 0.5)


class Layers:
    """Some frames of a view, binned by `factors`."""

    def __init__(self, view: View, frames: np.ndarray, factors: np.ndarray, progress: Progress) -> None:
        self.view, self.frames, self.factors, self._progress = view, frames, factors, progress
        pieces = run_tasks(lambda some: view.read(some, factors), batches(frames, view.size), progress, _MESSAGE)
        self._images = centred(np.concatenate(pieces))
        self._fourier = fourier = Fourier(self._images.shape[1:], view.moving_axes)
        curvatures = fourier.curvature(self._images)
        shares = np.einsum("nzyx,zyx->n", curvatures, curvatures.mean(axis=0))
        self._gains = (shares / max(shares.mean(), 1e-30))[:, None, None, None]  # A pattern may fade with the light.
        progress(0, _MESSAGE)
        spectra = fourier.forward(_tamed(curvatures))
        mean = spectra.mean(axis=0, keepdims=True)
        changes = spectra - self._gains * mean
        weights = fourier.whitening(*(fourier.power(part) * fourier.uncurving**2 for part in (changes, mean)))
        weights /= np.float32(max(fourier.norms(mean * weights)[0], 1e-30))
        self._spectra, self._changes, self._mean = spectra * weights, changes * weights, mean * weights
        self._normalised = fourier.normalised(self._spectra.copy())[0]

    def improved(self, shifts: np.ndarray) -> LayerFit:
        self._progress(0, _MESSAGE)
        fourier, waves = self._fourier, self._waves(shifts)[0]
        shares, weights = self._changes * waves.conj(), waves.real**2 + waves.imag**2
        total = weights.sum(axis=0)
        # Each frame is left out of the tissue that it is compared with, or its noise would confirm any shift.
        tissues = (shares.sum(axis=0) - shares) * (1 / (total - weights + np.float32(2e-3 * total.max() + 1e-9)))
        foretold = tissues * waves
        matches = fourier.match(fourier.normalised(tissues)[0], self._normalised)
        # A cell that flashes passes for an edge that moves, but no frame shows that edge in the place expected.
        in_place = (np.abs(matches.shifts - shifts / self.factors) < 0.75).all(axis=1)
        found = (matches.shifts - np.median(matches.shifts, axis=0)) * self.factors
        return LayerFit(
            found, matches.certain & in_place, float(np.median(matches.scores)), foretold, *self._scores(foretold)
        )

    def settled(self, shifts: np.ndarray) -> LayerFit:
        for done in range(_ROUNDS):
            fit = self.improved(shifts)
            if np.abs(fit.shifts - shifts).max() < 0.02 or (done and fit.likeness < _LEAST_LIKENESS / 2):
                break
            shifts = fit.shifts
        return fit

    def best(self, shifts: np.ndarray) -> LayerFit:
        """The best fit that starts from `shifts`, or from the changes alone."""
        rough = self._rough_shifts()
        fits = [self.settled(shifts), self.settled(rough)]
        if fits[1].likeness > _LEAST_LIKENESS:
            fits.append(self.settled(-rough))
        return max(fits, key=lambda fit: (fit.sure, fit.likeness * fit.score))

    def _rough_shifts(self) -> np.ndarray:
        """From the changes. A texture that moves one way changes as its negative does the other; the mean decides."""
        fourier, changes = self._fourier, self._changes
        most = changes[fourier.norms(changes).argmax()] + np.float32(0.3) * self._mean
        return fourier.match(most.repeat(len(changes), axis=0), changes).shifts * self.factors

    def explained_without_pattern(self, shifts: np.ndarray) -> float:
        """A fit's `explained`, if the whole picture moved by `shifts`."""
        aligned = self._fourier.moved(self._spectra, shifts / self.factors)
        others = (aligned.sum(axis=0) - aligned) / np.float32(len(aligned) - 1)
        return self._scores(others * self._waves(shifts)[0])[1]

    def cover(self, fit: LayerFit) -> float:
        """In how much of the field the frames change as the moving tissue foretells."""
        foretold, changes = (self._fourier.backward(part) for part in (fit.foretold, self._changes))
        sizes = [max(side // 16, 3) for side in changes.shape[1:]]
        both, first, second = (
            ndimage.uniform_filter(np.einsum("nzyx,nzyx->zyx", *pair), sizes)
            for pair in ((foretold, changes), (foretold, foretold), (changes, changes))
        )
        inner = tuple(slice(side // 16, side - side // 16) for side in both.shape)
        return float(np.mean((both > 0.6 * fit.likeness * np.sqrt(np.abs(first * second)))[inner]))

    def leave_out_pattern(self, fit: LayerFit) -> None:
        """Have the view subtract the mean of the whole frames, less the tissue's share in it."""
        fourier, view, images = self._fourier, self.view, self._images
        changes = fourier.forward(images - self._gains * images.mean(axis=0))
        waves, blur = self._waves(fit.shifts)
        weights = np.sum(waves.real**2 + waves.imag**2, axis=0)
        share = fourier.backward(blur * np.sum(changes * waves.conj(), axis=0) / (weights + 1e-3 * weights.max()))
        share = share[tuple(map(slice, images.shape[1:]))]
        share = seen_through(IDENTITY, share, binned_grid(self.factors[::-1]), view.shape, np.eye(4), reach=np.inf)
        mean = average(view.read, self.frames, view.shape, view.size, self._progress)
        view.leave_out(mean - share, mean)

    def _waves(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the tissue's spectrum is multiplied by in each frame's change, and in the mean."""
        waves = self._fourier.moved(self._gains.astype(np.complex64), -shifts / self.factors)
        blur = waves.mean(axis=0)
        return waves - self._gains * blur, blur

    def _scores(self, foretold: np.ndarray) -> tuple[float, float]:
        """How `foretold` correlates with the changes, and how much of their variance it accounts for."""
        changes = self._changes
        both, first, second = (
            float(np.vdot(*pair).real) for pair in ((foretold, changes), (foretold, foretold), (changes, changes))
        )
        return both / max(first * second, 1e-60) ** 0.5, (2 * both - first) / max(second, 1e-30)


def _tamed(curvatures: np.ndarray) -> np.ndarray:
    """Damp the places where what stays put is far stronger than the usual detail, as at letters and edges."""
    still, detail = (
        ndimage.uniform_filter(ndimage.maximum_filter(image**2, (1, 3, 3)), (1, 3, 3))
        for image in (curvatures.mean(axis=0), curvatures[len(curvatures) // 2])
    )
    usual = np.quantile(detail, 0.6) + 1e-6 * detail.mean(dtype=float) + 1e-30
    return curvatures / np.hypot(1, still / (3 * usual)).astype(np.float32)
