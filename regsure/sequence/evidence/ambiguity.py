"""Whether the frames match as well at other shifts, as on a regular grid. No look at one pose can show that."""

import numpy as np
from scipy import ndimage

from regsure.progress import Progress
from regsure.sequence.estimate import Estimate
from regsure.sequence.frames.aligned import aligned_frames
from regsure.sequence.spectral.fourier import Fourier
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import run_tasks, spread

_RIVAL_PAIRS = 4
_RIVAL_SCORE = 0.98  # Of the match as aligned. Noise can make up the rest.
_RIVAL_DISTANCE = 4  # Binned voxels. Anything nearer is the same peak.
_RIVAL_OVERLAP = 0.7  # Of the overlap as aligned. Less may correlate by chance.
_LEAST_CORRELATION = 0.3  # As aligned. Below it, peaks cannot be compared to within 2%.


def is_ambiguous(spectra: Spectra, estimate: Estimate, progress: Progress) -> bool:
    """Judged on a few pairs of neighbours, spread over the sequence."""
    view = spectra.view
    good = np.flatnonzero(estimate.good)
    if len(good) < 2:
        return False

    def aligned_pair(place: int) -> list[np.ndarray]:
        pair = aligned_frames(view, estimate.poses, good[place : place + 2].tolist(), spectra.factors, good[place])
        return [image.voxels for image in pair]

    places = spread(np.arange(len(good) - 1), _RIVAL_PAIRS).tolist()
    pairs = run_tasks(aligned_pair, places, progress, "Checking the result")
    return _has_rival_peak(spectra.fourier, np.array(pairs).swapaxes(0, 1))


def _has_rival_peak(fourier: Fourier, images: np.ndarray) -> bool:
    """Whether (2, pairs, z, y, x) images correlate about as well at some distance from where they are.

    Each shift's correlation is normalised over its own overlap, as in Padfield's masked correlation (2012).
    """
    sigmas = [0, 0, *(1.0 if axis in fourier.axes else 0.0 for axis in (-3, -2, -1))]
    detail = fourier.curvature(ndimage.gaussian_filter(images, sigmas, truncate=2))
    weights = fourier.forward(np.where(np.isnan(detail), 0, fourier.window))
    detail = np.nan_to_num(detail, copy=False)
    values = fourier.forward(detail)
    squares = fourier.forward(detail**2 / fourier.window)

    def correlated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of each pair's first image in `first` with its second in `second`, summed over the pairs."""
        return fourier.surfaces(np.sum(first[0].conj() * second[1], axis=0, keepdims=True))[0]

    powers = correlated(squares, weights) * correlated(weights, squares)
    scores = correlated(values, values) / np.sqrt(np.maximum(powers, 1e-30))
    overlap = correlated(weights, weights)
    lags = np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in scores.shape), indexing="ij", sparse=True)
    far = (sum(lag**2 for lag in lags) >= _RIVAL_DISTANCE**2) & (overlap > _RIVAL_OVERLAP * overlap[0, 0, 0])
    as_aligned = scores[0, 0, 0]
    return bool(as_aligned > _LEAST_CORRELATION and scores[far].max(initial=0) > _RIVAL_SCORE * as_aligned)
