"""Finding each frame on the average of its group, and each group on the others, from the spectra."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.progress import Progress, portion
from regsure.sequence.frames.tasks import batches, over_groups, run_tasks
from regsure.sequence.graph.linking import Links, between
from regsure.sequence.graph.quality import relative
from regsure.sequence.graph.tree import agreed_positions, near_pairs
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra

_LEAST_LIKENESS = 0.6  # Of the usual likeness to the average.
_MOST_ROUNDS = 8
_LEAST_OVERLAP = 0.4
_MESSAGE = "Matching frames with their averages"


@dataclass
class FramePositions:
    """Where the frames lie, in voxels: frame(x + position) shows the same tissue in all of them."""

    offsets: np.ndarray  # (frames, 3): from the centre of the frame's group.
    centres: np.ndarray  # (groups, 3)
    groups: np.ndarray
    good: np.ndarray
    quality: np.ndarray

    @property
    def positions(self) -> np.ndarray:
        return self.offsets + self.centres[self.groups]


def search_averages(
    spectra: Spectra, links: Links, groups: np.ndarray, members: Sequence[np.ndarray], progress: Progress
) -> FramePositions:
    """Match every frame, poor ones too, with the average of the other good frames of its group."""
    count = len(groups)
    centres = np.array([np.median(links.positions[frames[links.trusted[frames]]], axis=0) for frames in members])
    offsets, good = links.positions - centres[groups], links.trusted
    found = ShiftMatches(np.zeros((count, 3)), np.zeros(count), np.zeros(count))

    def search(group: int, report: Progress | None) -> np.ndarray:
        used = members[group][good[members[group]]]
        total = np.zeros((1, *spectra.fourier.shape), np.complex64)
        for part in run_tasks(add_up, batches(used, spectra.size), portion(report, 0, 0.2), _MESSAGE):
            total += part

        def match(frames: np.ndarray) -> None:
            own = spectra.aligned(frames, offsets[frames])
            others = total - own * good[frames, None, None, None]
            matches = spectra.match(spectra.fourier.normalised(others)[0], own)
            matches.shifts[good[frames]] *= 1 - 1 / max(len(used), 1)  # The others move towards this frame too.
            for name, values in vars(matches).items():
                vars(found)[name][frames] = values

        run_tasks(match, batches(members[group], 2 * spectra.size), portion(report, 0.2, 1), _MESSAGE)
        return spectra.fourier.normalised(total)[0][0]

    def add_up(frames: np.ndarray) -> np.ndarray:
        return spectra.aligned(frames, offsets[frames]).sum(axis=0)

    work = [len(frames) * spectra.size for frames in members]
    for done in range(_MOST_ROUNDS):
        averages = over_groups(search, work, portion(progress, 1 - 0.5**done, 1 - 0.5 ** (done + 1)), _MESSAGE)
        fitting = fits_its_average(found, spectra.detail)
        # A frame that its neighbours vouch for may differ from the average, as a heart does from beat to beat.
        judged = fitting | links.proven
        moves = np.where((fitting | (good & ~links.proven))[:, None], found.shifts, 0)
        offsets += moves
        changed = (np.abs(moves / spectra.factors).max(axis=1) > 0.75) | (judged != good)
        if changed.mean() < 0.05 or done == _MOST_ROUNDS - 1:
            break
        # Until the averages have settled, a dim frame that misses its own is no worse than the others.
        good = judged if links.proven.any() or done > 2 else good
    placement = FramePositions(offsets, centres, groups, judged, found.scores)
    placement.centres = _link_groups(spectra, np.array(averages), centres)
    _place_poor_frames(placement, found.prominence > 3.5, offsets - moves + found.shifts, spectra.factors)
    if not judged.any():  # Something must be the anchor: the frame that looks least like noise.
        judged[np.argmax(spectra.contrast / np.maximum(spectra.detail, 1e-30))] = True
    return placement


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
    """The centres, moved so that the groups' averages meet. Where none overlap, the frame graph's word stands."""
    return centres + agreed_positions(len(centres), pairs, misses, scores**2 / (1.05 - scores**2), scale)


def fits_its_average(found: ShiftMatches, detail: np.ndarray) -> np.ndarray:
    """A burst of activity lowers a frame's correlation, and dim light lowers its signal; a poor frame loses both."""
    scores = found.scores * found.certain
    likeness, signal = relative(scores), relative(scores * detail)
    return found.certain & ((likeness >= _LEAST_LIKENESS) | ((signal >= 0.8) & (likeness >= 0.3)))


def _place_poor_frames(placement: FramePositions, likely: np.ndarray, own: np.ndarray, factors: np.ndarray) -> None:
    """Put poor frames between their good neighbours, unless they have a likely match of their own near there."""
    good, positions = placement.good, placement.positions
    if not good.any():
        placement.offsets, placement.centres = np.zeros_like(own), np.zeros_like(placement.centres)
        return
    guessed = between(good, positions) - placement.centres[placement.groups]
    steps = np.abs(np.diff(positions[good], axis=0, prepend=positions[good][:1]))
    plausible = likely & (np.abs(own - guessed) <= 2 * np.quantile(steps, 0.9, axis=0) + factors).all(axis=1)
    placement.offsets[~good] = np.where(plausible[:, None], own, guessed)[~good]


def _link_groups(spectra: Spectra, averages: np.ndarray, centres: np.ndarray) -> np.ndarray:
    pairs = overlapping_pairs(centres, spectra.view.shape)

    def match(some: np.ndarray) -> ShiftMatches:
        expected = (centres[some[:, 1]] - centres[some[:, 0]]) / spectra.factors
        return spectra.match(averages[some[:, 0]], spectra.fourier.moved(averages[some[:, 1]], expected))

    matches = ShiftMatches.joined([match(some) for some in batches(pairs, 2 * spectra.size)])
    # Between neighbours the frame graph cannot be far off, so a distant peak is a repeat in the pattern.
    near = (np.abs(matches.shifts) <= np.maximum(np.divide(spectra.view.shape, 8), 1)).all(axis=1)
    sure = matches.certain & near
    return corrected_centres(centres, pairs[sure], matches.shifts[sure], matches.scores[sure], spectra.factors.max())
