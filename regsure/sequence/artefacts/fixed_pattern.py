"""A pattern that stays on the sensor while the tissue moves: column noise, dust, a field stop, burned-in text.

Where it is the stronger of the two, the frames match best as they are, and seem perfectly still.
"""

from dataclasses import dataclass

import numpy as np

from regsure.progress import Progress
from regsure.sequence.artefacts.layers import LayerFit, Layers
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
_SAME_PLACE = 0.05  # Of the longest shift.

_LEAST_COVER = 0.55  # Of the field. What moves in less of it is an object on a still background.
_SURE_COVER = 0.75  # Needed unless the layer explains the changes well.
# Parts of the variance of the frames' changes that a moving layer explains.
_WELL_EXPLAINED = 0.5
_LEAST_EXPLAINED = 0.3  # Cells that flash in turn explain less.
_LEAST_EXPLAINED_IF_COVERED = 0.1  # Where the cover is sure, the rest may be noise.
# Of what the layer explains. Two layers are free to fit any change, so one picture wins if it explains this much.
_ONE_PICTURE = 0.3
_INDEPENDENT = 0.1  # Unless the layers are so unlike, as a squared correlation, that they are two pictures,
_LEAST_GAIN = 0.05  # and explain this much more.
_SAME_PICTURE = 0.4  # Layers that are so alike are one picture in two contrasts.
_FAR = 1.5  # Binned voxels. Frames that move so far match unmoved only through something still.

PATTERN_LEFT_OUT = Reason(
    "pattern_left_out",
    "A pattern that stays put while the tissue moves was left out of the estimate. It remains in the aligned frames "
    "and now moves there, so SSIM may fall.",
)
PATTERN_HOLDS_FRAMES = Reason(
    "pattern_holds_frames", "A pattern that stays put may hold the frames back. Draw a mask, or subtract a dark frame."
)
PATTERN_IN_DOUBT = Reason(
    "pattern_holds_frames",
    "The tissue changes its contrast, so it was not told well from a pattern that stays put. Subtract a dark frame.",
)
ALIGNED_ON_BACKGROUND = Reason(
    "aligned_on_background",
    "Something moves in a part of the field, and the frames were aligned on what stays put around it. If that is a "
    "pattern of the sensor, draw a mask close around the tissue.",
)


@dataclass
class MovingLayer:
    """A layer that moves, and that the alignment did not follow."""

    layers: Layers
    fit: LayerFit
    cover: float  # The part of the field that it fills.
    pinned: bool  # Or only dragged: then the alignment meant to follow this same layer.

    @property
    def is_tissue(self) -> bool:
        if not self.pinned or self.cover >= _SURE_COVER:
            return True
        # An organ that moves on its own leaves its trace in both layers.
        distinct = self.fit.explained > _WELL_EXPLAINED and self.layers.likeness(self.fit) < _INDEPENDENT
        return distinct and self.cover >= _LEAST_COVER

    def view_without_pattern(self, progress: Progress) -> View:
        """The pattern is estimated anew, on finer voxels."""
        view = self.layers.view
        factors = view.binning(_FINE_VALUES[len(view.moving_axes)])
        if (factors < self.layers.factors).any():
            self.layers = Layers(view, self.layers.frames, factors, progress)
            self.fit = self.layers.settled(self.fit.shifts)
        return self.layers.view_without_pattern(self.fit)

    def is_followed(self, placement: FramePositions) -> bool:
        """Whether an alignment that knew nothing of the layer's shifts found them too."""
        shifts = _centred(placement.positions[self.layers.frames])
        return bool(_missed(self.layers, self.fit, shifts).max() <= 2 * _DRAGGED)

    def warnings(self) -> list[Reason]:
        """About an alignment on this layer."""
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
    spectra: Spectra, coarse_positions: np.ndarray, placement: FramePositions, progress: Progress
) -> MovingLayer | None:
    """Look for a moving layer, where the frames match as they are or the fit moved them less than the spectra did."""
    view = spectra.view
    good = np.flatnonzero(placement.good & (spectra.detail > 0))
    while len(good) >= _LEAST_FRAMES:
        frames = spectra.some_of(good, _FRAMES)
        coarse = _centred(coarse_positions[frames])
        shifts = _centred(placement.positions[frames])
        held_back = (shifts.std(axis=0) < (1 - _DRAGGED / 2) * coarse.std(axis=0) - _SPREAD_NOISE).any()
        if not held_back and not _match_unmoved(spectra, frames, coarse):
            return None
        layers = Layers(view, frames, spectra.factors, progress)
        fit = layers.improved(coarse)  # A pattern may have only shrunk the shifts.
        far = (shifts.std(axis=0) > _FAR * spectra.factors).any()
        if fit.sure and not far and _missed(layers, fit, shifts).max() < _DRAGGED:
            return None
        fit = layers.best(fit.shifts)
        if fit.sure:
            cover = layers.cover(fit)
            if fit.explained >= _least_explained(cover):
                dragged = _missed(layers, fit, shifts) >= _DRAGGED
                if not (dragged.any() or far) or not _beats_one_picture(layers, fit, shifts):
                    return None
                pinned = dragged & (coarse.std(axis=0) < _PINNED * fit.shifts.std(axis=0))
                return MovingLayer(layers, fit, cover, bool(pinned.any()))
        if len(good) < _LONG_SEQUENCE:
            break
        good = _middle_tenth(good)  # Over the whole sequence, the field may have drifted out of view.
    return None


