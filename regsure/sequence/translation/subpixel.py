"""The last fraction of a pixel: Gauss-Newton steps of each frame towards the average of its group.

The steps are those of Lucas and Kanade (1981), with a gain and an offset. Shifts are (z, y, x) voxels.
"""

import math
from collections.abc import Sequence

import numpy as np

from regsure.compiled import compiled
from regsure.progress import Progress, portion
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.store import FrameStore
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import shifted
from regsure.sequence.graph.quality import slope_correlation
from regsure.sequence.spectral.fourier import Fourier, taper
from regsure.sequence.spectral.spectra import LEVEL_RATIO
from regsure.sequence.translation.search import FramePositions, corrected_centres, overlapping_pairs
from regsure.tasks import batches, over_groups, run_tasks, spread

_MESSAGE = "Refining the shifts"
_MOST_VALUES = 2**21  # Larger frames are binned: they have voxels to spare.
_MOST_ROUNDS = 3
_SETTLED = 0.07  # Voxels. A step leaves a small part of the error that it finds.
_CLEAR_AVERAGE = 24  # Frames of quality 1. More add no precision; dimmer ones are needed in greater number.
_DAMPING = 1e-4  # Of the strongest axis's curvature.
_LEAST_GAIN = 0.02  # An image that holds less of the template does not show it, and takes no step.

_FRAMES_FOR_NOISE = 16  # Or as many as hold
_VALUES_FOR_NOISE = 2**22  # this many voxels, but at least 4.
_NOISE_TAPER = 0.25  # Of each side: wide, so that strong low frequencies do not leak into the weak ones.
_NOISE_SMOOTHING = 5  # Neighbouring frequencies that are averaged.
_LEAST_SIGNAL = 0.1  # Of the average's noise, so that no frequency is shut out.
_MODEL_ERROR = 1e-3  # Of the signal's power. Even a noise-free frame differs by that, through interpolation.
_BLUR = 0.6  # Voxels. It damps the highest frequencies, which linear interpolation gets wrong.

_MOST_LINK_STEPS = 6  # Between the averages of two groups,
_LINK_SETTLED = 0.02  # until a step is this short, in voxels.
_LINK_UNSETTLED = 0.1  # A link whose last step was longer is not used,
_LEAST_LINK_SCORE = 0.1  # nor one whose slopes correlate less.
_LINK_PRECISION = 0.3  # Voxels. A link that disagrees with the others by much more is outvoted.

_CHUNK = 512  # Voxels that stay in the fastest cache.


class ShiftTemplate:
    """An average, ready to tell how far images are from it.

    An image is taken as gain * template(x - shift) + offset + noise. The equations for the unknowns are weighted by
    the inverse of the noise's spectrum, so changes in the tissue and the light count for little. They are linear in
    the image, so its noise biases nothing, not even the share of it that the template holds.
    """

    def __init__(self, image: np.ndarray, weights: np.ndarray, fourier: Fourier) -> None:
        self._axes = fourier.axes
        slopes = np.stack([np.gradient(image, axis=axis) for axis in self._axes])
        seen = ~np.isnan(slopes.sum(axis=0) + image)
        self._level = float(image[seen].mean()) if seen.any() else 0.0
        # The model's terms: the slopes (for the shift), the image (the gain) and a constant (the offset).
        self._terms = np.where(seen, np.stack([*slopes, image - self._level, seen]), 0)
        depth, height, width = image.shape
        spectra = fourier.forward(self._terms[:-2]) * weights
        # The gain is measured on the filtered Laplacian, which uneven light hardly changes.
        curvature = sum(-1j * np.sin(fourier.frequencies[axis]) * spectra[n] for n, axis in enumerate(self._axes))
        filtered = fourier.backward(np.stack([*spectra, curvature]))[:, :depth, :height, :width]
        self._weights = np.concatenate([filtered * seen, self._terms[-1:]])

    def steps(self, images: np.ndarray) -> np.ndarray:
        """The (n, 3) shifts to add, at most one voxel each, for images that were resampled onto the template."""
        count = len(self._terms)
        sums = np.zeros((len(images), count, count + 1))
        flat, terms, weights = (array.reshape(len(array), -1) for array in (images, self._terms, self._weights))
        _add_products(flat, terms, weights, np.float32(self._level), sums)
        # Along an axis without structure, as along stripes, the small damping leaves the step at 0.
        diagonal = np.arange(count - 2)
        sums[:, diagonal, diagonal] += _DAMPING * np.abs(sums[:, diagonal, diagonal]).max(axis=1, keepdims=True)
        solvable = np.linalg.slogdet(sums[..., :-1]).sign > 0
        unknowns = np.linalg.solve(sums[solvable, :, :-1], sums[solvable, :, -1:])[..., 0]
        gains = unknowns[:, -2:-1]
        steps = np.zeros((len(images), 3))
        steps[np.ix_(solvable, self._axes)] = -unknowns[:, :-2] / np.where(gains > _LEAST_GAIN, gains, np.inf)
        return np.clip(steps, -1, 1)


