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
from regsure.verdict import Reason

_FRAMES = 24  # That the layers are fitted on.
_LEAST_FRAMES = 4  # The mean of fewer is more tissue than pattern.
_LONG_SEQUENCE = 8 * _FRAMES  # If no layer shows in so many frames, their middle tenth is tried.
_FINE_VALUES = {2: 384**2, 3: 56**3}  # The voxels that the pattern is estimated on, by the number of axes.

_DRAGGED = 0.15  # The part of the motion that an alignment may miss.
_PINNED = 0.6  # An alignment that found less than this part of the motion was following the pattern.
_UNMOVED_MATCH = 0.4  # Of the aligned frames' correlation. Unmoved frames that reach it share something still.
_SPREAD_NOISE = 0.1  # Voxels by which two measures of the motion's spread differ anyway.
_LEAST_MISS = 0.2  # Voxels. A layer's shifts are no more precise,
_LEAST_MISS_BINNED = 0.1  # nor than this part of a binned voxel.
_OVERSHOOT = 0.3  # Of the miss. Shifts that spread so much wider than the layer's overshoot them.
_SAME_PLACE = 0.05  # Of the longest shift.

_LEAST_COVER = 0.55  # Of the field. What moves in less of it is an object on a still background.
_SURE_COVER = 0.75  # Needed unless the layer explains the changes well.
# Parts of the variance of the frames' changes that a moving layer explains.
_WELL_EXPLAINED = 0.5
_LEAST_EXPLAINED = 0.3  # Cells that flash in turn explain less.
_LEAST_EXPLAINED_IF_COVERED = 0.1  # Where the cover is sure, the rest may be noise.
_LEAST_GAIN = 0.05  # Over what the alignment explains without any pattern.


@dataclass
class MovingLayer:
    """A layer that moves, and that the alignment did not follow."""

    layers: Layers
    fit: LayerFit
    cover: float  # The part of the field that it fills.
    pinned: bool  # Or only dragged: then the alignment meant to follow this same layer.

    @property
    def is_tissue(self) -> bool:
        needed_cover = _LEAST_COVER if self.fit.explained > _WELL_EXPLAINED else _SURE_COVER
        return not self.pinned or self.cover >= needed_cover

    def leave_out_pattern(self, progress: Progress) -> None:
        """Estimate the pattern on finer voxels, and have the view subtract it from now on."""
        view = self.layers.view
        factors = view.binning(_FINE_VALUES[len(view.moving_axes)])
        if (factors < self.layers.factors).any():
            self.layers = Layers(view, self.layers.frames, factors, progress)
            self.fit = self.layers.settled(self.fit.shifts)
        self.layers.leave_out_pattern(self.fit)
        text = (
            "A pattern that stays put while the tissue moves was left out of the estimate. It remains in the aligned "
            "frames and now moves there, so SSIM may fall."
        )
        view.notes.append(Reason("pattern_left_out", text))

    def warnings(self, estimate: Estimate) -> list[Reason]:
        """About the final alignment."""
        if not self.is_tissue:
            text = (
                "Something moves in a part of the field, and the frames were aligned on what stays put around it. If "
                "that is a pattern of the sensor, draw a mask close around the tissue."
            )
            return [Reason("aligned_on_background", text)]
        shifts, uneven = _achieved_shifts(self.layers.view, estimate, self.layers.frames)
        if _missed(self.layers, self.fit, shifts, uneven).max() > 2 * _DRAGGED:
            text = "A pattern that stays put still holds the frames back. Draw a mask, or subtract a dark frame."
            return [Reason("pattern_holds_frames", text)]
        if self.pinned and self.cover < _SURE_COVER:
            text = (
                f"What moves fills only {self.cover:.0%} of the field, and the frames were aligned on it. If the "
                "tissue is what stays put, draw a mask around that."
            )
            return [Reason("small_moving_layer", text)]
        if self.pinned and _takes_two_places(self.fit.shifts):
            text = "Two places are too few to tell the tissue well from the pattern, so the jump may be a pixel off."
            return [Reason("two_positions", text)]
        return []