def _least_explained(cover: float) -> float:
    if cover >= _SURE_COVER:
        return _LEAST_EXPLAINED_IF_COVERED
    return _LEAST_EXPLAINED if cover >= _LEAST_COVER else _WELL_EXPLAINED


def _beats_one_picture(layers: Layers, fit: LayerFit, shifts: np.ndarray) -> bool:
    """Both predict the changes of frames and places that they were not fitted on."""
    likeness = layers.likeness(fit)
    if likeness > _SAME_PICTURE:
        return False
    one_picture = layers.explained_without_pattern(shifts)
    if one_picture < _ONE_PICTURE * fit.explained:
        return True
    return fit.explained > one_picture + _LEAST_GAIN and likeness < _INDEPENDENT


def _middle_tenth(frames: np.ndarray) -> np.ndarray:
    start = len(frames) * 45 // 100
    return frames[start : start + max(len(frames) // 10, _FRAMES)]


def _takes_two_places(shifts: np.ndarray) -> bool:
    from_first = np.linalg.norm(shifts - shifts[0], axis=1)
    from_farthest = np.linalg.norm(shifts - shifts[from_first.argmax()], axis=1)
    return bool(np.minimum(from_first, from_farthest).max() < _SAME_PLACE * from_first.max())


def _centred(positions: np.ndarray) -> np.ndarray:
    return positions - np.median(positions, axis=0)


def _match_unmoved(spectra: Spectra, frames: np.ndarray, shifts: np.ndarray) -> bool:
    """Whether the frames, as they are, have anything like as much in common as they have once aligned."""
    own = spectra.of_frames(frames)
    totals = np.stack([own.sum(axis=0), spectra.fourier.moved(own, shifts / spectra.factors).sum(axis=0)])
    # The squared norm of a sum of unit spectra is their number plus the sum of their correlations.
    unmoved, aligned = spectra.fourier.norms(totals) ** 2 - len(frames)
    return bool(unmoved > _UNMOVED_MATCH * aligned)


def _missed(layers: Layers, fit: LayerFit, shifts: np.ndarray) -> np.ndarray:
    """Along each axis, how much of the layer's motion `shifts` miss. A small part of a voxel counts as none."""
    own, others = (values[fit.found] if fit.found.any() else values for values in (fit.shifts, shifts))
    misses = (own - others).std(axis=0)
    noticeable = misses > np.maximum(_LEAST_MISS, _LEAST_MISS_BINNED * layers.factors)
    return np.where(noticeable, misses / np.maximum(own.std(axis=0), 1e-9), 0)
