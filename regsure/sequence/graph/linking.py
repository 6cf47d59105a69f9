"""The default method's frame graph: poor frames are set aside, and the good ones are bridged across them."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csgraph

from regsure.progress import Progress, portion
from regsure.sequence.frames.warp import shifted
from regsure.sequence.graph.clusters import members_of
from regsure.sequence.graph.quality import relative, sharpness, slope_correlation
from regsure.sequence.graph.tree import Tree, adjacency_matrix, agreed_positions, near_pairs
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import run_tasks

_LEAST_SUPPORT = 0.65  # Of the usual correlation with the best neighbour. A frame below it is not trusted.
_LONELY = 0.5  # Of the best correlation in the sequence. A frame below it may have no good neighbour.
_LEAST_SHARPNESS = 0.5  # A frame with less of the usual detail is blurred.
_DIM_SHARE = 0.5  # If fewer of the frames have a sure match, the whole sequence is dim.
_COMPONENTS_AHEAD = 3  # The next may be a run of frames that are spoilt alike, so look past it.
_CROSSING_FRAMES = 2  # At each end of a link to the largest component.
_LONG_SHIFT = 0.25  # Of the FFT's period. A shorter shift's alias would leave the frames too little overlap to match.
_MESSAGE = "Linking frames"


@dataclass
class FrameGraph:
    pairs: np.ndarray  # (edges, 2) frames, the earlier one first.
    matches: ShiftMatches  # Of each pair.
    trusted: np.ndarray  # The frames that may shape the averages.
    confirmed: np.ndarray  # The frames that are surely tied to the rest, whatever the averages say.
    support: np.ndarray  # Each frame's correlation with its best neighbour; 0 without a sure match.
    tree: Tree
    positions: np.ndarray  # (frames, 3) in (z, y, x) voxels.


class _Edges:
    """The pairs of frames that have been matched so far."""

    def __init__(self, spectra: Spectra, pairs: np.ndarray, progress: Progress) -> None:
        self._spectra = spectra
        self._count = len(spectra.view)
        self.pairs = pairs
        self.matches = spectra.match_frames(pairs, progress)

    def add(self, wanted: np.ndarray, progress: Progress) -> None:
        """Match those of the `wanted` pairs that are new."""
        as_key = (self._count, 1)
        keys = np.setdiff1d(np.sort(wanted, axis=1) @ as_key, self.pairs @ as_key)
        added = np.column_stack(np.divmod(keys, self._count))
        self.pairs = np.concatenate([self.pairs, added])
        self.matches = ShiftMatches.joined([self.matches, self._spectra.match_frames(added, progress)])

    def support(self) -> np.ndarray:
        """Each frame's highest correlation in a sure match, or 0."""
        best = np.zeros(self._count)
        np.maximum.at(best, self.pairs.ravel(), self.matches.sure_scores.repeat(2))
        return best

    def sure_between(self, trusted: np.ndarray) -> np.ndarray:
        """Which edges are sure matches of two trusted frames."""
        return self.matches.certain & trusted[self.pairs].all(axis=1)

    def components(self, trusted: np.ndarray) -> list[np.ndarray]:
        """The sets of trusted frames that sure matches hold together, in order of time."""
        sure = self.pairs[self.sure_between(trusted)]
        _, labels = csgraph.connected_components(
            adjacency_matrix(self._count, sure, np.ones(len(sure))), directed=False
        )
        frames = np.flatnonzero(trusted)
        _, numbers = np.unique(labels[frames], return_inverse=True)
        return [frames[members] for members in members_of(numbers)]


def link_frames(spectra: Spectra, width: int, progress: Progress) -> FrameGraph:
    """Match each frame with the next `width`, and the trusted ones across the gaps that the others leave."""
    count = len(spectra.view)
    edges = _Edges(spectra, near_pairs(np.arange(count), width), portion(progress, 0, 0.9))
    bridging = portion(progress, 0.9, 0.9)
    trusted, dim = _trusted_frames(spectra, edges, width, bridging)
    support = edges.support()
    if not trusted.all():
        edges.add(near_pairs(np.flatnonzero(trusted), width), bridging)
    if not dim:
        components = edges.components(trusted)
        if len(components) > 1:
            edges.add(_crossings(components, width), bridging)
            trusted = np.isin(np.arange(count), max(edges.components(trusted), key=len))
    usable = edges.sure_between(trusted)
    pairs = edges.pairs
    shifts = _disambiguated_shifts(spectra, pairs, edges.matches.shifts, usable, portion(progress, 0.9, 1))
    matches = replace(edges.matches, shifts=shifts)
    # Each untrusted end costs as much as no correlation at all, so such frames become leaves.
    tree = Tree.minimal(count, pairs, 1 - matches.scores + np.sum(~trusted[pairs], axis=1))
    positions = _positions(trusted, pairs, matches, usable, float(spectra.factors.max()))
    confirmed = np.zeros(count, bool) if dim else trusted & (support > 0)
    return FrameGraph(pairs, matches, trusted, confirmed, support, tree, positions)


