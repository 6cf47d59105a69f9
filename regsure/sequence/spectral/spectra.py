"""Each frame's spectrum, computed once, and the shift and likeness of two frames from their spectra."""

import math

import numpy as np

from regsure.progress import Progress
from regsure.sequence.frames.store import FrameStore
from regsure.sequence.frames.view import View
from regsure.sequence.spectral.fourier import Fourier, ShiftMatches, centre_in_place
from regsure.tasks import batches, run_tasks, spread

_THUMBNAIL_VALUES = {2: 128**2, 3: 40**3}  # By the number of axes. Enough for a sure match to a voxel.
_FRAMES_FOR_FILTER = 32  # Their mean power is smooth enough to divide by.
_SAMPLE_VALUES = 2**21  # In all the frames of a sample.
_LONG_SEQUENCE = 200  # Frames. In fewer, trying a coarser binning costs more than it saves.
LEVEL_RATIO = 4  # Between two binnings. A shift found on the coarser is right to well within a voxel of the finer.
_CLEAR_PROMINENCE = 7  # Well above that of a sure match. Three quarters of the neighbours must reach it.


class Spectra:
    """The filtered spectra of binned frames, scaled so that their products give correlation coefficients."""

    def __init__(self, view: View, most_values: int | None = None) -> None:
        self.view = view
        self.factors = view.binning(most_values or _THUMBNAIL_VALUES[len(view.moving_axes)])
        self.cell_factors = self.factors  # The binning at which 2D frames are reviewed.
        shape = tuple((view.shape // self.factors).tolist())
        self.fourier = Fourier(shape, view.moving_axes)
        self.shape = shape
        self.size = math.prod(shape)
        self._filter = self._design_filter()
        self.contrast = np.zeros(len(view))  # Each frame's strength before the filter,
        self.detail = np.zeros(len(view))  # and after it.

    @classmethod
    def binned_for_speed(cls, view: View) -> "Spectra":
        """The frames of a long sequence are binned twice as much, if neighbours still match clearly."""
        usual = view.binning(_THUMBNAIL_VALUES[len(view.moving_axes)])
        if len(view) >= _LONG_SEQUENCE and 2 * usual.max() <= LEVEL_RATIO:
            binned = cls(view, view.size // usual.prod() // 4)
            if np.quantile(binned.match_some_neighbours(_FRAMES_FOR_FILTER).prominence, 0.25) > _CLEAR_PROMINENCE:
                binned.cell_factors = usual if usual.max() > 1 else binned.factors
                return binned
        return cls(view)

    def some_of(self, frames: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` of the frames, spread evenly; fewer if their spectra are large."""
        return spread(frames, min(count, max(4, _SAMPLE_VALUES // self.size)))

    def match_some_neighbours(self, count: int) -> ShiftMatches:
        firsts = np.minimum(self.view.sample(count), len(self.view) - 2)
        return self.match(self.of_frames(firsts), self.of_frames(firsts + 1))

    def fill(self, store: FrameStore, progress: Progress) -> None:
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
        """The spectra of images that are binned by `factors`. The images are overwritten."""
        centre_in_place(images)
        return self._filtered(images)[0]

    def match(self, first: np.ndarray, second: np.ndarray) -> ShiftMatches:
        """How each spectrum of `second` lies on that of `first`, in the view's voxels."""
        matches = self.fourier.match(first, second)
        matches.shifts *= self.factors
        return matches

    def match_frames(self, pairs: np.ndarray, progress: Progress | None) -> ShiftMatches:
        """`match` for (pairs, 2) frame indices."""

        def match_batch(some: np.ndarray) -> ShiftMatches:
            return self.match(self.store[some[:, 0]], self.store[some[:, 1]])

        return ShiftMatches.joined(run_tasks(match_batch, batches(pairs, 2 * self.size), progress, "Linking frames"))

    def aligned(self, indices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The stored spectra of frame(x + shift), for shifts in the view's voxels."""
        return self.fourier.moved(self.store[indices], shifts / self.factors)

    def _thumbnails(self, indices: np.ndarray) -> np.ndarray:
        images = self.view.read(indices, self.factors)
        centre_in_place(images)
        return images

    def _filtered(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their whitened spectra of unit norm, and the norms that these had."""
        spectra = self.fourier.forward(self.fourier.curvature(images))
        spectra *= self._filter
        norms = self.fourier.normalise(spectra)
        return spectra, norms

    def _design_filter(self) -> np.ndarray:
        pieces = batches(self.view.sample(_FRAMES_FOR_FILTER), self.view.size)
        images = np.concatenate([self._thumbnails(some) for some in pieces])
        return self.fourier.filter_for(self.fourier.forward(self.fourier.curvature(images)))
