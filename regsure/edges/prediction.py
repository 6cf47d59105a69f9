"""Probabilistic edge maps: every second voxel runs down the trees, and the leaves' patches are averaged."""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from regsure.compiled import compiled
from regsure.edges.channels import Channels, feature_value, image_channels, set_context
from regsure.edges.forest import LEAF_LEVELS, Forest, Stage
from regsure.edges.working_grid import USUAL_VOXELS, at_spacing, typical_spacing, unit_range, upright, widened
from regsure.errors import InputError
from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.threads import split_rows

_STRIDE = 2
_FEWEST_ACROSS = 64


@compiled
def _add_votes(
    start: int,
    stop: int,
    channels: np.ndarray,
    margin: np.ndarray,
    content: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    patches: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Add to the rows y = `start` to `stop` of `votes` (z, y, x and map), whose margin is half a patch.

    A node is (first offset, second offset, threshold, left child); a leaf leads to itself.
    """
    _, depth, height, width = patches.shape
    flat, maps = channels.reshape(-1), (votes.shape[2] - width) // max(1, content.shape[2] - 1)
    table, total = patches.reshape(len(patches), -1), np.empty(depth * height * width, np.uint16)
    at = np.empty(len(roots), np.int32)
    for z in range(0, content.shape[0], _STRIDE if depth > 1 else 1):
        for y in range(max(0, start - height + 1), min(stop, content.shape[1])):
            for x in range(0, content.shape[2] if y % _STRIDE == 0 else 0, _STRIDE):
                if not content[z, y, x]:
                    continue
                row = (z + margin[0]) * channels.shape[1] + y + margin[1]
                centre = (row * channels.shape[2] + x + margin[2]) * channels.shape[3]
                for tree in range(len(at)):
                    at[tree] = roots[tree]
                # The trees descend in step and without branches, so that their waits for memory overlap.
                moved = True
                while moved:
                    moved = False
                    for tree in range(len(at)):
                        node = uint64(at[tree])
                        value = feature_value(flat, centre + nodes[node, 0], centre + nodes[node, 1])
                        child = nodes[node, 3] + (value > nodes[node, 2])
                        moved |= child != at[tree]
                        at[tree] = child
                for k in range(len(total)):
                    total[k] = 0
                for tree in range(len(at)):
                    leaf = uint64(leaves[uint64(at[tree])])
                    for k in range(len(total)):
                        total[k] += table[leaf, k]
                for dz in range(depth):
                    for dy in range(max(0, start - y), min(height, stop - y)):
                        first, plane, line = uint64((dz * height + dy) * width), uint64(z + dz), uint64(y + dy)
                        for k in range(width):
                            votes[plane, line, uint64(x * maps + k)] += total[first + uint64(k)]


def predict_stage(stage: Stage, channels: Channels, content: np.ndarray, trees: slice = slice(None)) -> np.ndarray:
    """The probabilities (z, y, x, map) that these trees give."""
    is_leaf = stage.children < 0
    nodes = np.empty((len(is_leaf), 4), np.int32)
    nodes[:, :2] = channels.offsets(stage.probes)
    nodes[:, 2] = np.where(is_leaf, 255, stage.thresholds)
    nodes[:, 3] = np.where(is_leaf, np.arange(len(nodes)), stage.children)
    roots, (_, *sides, maps) = stage.roots[trees].copy(), stage.patches.shape
    votes = np.zeros((*(np.array(content.shape) + sides - 1), maps), np.float32)
    split_rows(
        _add_votes,
        votes.shape[1],
        *(channels.values, channels.margin, content, roots, nodes, ~stage.children),
        *(stage.patches.reshape(*stage.patches.shape[:3], -1), votes.reshape(*votes.shape[:2], -1)),
        grain=32,
    )
    votes = votes[tuple(slice(side // 2, side // 2 + n) for side, n in zip(sides, content.shape, strict=True))]
    plane, row, column = np.ix_(*map(_voters, content.shape, sides))
    votes /= (plane * row * np.float32(len(roots) * LEAF_LEVELS))[..., None]
    probabilities: np.ndarray = votes / column[..., None]
    return probabilities


def _voters(length: int, side: int) -> np.ndarray:
    """How many patches cover each voxel along an axis."""
    centres = np.arange(length) % (_STRIDE if side > 1 else 1) == 0
    return np.convolve(centres, np.ones(side))[side // 2 : side // 2 + length].astype(np.float32)


def reach_of(stages: Sequence[Stage]) -> np.ndarray:
    return np.array([max(int(np.abs(stage.probes[..., axis]).max()) for stage in stages) for axis in range(3)])


def edge_map(volume: Volume, forest: Forest, progress: Progress | None = None, *, completed: bool = False) -> Volume:
    """The probability of an edge, from 0 to 1 and NaN without content, on the grid at which the forest works.

    That grid covers the same field of view, and the order in which the voxels are stored makes no difference.
    With `completed`, an organ's outline goes on a little beyond the content: a guess, which no registration uses.
    """
    if forest.dimension == 3 and volume.size.min() == 1:
        raise InputError("This forest was trained on volumes, and the image is 2D. Choose a forest for 2D images.")
    dimension, report = forest.dimension, portion(progress)
    volume, spacing = upright(volume, dimension), forest.spacing_mm
    if forest.any_scale:
        own, extent = typical_spacing(volume, dimension), (volume.size * volume.spacing)[:dimension]
        spacing = max(own, min(spacing, extent.max() / _FEWEST_ACROSS))
        spacing = min(max(spacing, (extent.prod() / USUAL_VOXELS) ** (1 / dimension)), extent.min() / 2)
    volume = at_spacing(volume, spacing, dimension)
    report(0.1, "Finding edges")
    context = max((stage.patches.shape[4] for stage in forest.stages[:-1]), default=0)
    channels = image_channels(unit_range(volume.voxels, forest.hounsfield), dimension, reach_of(forest.stages), context)
    region = widened(volume.mask, forest.overreach, dimension)
    for index, stage in enumerate(forest.stages, 1):
        report(index / (len(forest.stages) + 1), "Finding edges")
        maps = predict_stage(stage, channels, region)
        if index < len(forest.stages):
            set_context(channels, maps, dimension)
    return volume.with_voxels(np.where(region if completed else volume.mask, maps[..., 0], np.float32(np.nan)))