def refine_shifts(
    view: View, placement: FramePositions, members: Sequence[np.ndarray], coarsest: np.ndarray, progress: Progress
) -> None:
    """Improve `placement`, which was found on frames binned by `coarsest`."""
    finest = view.binning(_MOST_VALUES)

    def finer(factors: np.ndarray) -> np.ndarray:
        return np.maximum(np.ceil(factors / LEVEL_RATIO).astype(int), finest)

    levels = [finer(coarsest)]
    while (levels[-1] > finest).any():
        levels.append(finer(levels[-1]))
    for number, factors in enumerate(levels):
        level = _ShiftLevel(view, placement, [frames[placement.good[frames]] for frames in members], factors)
        level.refine(portion(progress, number / len(levels), (number + 1) / len(levels)))


class _ShiftLevel:
    """Refines `placement` in place, on the good `members` of each group, binned by `factors`."""

    def __init__(self, view: View, placement: FramePositions, members: list[np.ndarray], factors: np.ndarray) -> None:
        self.view = view
        self.placement = placement
        self.members = members
        self.factors = factors
        self.shape = tuple((view.shape // factors).tolist())
        self.fourier = Fourier(self.shape, view.moving_axes)

    def refine(self, progress: Progress) -> None:
        with FrameStore(len(self.members), self.shape, np.float32) as self.averages:
            self.weights = self._design_weights(max(self.members, key=len), portion(progress, 0, 0.05))
            work = [len(frames) * self.view.size for frames in self.members]
            over_groups(self._refine_group, work, portion(progress, 0.05, 0.9), _MESSAGE)
            self._link_groups(portion(progress, 0.9, 1))

    def _aligned(self, frames: np.ndarray) -> np.ndarray:
        return shifted(self.view.read(frames, self.factors), self.placement.offsets[frames] / self.factors, self.shape)

    def _design_weights(self, frames: np.ndarray, progress: Progress) -> np.ndarray:
        """For each frequency: the part of an average that is signal, over the power of a frame's deviations."""
        count = min(len(frames), max(4, min(_FRAMES_FOR_NOISE, _VALUES_FOR_NOISE // math.prod(self.shape))))
        sample = spread(frames, count)
        images = np.concatenate(run_tasks(self._aligned, batches(sample, self.view.size), progress, _MESSAGE))
        mean = average(lambda rows: images[rows], np.arange(count), self.shape, self.view.size, None)
        window = taper(self.shape, self.view.moving_axes, _NOISE_TAPER)

        def power(images: np.ndarray) -> np.ndarray:
            seen = ~np.isnan(images)
            images = np.where(seen, images, 0)
            means = images.sum(axis=(1, 2, 3), keepdims=True) / np.maximum(seen.sum(axis=(1, 2, 3), keepdims=True), 1)
            return self.fourier.power(
                self.fourier.forward((images - means.astype(np.float32)) * seen * window), _NOISE_SMOOTHING
            )

        noise = power(images - mean) * count / max(count - 1, 1)
        total = power(mean[None])
        signal = np.maximum(total - noise / count, _LEAST_SIGNAL * noise / count)
        noise += _MODEL_ERROR * signal + 1e-6 * signal.max() + 1e-30
        weights = signal / (signal + noise / len(frames)) / noise * self.fourier.low_pass(_BLUR)
        return (weights / max(weights.max(), 1e-30)).astype(np.float32)

    def _refine_group(self, group: int, progress: Progress | None) -> None:
        frames = self.members[group]
        quality = np.median(self.placement.quality[frames]) if len(frames) else 1
        averaged = spread(frames, math.ceil(_CLEAR_AVERAGE / max(quality, 0.01) ** 2))
        for done in range(_MOST_ROUNDS):
            report = portion(progress, 1 - 0.5**done, 1 - 0.5 ** (done + 1))
            image = average(self._aligned, averaged, self.shape, self.view.size, portion(report, 0, 0.4))
            self.averages[np.array([group])] = image[None]
            if len(frames) < 2 or self._step(frames, averaged, image, portion(report, 0.4, 1)) < _SETTLED:
                return

    def _step(self, frames: np.ndarray, averaged: np.ndarray, image: np.ndarray, progress: Progress) -> float:
        """Move the frames towards the average of some of them, and return the RMS step."""
        template = ShiftTemplate(image, self.weights, self.fourier)
        pieces = batches(frames, self.view.size)
        steps = np.concatenate(run_tasks(lambda some: template.steps(self._aligned(some)), pieces, progress, _MESSAGE))
        steps -= steps[np.isin(frames, averaged)].mean(axis=0)  # The average stays where it is.
        self.placement.offsets[frames] += steps * self.factors
        return math.sqrt(3 * np.mean(steps**2))

    def _link_groups(self, progress: Progress) -> None:
        """Correct the groups' centres by aligning their averages with one another."""
        centres = self.placement.centres
        pairs = overlapping_pairs(centres, self.view.shape)

        def measure(group: int) -> tuple[np.ndarray, np.ndarray]:
            others = pairs[pairs[:, 0] == group, 1]
            image = self.averages[np.array([group])][0]
            images = self.averages[others]
            template = ShiftTemplate(image, self.weights, self.fourier)
            expected = (centres[others] - centres[group]) / self.factors
            misses = np.zeros((len(others), 3))
            for _ in range(_MOST_LINK_STEPS):
                moved = shifted(images, expected + misses, self.shape)
                steps = template.steps(moved)
                misses += steps
                if np.abs(steps).max() < _LINK_SETTLED:
                    break
            settled = np.abs(steps).max(axis=1) < _LINK_UNSETTLED
            return misses * self.factors, np.where(settled, [slope_correlation(image, other) for other in moved], 0)

        if len(pairs):
            pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
            measured = run_tasks(measure, np.unique(pairs[:, 0]).tolist(), progress, _MESSAGE)
            misses, scores = map(np.concatenate, zip(*measured, strict=True))
            sure = scores > _LEAST_LINK_SCORE
            self.placement.centres = corrected_centres(
                centres, pairs[sure], misses[sure], scores[sure], _LINK_PRECISION
            )


@compiled
def _add_products(
    images: np.ndarray, terms: np.ndarray, weights: np.ndarray, level: np.float32, sums: np.ndarray
) -> None:
    """sums[n, i] += weights[i] . (*terms, images[n] - level), over the voxels at which the image has data."""
    count = len(terms)
    values, seen = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for start in range(0, images.shape[1], _CHUNK):
        length = min(_CHUNK, images.shape[1] - start)
        for n in range(len(images)):
            image = images[n, start:]
            for x in range(length):
                known = not np.isnan(image[x])
                values[x] = image[x] - level if known else np.float32(0)
                seen[x] = np.float32(known)
            first, second, third, fourth = terms[0, start:], terms[1, start:], terms[2, start:], terms[3, start:]
            for i in range(count):
                weight = weights[i, start:]
                # One pass serves the four terms that every frame has. A volume's fifth takes another.
                own = a = b = c = d = np.float32(0)
                for x in range(length):
                    masked = weight[x] * seen[x]
                    own += weight[x] * values[x]
                    a += masked * first[x]
                    b += masked * second[x]
                    c += masked * third[x]
                    d += masked * fourth[x]
                for j, total in enumerate((a, b, c, d)):
                    sums[n, i, j] += total
                sums[n, i, count] += own
                for j in range(4, count):
                    term = terms[j, start:]
                    total = np.float32(0)
                    for x in range(length):
                        total += weight[x] * seen[x] * term[x]
                    sums[n, i, j] += total