def _trusted_frames(spectra: Spectra, edges: _Edges, width: int, progress: Progress) -> tuple[np.ndarray, bool]:
    """Which frames are trusted, and whether the sequence is too dim for single frames to match. May add to `edges`."""
    textured = spectra.detail > 0
    sharp = sharpness(spectra.detail, spectra.contrast)
    in_focus = textured & (sharp > _LEAST_SHARPNESS)
    # A good frame may have none but poor ones around it. Let those without a sure match look farther.
    if (edges.support() < _LONELY * edges.matches.scores.max(initial=0)).any():
        edges.add(near_pairs(np.flatnonzero(in_focus), width), progress)
    support = edges.support()
    dim = bool(np.count_nonzero(support) < _DIM_SHARE * np.count_nonzero(textured))
    # Where single frames hardly correlate, only the averages can judge them.
    trusted = in_focus if dim else (support > 0) & (relative(support) * sharp >= _LEAST_SUPPORT)
    if not trusted.any():
        trusted[np.argmax(spectra.detail * (support + 1e-9))] = True
    return trusted, dim


def interpolated_in_time(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` of the `known` frames, interpolated in time for the others."""
    frames = np.arange(len(known))
    columns = values.reshape(len(known), -1).T
    return np.transpose([np.interp(frames, frames[known], column[known]) for column in columns]).reshape(values.shape)


def _crossings(components: list[np.ndarray], width: int) -> np.ndarray:
    """Pairs from the end of each component to the start of the next few, and to the nearest part of the largest."""
    largest = max(components, key=len)
    pairs: list[tuple[int, int]] = []
    for number, frames in enumerate(components):
        for later in components[number + 1 : number + 1 + _COMPONENTS_AHEAD]:
            pairs += itertools.product(frames[-width:], later[:width])
        nearest = np.searchsorted(largest, frames[0])
        around = largest[max(nearest - _CROSSING_FRAMES, 0) : nearest + _CROSSING_FRAMES]
        pairs += itertools.product(frames[:_CROSSING_FRAMES], around)
    return np.array([(first, second) for first, second in pairs if first != second])


def _disambiguated_shifts(
    spectra: Spectra, pairs: np.ndarray, shifts: np.ndarray, usable: np.ndarray, progress: Progress
) -> np.ndarray:
    """The (pairs, 3) shifts in voxels, with those of the `usable` pairs corrected where they had wrapped around.

    A correlation by FFT is circular: along an axis of period P, it cannot tell the shift s from s - P. So a long
    shift and its aliases are each tried on the pixels. The one wins whose overlap correlates most significantly,
    which is the correlation times the root of the overlap's size.
    """
    periods = np.multiply(spectra.fourier.padded, spectra.factors)
    long = np.abs(shifts) > _LONG_SHIFT * periods

    def best_alias(edge: int) -> np.ndarray:
        shift = shifts[edge]
        wrapped = np.where(long[edge], shift - np.sign(shift) * periods, shift)
        candidates = np.unique(list(itertools.product(*zip(shift, wrapped, strict=True))), axis=0)
        first, second = spectra.view.read(pairs[edge], spectra.factors)
        moved = shifted(np.repeat([second], len(candidates), axis=0), candidates / spectra.factors, spectra.shape)
        significance = [slope_correlation(first, image) * np.sqrt(np.mean(~np.isnan(image))) for image in moved]
        return candidates[np.argmax(significance)]

    ambiguous = np.flatnonzero(long.any(axis=1) & usable)
    corrected = shifts.copy()
    corrected[ambiguous] = np.reshape(run_tasks(best_alias, ambiguous.tolist(), progress, _MESSAGE), (-1, 3))
    return corrected


def _positions(
    trusted: np.ndarray, pairs: np.ndarray, matches: ShiftMatches, usable: np.ndarray, binning: float
) -> np.ndarray:
    """Where the `usable` edges place the trusted frames, in voxels. The other frames lie between those."""
    numbers = np.cumsum(trusted) - 1  # Among the trusted frames.
    positions = np.zeros((len(trusted), 3))
    positions[trusted] = agreed_positions(
        int(trusted.sum()), numbers[pairs[usable]], matches.shifts[usable], matches.scores[usable] ** 2, binning / 2
    )
    return interpolated_in_time(trusted, positions)
