"""How far each region of an aligned frame is still out of place."""

from dataclasses import dataclass

import numpy as np

from regsure.sequence.evidence.cells import CellGrid, CellMatches, CellReference, FrameBatch, correlation
from regsure.sequence.evidence.orientation import best_shifts, orientations
from regsure.sequence.evidence.rule import SURE

_PRIOR = 1.0  # Information that holds a region where it is: that of a standard error of one voxel.
_LINEAR_RANGE = 0.4  # Voxels. One step falls short of a longer shift, so the region is followed,
_FOLLOWING_STEPS = 3  # in so many steps.
_LOST = 0.4  # Of the share that the frame's other regions lead one to expect.
_USUAL_QUANTILE = 0.75
_FOUND = 0.7  # Likewise, for a match at another place.
_LEAST_TOGETHER = 3  # Regions that must be found at one distant place.
_FULL_VOTE, _LOST_SHARE = 0.5, 0.4  # A cell with such a vote loses that much of its share only if it has changed.
# Voxels. Another contrast can turn an edge into a ridge beside it, as diffusion weighting does around the brain.
_EDGE_SHIFT = 1.5
_ALIKE = 0.85  # Of the expected share. A frame whose better regions reach it has the reference's contrast,
_OTHER_VALUES = 0.15  # as has one whose sorted values differ by fewer standard deviations.
_LEAST_VOTES = 1.5  # A region with fewer tells nothing.


@dataclass
class RegionMisses:
    """For (frames, regions)."""

    shifts: np.ndarray  # (frames, regions, dimension) voxels; 0 where the evidence does not show any.
    votes: np.ndarray
    credible: np.ndarray  # The part of each shift, from 0 to 1, that a change of contrast cannot account for.
    lost: np.ndarray  # Regions that should match, and do so nowhere.


