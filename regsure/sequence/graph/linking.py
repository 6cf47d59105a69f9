"""The default method's frame graph: poor frames are set aside, and the good ones are bridged across them."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from regsure.progress import Progress, portion
from regsure.sequence.frames.tasks import run_tasks
from regsure.sequence.frames.warp import shifted
from regsure.sequence.graph.clusters import members_of
from regsure.sequence.graph.quality import relative, sharpness, slope_likeness
from regsure.sequence.graph.tree import Tree, agreed_positions, as_graph, near_pairs
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra

_LEAST_SUPPORT = 0.65  # Of the usual likeness to the best neighbour.
_ISLANDS_AHEAD = 3


@dataclass
class Links:
    pairs: np.ndarray
    matches: ShiftMatches
    trusted: np.ndarray  # The frames that may shape the averages.
    proven: np.ndarray  # The frames that are tied to the rest beyond doubt, whatever the averages say.
    support: np.ndarray  # Each frame's likeness to its best neighbour.
    tree: Tree
    positions: np.ndarray


def link_frames(spectra: Spectra, width: int, progress: Progress) -> Links:
    count = len(spectra.view)
    pairs = near_pairs(np.arange(count), width)
    matches = spectra.match_frames(pairs, portion(progress, 0, 0.9))

    def bridge(wanted: np.ndarray) -> None:
        nonlocal pairs, matches
        keys = np.setdiff1d(np.sort(wanted, axis=1) @ (count, 1), pairs @ (count, 1))
        added = np.c_[np.divmod(keys, count)]
        pairs = np.r_[pairs, added]
        matches = ShiftMatches.joined([matches, spectra.match_frames(added, portion(progress, 0.9, 0.9))])

    textured, sharp = spectra.detail > 0, sharpness(spectra.detail, spectra.contrast)
    # A good frame may have none but poor ones around it. Let those without a sure match look farther.
    lonely = _best(count, pairs, matches.scores * matches.certain) < 0.5 * matches.scores.max(initial=0)
    if lonely.any():
        bridge(near_pairs(np.flatnonzero(textured & (sharp > 0.5)), width))
    support = _best(count, pairs, matches.scores * matches.certain)
    dim = np.count_nonzero(support) < 0.5 * np.count_nonzero(textured)
    # Where single frames hardly correlate, only the averages can judge them.
    trusted = textured & (sharp > 0.5) if dim else (support > 0) & (relative(support) * sharp >= _LEAST_SUPPORT)
    if not trusted.any():
        trusted[np.argmax(spectra.detail * (support + 1e-9))] = True
    if not trusted.all():
        bridge(near_pairs(np.flatnonzero(trusted), width))
    if not dim and len(islands := _islands(trusted, pairs, matches)) > 1:
        bridge(_crossings(islands, width))
        trusted = np.isin(np.arange(count), max(_islands(trusted, pairs, matches), key=len))
    _unwrap(spectra, pairs, matches, trusted, portion(progress, 0.9, 1))
    tree = Tree.minimal(count, pairs, 1 - matches.scores + np.sum(~trusted[pairs], axis=1))
    positions = _positions(trusted, pairs, matches, float(spectra.factors.max()))
    return Links(pairs, matches, trusted, trusted & (support > 0) & (not dim), support, tree, positions)


def between(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` of the `known` frames, interpolated in time for the others."""
    frames, columns = np.arange(len(known)), values.reshape(len(known), -1).T
    return np.transpose([np.interp(frames, frames[known], column[known]) for column in columns]).reshape(values.shape)


def _best(count: int, pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    best = np.zeros(count)
    np.maximum.at(best, pairs.ravel(), scores.repeat(2))
    return best


def _islands(trusted: np.ndarray, pairs: np.ndarray, matches: ShiftMatches) -> list[np.ndarray]:
    """The sets of trusted frames that sure matches hold together, in order of time."""
    sure = pairs[matches.certain & trusted[pairs].all(axis=1)]
    labels = csgraph.connected_components(as_graph(len(trusted), sure, np.ones(len(sure))), directed=False)[1]
    frames = np.flatnonzero(trusted)
    return [frames[members] for members in members_of(np.unique(labels[frames], return_inverse=True)[1])]


def _crossings(islands: list[np.ndarray], width: int) -> np.ndarray:
    """Pairs from the end of each island to the start of the next few, and to the nearest part of the largest."""
    largest, pairs = max(islands, key=len), []
    for number, island in enumerate(islands):
        nearest = np.searchsorted(largest, island[0])
        shores = [other[:width] for other in islands[number + 1 : number + 1 + _ISLANDS_AHEAD]]
        pairs += [(here, there) for shore in shores for here in island[-width:] for there in shore]
        pairs += [(here, there) for here in island[:2] for there in largest[max(nearest - 2, 0) : nearest + 2]]
    return np.array([pair for pair in pairs if pair[0] != pair[1]])


def _unwrap(
    spectra: Spectra, pairs: np.ndarray, matches: ShiftMatches, trusted: np.ndarray, progress: Progress
) -> None:
    """To the spectra, a long shift looks like a longer one the other way round. The pixels tell which it is."""
    periods = np.multiply(spectra.fourier.padded, spectra.factors)
    long = np.abs(matches.shifts) > 0.25 * periods

    def decide(edge: int) -> None:
        shift = matches.shifts[edge]
        others = shift - np.sign(shift) * periods * long[edge]
        options = np.unique(list(itertools.product(*zip(shift, others, strict=True))), axis=0)
        first, second = spectra.view.read(pairs[edge], spectra.factors)
        moved = shifted(np.repeat([second], len(options), axis=0), options / spectra.factors, spectra.shape)
        evidence = [slope_likeness(first, image) * np.sqrt(np.mean(image == image)) for image in moved]
        matches.shifts[edge] = options[np.argmax(evidence)]

    doubtful = long.any(axis=1) & matches.certain & trusted[pairs].all(axis=1)
    run_tasks(decide, np.flatnonzero(doubtful).tolist(), progress, "Linking frames")


def _positions(trusted: np.ndarray, pairs: np.ndarray, matches: ShiftMatches, scale: float) -> np.ndarray:
    """Where the edges place the trusted frames. Where no sure edge decides, frames stay where they are."""
    usable = trusted[pairs].all(axis=1) & matches.certain
    ranks, count = np.cumsum(trusted) - 1, int(trusted.sum())
    trust = matches.scores[usable] ** 2
    positions = np.zeros((len(trusted), 3))
    positions[trusted] = agreed_positions(count, ranks[pairs[usable]], matches.shifts[usable], trust, scale / 2)
    return between(trusted, positions)