def find_moving_layer(
    spectra: Spectra, placement: FramePositions, estimate: Estimate, progress: Progress
) -> MovingLayer | None:
    """Look for a moving layer, where the frames match as they are or the fit moved them less than the spectra did."""
    view = spectra.view
    good = np.flatnonzero(estimate.good & (spectra.detail > 0))
    while len(good) >= _LEAST_FRAMES:
        frames = spectra.some_of(good, _FRAMES)
        coarse = placement.positions[frames] - np.median(placement.positions[frames], axis=0)
        shifts, uneven = _achieved_shifts(view, estimate, frames)
        held_back = (shifts.std(axis=0) < (1 - _DRAGGED / 2) * coarse.std(axis=0) - _SPREAD_NOISE).any()
        if not held_back and not _match_unmoved(spectra, frames, coarse):
            return None
        layers = Layers(view, frames, spectra.factors, progress)
        fit = layers.improved(coarse)  # A pattern may have only shrunk the shifts.
        if fit.sure and _missed(layers, fit, shifts, uneven).max() < _DRAGGED:
            return None
        fit = layers.best(fit.shifts)
        if fit.sure:
            cover = layers.cover(fit)
            if fit.explained >= (_LEAST_EXPLAINED_IF_COVERED if cover >= _SURE_COVER else _LEAST_EXPLAINED):
                dragged = _missed(layers, fit, shifts, uneven) >= _DRAGGED
                if not dragged.any() or fit.explained < layers.explained_without_pattern(shifts) + _LEAST_GAIN:
                    return None
                pinned = dragged & (coarse.std(axis=0) < _PINNED * fit.shifts.std(axis=0))
                return MovingLayer(layers, fit, cover, bool(pinned.any()))
        if len(good) < _LONG_SEQUENCE:
            break
        good = _middle_tenth(good)  # Over the whole sequence, the field may have drifted out of view.
    return None


def _middle_tenth(frames: np.ndarray) -> np.ndarray:
    start = len(frames) * 45 // 100
    return frames[start : start + max(len(frames) // 10, _FRAMES)]


def _takes_two_places(shifts: np.ndarray) -> bool:
    from_first = np.linalg.norm(shifts - shifts[0], axis=1)
    from_farthest = np.linalg.norm(shifts - shifts[from_first.argmax()], axis=1)
    return bool(np.minimum(from_first, from_farthest).max() < _SAME_PLACE * from_first.max())


def _achieved_shifts(view: View, estimate: Estimate, frames: np.ndarray) -> tuple[np.ndarray, float]:
    """The frames' mean shifts, and by how much the shifts differ within a field. Both are in voxels."""
    reach = np.where(np.greater(view.shape, 1), view.spacing * view.shape / 4, 0)[::-1]
    corners = view.centre + reach * np.array(list(itertools.product((-1, 1), repeat=3)))
    moves = np.array([estimate.poses[frame].map(corners) for frame in frames])[..., ::-1] / view.spacing
    moves -= np.median(moves, axis=0)
    return moves.mean(axis=1), float(np.sqrt(moves.var(axis=1).sum(axis=1).mean()))


def _match_unmoved(spectra: Spectra, frames: np.ndarray, shifts: np.ndarray) -> bool:
    """Whether the frames, as they are, have anything like as much in common as they have once aligned."""
    own = spectra.of_frames(frames)
    totals = np.stack([own.sum(axis=0), spectra.fourier.moved(own, shifts / spectra.factors).sum(axis=0)])
    # The squared norm of a sum of unit spectra is their number plus the sum of their correlations.
    unmoved, aligned = spectra.fourier.norms(totals) ** 2 - len(frames)
    return bool(unmoved > _UNMOVED_MATCH * aligned)


def _missed(layers: Layers, fit: LayerFit, shifts: np.ndarray, uneven: float) -> np.ndarray:
    """Along each axis, how much of the layer's motion `shifts` miss.

    A small part of a voxel counts as none. So does less than `uneven`: where the tissue also turns or bends, two
    measures of its shift differ without any pattern.
    """
    own, others = (values[fit.found] if fit.found.any() else values for values in (fit.shifts, shifts))
    misses = (own - others).std(axis=0)
    reach = own.std(axis=0)
    noticeable = misses > np.maximum(_LEAST_MISS + uneven, _LEAST_MISS_BINNED * layers.factors)
    # Shifts that overshoot the layer's were not held back by anything, and are the more precise of the two.
    overshooting = others.std(axis=0) >= reach + _OVERSHOOT * misses
    return np.where(noticeable & ~overshooting, misses / np.maximum(reach, 1e-9), 0)