def region_misses(
    reference: CellReference, batch: FrameBatch, matrices: np.ndarray, matches: CellMatches
) -> RegionMisses:
    """`matches` are those of the batch under its `matrices`."""
    grid = reference.grid
    votes = matches.votes @ grid.in_region
    expected = (matches.votes * reference.expected) @ grid.in_region
    ratios = matches.matched(grid.in_region) / np.maximum(expected, 1e-6)
    telling = votes >= _LEAST_VOTES
    usual_ratios = _upper_quantile(ratios, telling)
    expected *= np.minimum(usual_ratios, 1)[:, None]
    noise = SURE * matches.share_noise(grid.in_region)

    def are_lost(matched: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return telling[rows] & (matched < np.minimum(_LOST * expected[rows], expected[rows] - noise[rows]))

    lost = are_lost(matches.matched(grid.in_region), slice(None))
    shifts = _agreed_shifts(reference, matches, np.zeros((*votes.shape, grid.dimension)))
    edge_shifts = np.zeros(len(batch))
    rows = np.flatnonzero((lost | (np.linalg.norm(shifts, axis=2) > _LINEAR_RANGE)).any(axis=1))
    if len(rows):
        some, poses = batch[rows], matrices[rows]
        starts = shifts[rows]
        if lost[rows].any():
            best = np.maximum(_FOUND * expected[rows], noise[rows])
            for least_regions, far in zip(
                (1, _LEAST_TOGETHER), _searched(reference, some, poses, lost[rows]), strict=True
            ):
                matched = reference.compare(some, poses, far[:, grid.regions]).matched(grid.in_region)
                found = lost[rows] & (matched > best)
                found &= found.sum(axis=1, keepdims=True) >= least_regions
                starts[found], best[found] = far[found], matched[found]
        for _ in range(_FOLLOWING_STEPS):
            moved = reference.compare(some, poses, starts[:, grid.regions])
            starts = _agreed_shifts(reference, moved, starts)
        shifts[rows] = starts * (reference.regional_advantages(moved, matches[rows]) > SURE)[..., None]
        lost[rows] &= are_lost(moved.matched(grid.in_region), rows)
        unlike = rows[shifts[rows].any(axis=(1, 2)) & (usual_ratios[rows] < _ALIKE)]
        edge_shifts[unlike] = [
            _EDGE_SHIFT * _has_other_contrast(reference, batch[n], matrices[n]) for n in unlike[:, None]
        ]
    shifts[lost | ~telling] = 0
    credible = np.maximum(1 - edge_shifts[:, None] / np.maximum(np.linalg.norm(shifts, axis=2), 1e-6), 0)
    return RegionMisses(shifts, votes, credible, lost)


def strained_cells(reference: CellReference, matches: CellMatches, match: np.ndarray) -> np.ndarray:
    """The (frames, cells) that a step along their own pull would surely and noticeably move, or that are lost.

    `match` is each frame's, as a part of what is expected.
    """
    squares = np.einsum("nki,nki->nk", matches.pulls, matches.pulls)
    information = matches.precisions * np.trace(reference.curvatures, axis1=1, axis2=2) + _PRIOR
    pulled = squares > np.maximum(SURE**2 * information, (_LINEAR_RANGE * information) ** 2)
    expected = np.outer(np.minimum(match, 1), reference.expected)
    return pulled | ((matches.votes > _FULL_VOTE) & (expected - matches.shares > _LOST_SHARE))


def _has_other_contrast(reference: CellReference, frame: FrameBatch, matrix: np.ndarray) -> bool:
    """Whether one frame's histogram differs from the reference's by more than a gain and an offset. Motion keeps it."""
    images = np.stack([reference.image, reference.aligned(frame, matrix)[0]])
    values = reference.grid.at_cells(images)[:, reference.votes > 0].reshape(2, -1)
    ranked = np.sort(values[:, ~np.isnan(values).any(axis=0)])
    return bool(2 - 2 * correlation(*ranked) > _OTHER_VALUES**2)


def _upper_quantile(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of each row's counted values."""
    ranked = -np.sort(np.where(counted, -values, 0), axis=1)
    places = ((1 - _USUAL_QUANTILE) * counted.sum(axis=1)).astype(int)
    return ranked[np.arange(len(ranked)), places]


def _agreed_shifts(reference: CellReference, matches: CellMatches, starts: np.ndarray) -> np.ndarray:
    """Each region's shift, as far as its black cells and its white ones find it independently.

    The product of two independent estimates has the true square as its mean, however noisy they are.
    """
    grid = reference.grid
    count, _, dimension = starts.shape
    colours = np.concatenate([grid.in_region * grid.black[:, None], grid.in_region * ~grid.black[:, None]], axis=1).T
    weighted = matches.precisions[..., None] * reference.curvatures.reshape(-1, dimension**2)
    information = (colours @ weighted).reshape(count, 2, -1, dimension, dimension)
    # Noise can make a curvature negative along an edge. A part of the trace outweighs that.
    ridge = _PRIOR + 0.05 * np.abs(np.trace(information, axis1=3, axis2=4))
    damped = information + ridge[..., None, None] * np.eye(dimension)
    steps = np.linalg.solve(damped, (colours @ matches.pulls).reshape(count, 2, -1, dimension, 1))[..., 0]
    steps /= np.maximum(np.linalg.norm(steps, axis=3, keepdims=True), 1)
    black, white = (starts[:, None] + steps).swapaxes(0, 1)
    mean = (black + white) / 2
    squares = np.sum(mean**2, axis=2)
    evidence = np.einsum("nri,nrij,nrj->nr", mean, information.sum(axis=1), mean)
    agreed = np.maximum(np.sum(black * white, axis=2), 0) * (evidence > (SURE + np.sqrt(dimension)) ** 2)
    return mean * np.sqrt(agreed / np.maximum(squares, 1e-12))[..., None]


def _searched(
    reference: CellReference, batch: FrameBatch, matrices: np.ndarray, lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each region's best shift, up to about a third of its size; and that of the `lost` ones together, at any distance.

    One region alone finds its like somewhere in a whole field, as one cell that flashes does another.
    """
    grid = reference.grid
    fixed, moving = reference.orientations, orientations(reference.aligned(batch, matrices))
    alone = best_shifts(_cut_into_regions(grid, fixed), _cut_into_regions(grid, moving), grid.dimension)[0]
    together = best_shifts(fixed * lost[:, None, grid.voxel_regions], moving, grid.dimension)[0]
    return alone, np.broadcast_to(together[:, None], alone.shape)


def _cut_into_regions(grid: CellGrid, fields: np.ndarray) -> np.ndarray:
    """(n, 2, z, y, x) fields as (n, regions, 2, z, y, x)."""
    counts, sides = grid.region_counts[::-1], grid.region_size[::-1]
    depth, height, width = counts * sides
    blocks = fields[..., :depth, :height, :width].reshape(len(fields), 2, *np.column_stack([counts, sides]).ravel())
    return blocks.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(len(fields), -1, 2, *sides)
