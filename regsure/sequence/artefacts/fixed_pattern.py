"""A pattern that stays on the sensor while the tissue moves: column noise, dust, a field stop, burned-in text.

Where it is the stronger of the two, the frames match best as they are, and seem perfectly still.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from regsure.progress import Progress
from regsure.sequence.artefacts.layers import LayerFit, Layers
from regsure.sequence.estimate import Estimate
from regsure.sequence.frames.view import View
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.search import FramePositions

_FRAMES, _LEAST_FRAMES = 24, 4
_FINE_VALUES = {2: 384**2, 3: 56**3}  # By the number of axes.
_DRAGGED = 0.15  # The part of the motion that an alignment may miss.
_LEAST_COVER = 0.55  # Of the field. What moves in less of it is an object on a still background.
_SURE_COVER = 0.75
_LEAST_EXPLAINED = 0.3  # Where the cover is not sure. Cells that flash in turn explain less.


@dataclass
class Unfollowed:
    """A layer that moves, and that the alignment did not follow."""

    layers: Layers
    fit: LayerFit
    cover: float
    pinned: bool  # Or only dragged: then the alignment meant to follow this same layer.

    @property
    def is_tissue(self) -> bool:
        return not self.pinned or self.cover >= (_LEAST_COVER if self.fit.explained > 0.5 else _SURE_COVER)

    def leave_out_pattern(self, progress: Progress) -> None:
        view = self.layers.view
        if ((factors := view.binning(_FINE_VALUES[len(view.moving_axes)])) < self.layers.factors).any():
            self.layers = Layers(view, self.layers.frames, factors, progress)
            self.fit = self.layers.settled(self.fit.shifts)
        self.layers.leave_out_pattern(self.fit)
        view.notes.append(
            "A pattern that stays put while the tissue moves was left out of the estimate. It remains in the aligned "
            "frames and now moves there, so SSIM may fall."
        )

    def doubts(self, estimate: Estimate) -> list[str]:
        """About the final alignment."""
        if not self.is_tissue:
            return [
                "Something moves in a part of the field, and the frames were aligned on what stays put around it. If "
                "that is a pattern of the sensor, draw a mask close around the tissue."
            ]
        achieved = _achieved(self.layers.view, estimate, self.layers.frames)
        if _missed(self.layers, self.fit, *achieved).max() > 2 * _DRAGGED:
            return ["A pattern that stays put still holds the frames back. Draw a mask, or subtract a dark frame."]
        if self.pinned and self.cover < _SURE_COVER:
            return [
                f"What moves fills only {self.cover:.0%} of the field, and the frames were aligned on it. If the "
                "tissue is what stays put, draw a mask around that."
            ]
        from_first = np.linalg.norm(self.fit.shifts - self.fit.shifts[0], axis=1)
        from_farthest = np.linalg.norm(self.fit.shifts - self.fit.shifts[from_first.argmax()], axis=1)
        if self.pinned and np.minimum(from_first, from_farthest).max() < 0.05 * from_first.max():
            return ["Two places are too few to tell the tissue well from the pattern, so the jump may be a pixel off."]
        return []


def find_unfollowed(
    spectra: Spectra, placement: FramePositions, estimate: Estimate, progress: Progress
) -> Unfollowed | None:
    """Look for a moving layer, where the frames match as they are or the fit moved them less than the survey did."""
    view, good = spectra.view, np.flatnonzero(estimate.good & (spectra.detail > 0))
    while len(good) >= _LEAST_FRAMES:
        frames = spectra.some_of(good, _FRAMES)
        surveyed = placement.positions[frames] - np.median(placement.positions[frames], axis=0)
        shifts, uneven = _achieved(view, estimate, frames)
        held_back = (shifts.std(axis=0) < (1 - _DRAGGED / 2) * surveyed.std(axis=0) - 0.1).any()
        if not held_back and not _match_unmoved(spectra, frames, surveyed):
            return None
        layers = Layers(view, frames, spectra.factors, progress)
        fit = layers.improved(surveyed)  # A pattern may have only shrunk the shifts.
        if fit.sure and _missed(layers, fit, shifts, uneven).max() < _DRAGGED:
            return None
        fit = layers.best(fit.shifts)
        if fit.sure and fit.explained >= (0.1 if (cover := layers.cover(fit)) >= _SURE_COVER else _LEAST_EXPLAINED):
            dragged = _missed(layers, fit, shifts, uneven) >= _DRAGGED
            if not dragged.any() or fit.explained < layers.explained_without_pattern(shifts) + 0.05:
                return None
            pinned = (dragged & (surveyed.std(axis=0) < 0.6 * fit.shifts.std(axis=0))).any()
            return Unfollowed(layers, fit, cover, bool(pinned))
        if len(good) < 8 * _FRAMES:
            break
        good = good[len(good) * 9 // 20 :][: max(len(good) // 10, _FRAMES)]  # The field may have drifted out of view.
    return None


def _achieved(view: View, estimate: Estimate, frames: np.ndarray) -> tuple[np.ndarray, float]:
    """The frames' mean shifts, and by how much the shifts differ within a field. Both are in voxels."""
    reach = (view.spacing * view.shape)[::-1] / 4 * (np.array(view.shape[::-1]) > 1)
    corners = view.centre + reach * np.array(list(itertools.product((-1, 1), repeat=3)))
    moves = np.array([estimate.poses[frame].map(corners) for frame in frames])[..., ::-1] / view.spacing
    moves -= np.median(moves, axis=0)
    return moves.mean(axis=1), float(np.sqrt(moves.var(axis=1).sum(axis=1).mean()))


def _match_unmoved(spectra: Spectra, frames: np.ndarray, shifts: np.ndarray) -> bool:
    """Whether the frames, as they are, have anything like as much in common as they have once aligned."""
    own = spectra.of_frames(frames)
    totals = np.stack([own.sum(axis=0), spectra.fourier.moved(own, shifts / spectra.factors).sum(axis=0)])
    unmoved, aligned = spectra.fourier.norms(totals) ** 2 - len(frames)
    return bool(unmoved > 0.4 * aligned)


def _missed(layers: Layers, fit: LayerFit, shifts: np.ndarray, uneven: float) -> np.ndarray:
    """Along each axis, how much of the layer's motion `shifts` miss.

    A small part of a voxel counts as none. So does less than `uneven`: where the tissue also turns or bends, two
    measures of its shift differ without any pattern.
    """
    own, others = (values[fit.found] if fit.found.any() else values for values in (fit.shifts, shifts))
    misses, reach = (own - others).std(axis=0), own.std(axis=0)
    # Shifts that overshoot the layer's were not held back by anything, and are the more precise of the two.
    counted = (misses > np.maximum(0.2 + uneven, 0.1 * layers.factors)) & (others.std(axis=0) < reach + 0.3 * misses)
    return np.asarray(misses / np.maximum(reach, 1e-9) * counted)
