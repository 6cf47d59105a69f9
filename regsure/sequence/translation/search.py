"""Finding each frame on the average of its group, and each group on the others, from the spectra."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.progress import Progress, portion
from regsure.sequence.graph.clusters import members_of
from regsure.sequence.graph.linking import FrameGraph, interpolated_in_time
from regsure.sequence.graph.quality import relative
from regsure.sequence.graph.tree import agreed_positions, near_pairs
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import batches, over_groups, run_tasks

# A frame fits its average with this part of the usual correlation; or with less, if it keeps its signal.
_LEAST_SIMILARITY = 0.6
_LEAST_SIMILARITY_WITH_SIGNAL = 0.3
_LEAST_SIGNAL = 0.8

_MOST_ROUNDS = 8
_DIM_ROUNDS = 3  # That the averages of dim frames need to take shape.
_MOVED = 0.75  # Binned voxels. The sub-voxel refinement takes care of less.
_SETTLED_SHARE = 0.05  # Of the frames. If fewer change, another round would hardly change the averages.

_LIKELY_PROMINENCE = 3.5  # Enough for a poor frame's match, if it also lies where one is expected:
_USUAL_STEP_QUANTILE = 0.9  # within twice this quantile of the steps between good frames.

_LEAST_OVERLAP = 0.4  # Of the field, for two groups to be matched.
_MOST_CORRECTION = 1 / 8  # Of the field. The frame graph is not so far off, so such a peak is a repeat in the pattern.
_SCORE_CEILING = 1.05  # In place of 1, so that a perfect match has a finite weight.
_MESSAGE = "Matching frames with their averages"


@dataclass
class FramePositions:
    """Where the frames lie, in (z, y, x) voxels: frame(x + position) shows the same tissue in all of them."""

    offsets: np.ndarray  # (frames, 3): from the centre of the frame's group.
    centres: np.ndarray  # (groups, 3)
    groups: np.ndarray
    good: np.ndarray
    quality: np.ndarray

    @property
    def positions(self) -> np.ndarray:
        return self.offsets + self.centres[self.groups]

    def move(self, frames: np.ndarray, positions: np.ndarray) -> None:
        """Put these frames at other positions, as good ones. Each group's centre follows its frames."""
        moves = np.zeros_like(self.offsets)
        moves[frames] = positions - self.positions[frames]
        self.good[frames] = True
        usual = np.array([np.median(moves[members], axis=0) for members in members_of(self.groups)])
        self.centres = self.centres + usual
        self.offsets = self.offsets + moves - usual[self.groups]


def search_averages(
    spectra: Spectra, graph: FrameGraph, groups: np.ndarray, members: Sequence[np.ndarray], progress: Progress
) -> FramePositions:
    """Match every frame, poor ones too, with the average of the other good frames of its group."""
    centres = np.array([np.median(graph.positions[frames[graph.trusted[frames]]], axis=0) for frames in members])
    offsets = graph.positions - centres[groups]
    good = graph.trusted
    for done in range(_MOST_ROUNDS):
        report = portion(progress, 1 - 0.5**done, 1 - 0.5 ** (done + 1))
        found, averages = _match_with_averages(spectra, members, offsets, good, report)
        fitting = fits_its_average(found, spectra.detail)
        # A frame that its neighbours vouch for may differ from the average, as a heart does from beat to beat.
        judged = fitting | graph.confirmed
        moves = np.where((fitting | (good & ~graph.confirmed))[:, None], found.shifts, 0)
        offsets += moves
        changed = (np.abs(moves / spectra.factors).max(axis=1) > _MOVED) | (judged != good)
        if changed.mean() < _SETTLED_SHARE:
            break
        # Until the averages have settled, a dim frame that misses its own is no worse than the others.
        if graph.confirmed.any() or done >= _DIM_ROUNDS:
            good = judged
    placement = FramePositions(offsets, _link_groups(spectra, averages, centres), groups, judged, found.scores)
    own_matches = offsets - moves + found.shifts
    _place_poor_frames(placement, found.prominence > _LIKELY_PROMINENCE, own_matches)
    if not judged.any():  # Something must be the anchor: the frame that looks least like noise.
        placement.good[np.argmax(spectra.contrast / np.maximum(spectra.detail, 1e-30))] = True
    return placement


