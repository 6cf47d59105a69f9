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

_STRIDE = 2  # Between the centres of patches. They overlap, so every voxel still gets votes.
_FEWEST_ACROSS = 64  # A small image is shrunk no further than this many voxels, so that the probes have room.
# The columns of the table of nodes that the kernel reads.
_FIRST_OFFSET, _SECOND_OFFSET, _THRESHOLD, _LEFT_CHILD = range(4)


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

    `leaves` holds each node's index in `patches` (leaf, z, y, x and map). In `nodes`, a leaf leads to itself.
    """
    _, depth, height, width = patches.shape
    flat = channels.reshape(-1)
    maps = (votes.shape[2] - width) // max(1, content.shape[2] - 1)
    table = patches.reshape(len(patches), -1)
    total = np.empty(depth * height * width, np.uint16)
    at = np.empty(len(roots), np.int32)  # The node that each tree has reached.
    for z in range(0, content.shape[0], _STRIDE if depth > 1 else 1):
        for y in range(max(0, start - height + 1), min(stop, content.shape[1])):
            if y % _STRIDE != 0:
                continue
            for x in range(0, content.shape[2], _STRIDE):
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
                        first, second = centre + nodes[node, _FIRST_OFFSET], centre + nodes[node, _SECOND_OFFSET]
                        goes_right = feature_value(flat, first, second) > nodes[node, _THRESHOLD]
                        child = nodes[node, _LEFT_CHILD] + int(goes_right)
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
                        patch_row = uint64((dz * height + dy) * width)
                        plane, line = uint64(z + dz), uint64(y + dy)
                        for k in range(width):
                            votes[plane, line, uint64(x * maps + k)] += total[patch_row + uint64(k)]


def predict_stage(stage: Stage, channels: Channels, content: np.ndarray, trees: slice = slice(None)) -> np.ndarray:
    """The probabilities (z, y, x, map) that these trees give."""
    is_leaf = stage.children < 0
    nodes = np.empty((len(is_leaf), 4), np.int32)
    nodes[:, [_FIRST_OFFSET, _SECOND_OFFSET]] = channels.offsets(stage.probes)
    nodes[:, _THRESHOLD] = np.where(is_leaf, 255, stage.thresholds)
    nodes[:, _LEFT_CHILD] = np.where(is_leaf, np.arange(len(nodes)), stage.children)
    roots = stage.roots[trees].copy()
    _, *sides, maps = stage.patches.shape
    votes = np.zeros((*(np.array(content.shape) + sides - 1), maps), np.float32)
    split_rows(
        _add_votes,
        votes.shape[1],
        channels.values,
        channels.margin,
        content,
        roots,
        nodes,
        ~stage.children,
        stage.patches.reshape(*stage.patches.shape[:3], -1),
        votes.reshape(*votes.shape[:2], -1),
        grain=32,
    )
    votes = votes[tuple(slice(side // 2, side // 2 + n) for side, n in zip(sides, content.shape, strict=True))]
    plane, row, column = np.ix_(*map(_patches_covering, content.shape, sides))
    votes /= (plane * row * np.float32(len(roots) * LEAF_LEVELS))[..., None]
    probabilities: np.ndarray = votes / column[..., None]
    return probabilities


def _patches_covering(length: int, side: int) -> np.ndarray:
    """How many patches cover each voxel along an axis."""
    centres = np.arange(length) % (_STRIDE if side > 1 else 1) == 0
    return np.convolve(centres, np.ones(side))[side // 2 : side // 2 + length].astype(np.float32)


def reach_of(stages: Sequence[Stage]) -> np.ndarray:
    """How many voxels along (z, y, x) the probes look from a voxel."""
    return np.array([max(int(np.abs(stage.probes[..., axis]).max()) for stage in stages) for axis in range(3)])


def _working_spacing(volume: Volume, forest: Forest) -> float:
    """The voxel size in millimetres at which the forest takes an upright volume."""
    if not forest.any_scale:
        return forest.spacing_mm
    extent = (volume.size * volume.spacing)[: forest.dimension]
    wanted = min(forest.spacing_mm, extent.max() / _FEWEST_ACROSS)
    affordable = (extent.prod() / USUAL_VOXELS) ** (1 / forest.dimension)
    spacing = max(typical_spacing(volume, forest.dimension), wanted, affordable)
    return float(min(spacing, extent.min() / 2))  # Every axis keeps two voxels.


def edge_map(volume: Volume, forest: Forest, progress: Progress | None = None, *, completed: bool = False) -> Volume:
    """The probability of an edge, from 0 to 1 and NaN without content, on the grid at which the forest works.

    That grid covers the same field of view, and the order in which the voxels are stored makes no difference.
    With `completed`, an organ's outline goes on a little beyond the content: a guess, which no registration uses.
    """
    if forest.dimension == 3 and volume.size.min() == 1:
        raise InputError("This forest was trained on volumes, and the image is 2D. Choose a forest for 2D images.")
    dimension = forest.dimension
    report = portion(progress)
    volume = upright(volume, dimension)
    volume = at_spacing(volume, _working_spacing(volume, forest), dimension)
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