def _match_with_averages(
    spectra: Spectra, members: Sequence[np.ndarray], offsets: np.ndarray, good: np.ndarray, progress: Progress
) -> tuple[ShiftMatches, np.ndarray]:
    """How each frame, moved by its offset, lies on the other good frames of its group; and each average's spectrum."""
    found = ShiftMatches.zeros(len(offsets))

    def add_up(frames: np.ndarray) -> np.ndarray:
        return spectra.aligned(frames, offsets[frames]).sum(axis=0)

    def search(group: int, report: Progress | None) -> np.ndarray:
        used = members[group][good[members[group]]]
        total = np.zeros((1, *spectra.fourier.shape), np.complex64)
        for part in run_tasks(add_up, batches(used, spectra.size), portion(report, 0, 0.2), _MESSAGE):
            total += part

        def match(frames: np.ndarray) -> None:
            own = spectra.aligned(frames, offsets[frames])
            in_total = good[frames, None, None, None].astype(np.float32)
            others = total - own * in_total
            spectra.fourier.normalise(others)
            matches = spectra.match(others, own)
            matches.shifts[good[frames]] *= 1 - 1 / max(len(used), 1)  # The others move towards this frame too.
            found.put(frames, matches)

        run_tasks(match, batches(members[group], 2 * spectra.size), portion(report, 0.2, 1), _MESSAGE)
        spectra.fourier.normalise(total)
        return total[0]

    averages = over_groups(search, [len(frames) * spectra.size for frames in members], progress, _MESSAGE)
    return found, np.array(averages)


def overlapping_pairs(centres: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Groups that see much the same field: neighbours in time, and some ever farther apart, which stop drift."""
    count = len(centres)
    steps = [3, *(2**power for power in range(2, count.bit_length()))]
    far = [np.c_[np.arange(count - step), np.arange(step, count)] for step in steps if step < count]
    pairs = np.concatenate([near_pairs(np.arange(count), 2), *far])
    overlaps = np.prod(np.maximum(1 - np.abs(centres[pairs[:, 1]] - centres[pairs[:, 0]]) / shape, 0), axis=1)
    return pairs[overlaps > _LEAST_OVERLAP]


def corrected_centres(
    centres: np.ndarray, pairs: np.ndarray, misses: np.ndarray, scores: np.ndarray, scale: float
) -> np.ndarray:
    """The centres, moved so that the groups' averages meet. Where none overlap, they stay where they are."""
    signal_to_noise = scores**2 / (_SCORE_CEILING - scores**2)
    return centres + agreed_positions(len(centres), pairs, misses, signal_to_noise, scale)


def fits_its_average(found: ShiftMatches, detail: np.ndarray) -> np.ndarray:
    """A burst of activity lowers a frame's correlation, and dim light lowers its signal; a poor frame loses both."""
    similarity = relative(found.sure_scores)
    signal = relative(found.sure_scores * detail)
    keeps_signal = (signal >= _LEAST_SIGNAL) & (similarity >= _LEAST_SIMILARITY_WITH_SIGNAL)
    return found.certain & ((similarity >= _LEAST_SIMILARITY) | keeps_signal)


def _place_poor_frames(placement: FramePositions, likely: np.ndarray, own: np.ndarray) -> None:
    """In `placement`, put poor frames between their good neighbours, or at their `own` offset if likely and near."""
    good = placement.good
    positions = placement.positions
    if not good.any():
        placement.offsets, placement.centres = np.zeros_like(own), np.zeros_like(placement.centres)
        return
    guessed = interpolated_in_time(good, positions) - placement.centres[placement.groups]
    steps = np.abs(np.diff(positions[good], axis=0, prepend=positions[good][:1]))
    plausible = likely & (np.abs(own - guessed) <= 2 * np.quantile(steps, _USUAL_STEP_QUANTILE, axis=0)).all(axis=1)
    placement.offsets[~good] = np.where(plausible[:, None], own, guessed)[~good]


def _link_groups(spectra: Spectra, averages: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Better centres, from matching the spectra of the groups' averages."""
    pairs = overlapping_pairs(centres, spectra.view.shape)

    def match(some: np.ndarray) -> ShiftMatches:
        expected = (centres[some[:, 1]] - centres[some[:, 0]]) / spectra.factors
        return spectra.match(averages[some[:, 0]], spectra.fourier.moved(averages[some[:, 1]], expected))

    matches = ShiftMatches.joined([match(some) for some in batches(pairs, 2 * spectra.size)])
    near = (np.abs(matches.shifts) <= np.maximum(np.multiply(spectra.view.shape, _MOST_CORRECTION), 1)).all(axis=1)
    sure = matches.certain & near
    return corrected_centres(centres, pairs[sure], matches.shifts[sure], matches.scores[sure], spectra.factors.max())
