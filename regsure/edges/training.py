"""Training a structured forest, stage by stage, on patches drawn from labelled images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from regsure.edges.channels import INTENSITY_CHANNELS, gather_features, image_channels, set_context
from regsure.edges.examples import EDGE_BIT, TrainingImage, boundaries
from regsure.edges.forest import IMAGE_CHANNELS, LEAF_LEVELS, Stage, channel_count
from regsure.edges.growing import FEATURE, LEFT_CHILD, START, STOP, THRESHOLD, grow_tree
from regsure.edges.prediction import predict_stage
from regsure.edges.working_grid import spanned_axes, widened
from regsure.progress import Progress, portion
from regsure.threads import Mapper, map_threads, split_rows, thread_count

_Tree = tuple[np.ndarray, np.ndarray]  # The table of nodes, and the mean patch of each leaf.

_FOLDS = 3  # Each tree of an early stage leaves one out, on which it then predicts for the next stage.
_BAGGED = 0.7  # The part of the patches that a tree of the last stage sees.
_CONTEXT_FEATURES = 0.5  # The part of a later stage's features that read the predicted maps.
_SINGLE_VALUE_FEATURES = 0.35  # The rest are differences.
_PATCHES_PER_VIEW = {2: 400, 3: 3000}  # At most, by dimension, so that a stage sees many views.
_NEAR_EDGE_VOXELS = 2
_SURE_EDGE = 0.5  # From this probability on, every predicted edge may be drawn.
_CONTEXT_LEAF_SIDE = 5  # An early stage has several maps in each leaf, so it keeps smaller patches.
_DESCRIPTOR_BITS = 128
_PAIR_BITS = 32  # Of those, without classes: whether two voxels lie in different regions.
_FEATURE_DRAWS = 1_000_003  # A prime, so that nodes get other sets of features when the list repeats.


@dataclass(frozen=True)
class ForestPlan:
    """How to train. Lengths are in voxels of the working grid."""

    dimension: int
    classes: int = 0  # Regions 1 to this mean the same thing in every image; with 0 only their boundaries matter.
    one_organ: bool = False  # Whether only the boundary of region 1 is an edge.
    any_orientation: bool = False
    stages: int = 1
    trees: int = 9
    samples: int = 200_000  # Patches for each stage.
    features: int = 1024  # Random features for each stage, of which a node tries `tries`.
    tries: int = 48
    leaf_size: int = 12
    reach: int = 8  # How far from a voxel the features look.
    overreach: int = 0  # As in Forest.
    label_side: int = 7  # Of the label patches that are clustered.
    leaf_side: int = 7  # Of the middle part of them that a leaf keeps.

    def spanning(self, length: int) -> np.ndarray:
        """The length along each axis (z, y, x) of the forest's dimension, and 0 across slices."""
        return np.where(spanned_axes(self.dimension), length, 0)


@dataclass(frozen=True)
class _Patches:
    """The samples of one stage."""

    features: np.ndarray  # uint8 (feature, sample)
    labels: np.ndarray  # (sample, z, y, x): the region, plus EDGE_BIT on edges
    folds: np.ndarray


def train_stages(
    examples: Sequence[TrainingImage],
    plan: ForestPlan,
    seed: int,
    progress: Progress | None,
    mapper: Mapper | None = None,
) -> tuple[Stage, ...]:
    """`mapper` stands in for `map` to grow the trees elsewhere than in threads, and gives the same trees."""
    rng = np.random.default_rng(seed)
    stages: list[Stage] = []
    for index in range(plan.stages):
        report = portion(progress, index / plan.stages, (index + 1) / plan.stages)
        probes = _random_probes(plan, index > 0, rng)
        patches = _draw_patches(examples, plan, stages, probes, rng, portion(report, 0, 0.5))
        grow = partial(_grow, patches, plan, index == plan.stages - 1)
        trees = []
        for tree in (mapper or _in_threads)(grow, enumerate(rng.spawn(plan.trees))):
            trees.append(tree)
            report(0.5 + 0.5 * len(trees) / plan.trees, "Growing trees")
        stages.append(_joined(trees, probes))
    return tuple(stages)


def _random_probes(plan: ForestPlan, with_context: bool, rng: np.random.Generator) -> np.ndarray:
    """Single values and differences of two, more of them near the voxel than far from it."""
    count = plan.features
    channels = rng.integers(1, IMAGE_CHANNELS, count)
    if with_context:
        context = rng.integers(IMAGE_CHANNELS, channel_count(1 + plan.classes), count)
        channels = np.where(rng.random(count) < _CONTEXT_FEATURES, context, channels)
    partners = np.where(np.isin(channels, INTENSITY_CHANNELS), rng.choice(INTENSITY_CHANNELS, count), channels)
    points_to_organ = channels >= IMAGE_CHANNELS + 2 * (1 + plan.classes)
    partners[(rng.random(count) < _SINGLE_VALUE_FEATURES) | points_to_organ] = 0  # The constant channel.
    least_spread = 1.5 if plan.classes else 0.5  # In voxels. Telling regions apart takes a wider view.
    spread = np.exp(rng.uniform(np.log(least_spread), np.log(plan.reach / 2), (count, 1, 1)))
    offsets = np.clip(np.rint(rng.normal(size=(count, 2, 3)) * spread), -plan.reach, plan.reach) * plan.spanning(1)
    return np.concatenate([offsets, np.stack([channels, partners], axis=1)[..., None]], axis=2).astype(np.int8)


def _draw_patches(
    examples: Sequence[TrainingImage],
    plan: ForestPlan,
    earlier: Sequence[Stage],
    probes: np.ndarray,
    rng: np.random.Generator,
    report: Progress,
) -> _Patches:
    """Draw a stage's samples from random views of the images, which take turns."""
    features = np.empty((len(probes), plan.samples), np.uint8)
    labels: list[np.ndarray] = []
    folds = []
    per_view = min(_PATCHES_PER_VIEW[plan.dimension], 1 + plan.samples // len(examples))
    several_subjects = len({example.subject for example in examples}) >= _FOLDS
    context_maps = 1 + plan.classes if earlier else 0
    drawn = 0
    while drawn < plan.samples:
        report(drawn / plan.samples, "Drawing patches")
        view = examples[len(labels) % len(examples)].random_view(plan.dimension, plan.any_orientation, rng)
        fold = view.subject % _FOLDS if several_subjects else int(rng.integers(_FOLDS))
        content = widened(~np.isnan(view.voxels), plan.overreach, plan.dimension)
        edges = _true_edges(view, plan)
        channels = image_channels(view.voxels, plan.dimension, plan.spanning(plan.reach), context_maps)
        predicted = None
        for stage in earlier:
            # Only the trees that never saw this subject, whose mistakes are like those on a new one.
            maps = predict_stage(stage, channels, content, slice(fold, None, _FOLDS))
            set_context(channels, maps, plan.dimension)
            predicted = maps[..., 0]
        chosen = np.sort(_draw_centres(content, edges, predicted, plan, per_view, rng)[: plan.samples - drawn])
        centres = np.column_stack(np.unravel_index(chosen, content.shape))
        flat_centres = channels.offsets(np.pad(centres + channels.margin, ((0, 0), (0, 1))))  # At channel 0.
        arguments = channels.values.reshape(-1), flat_centres, channels.offsets(probes), features, drawn
        split_rows(gather_features, len(probes), *arguments, grain=256)
        labels.append(_label_patches(view.regions, edges, centres, plan))
        folds.append(np.full(len(chosen), fold))
        drawn += len(chosen)
    return _Patches(features, np.concatenate(labels), np.concatenate(folds))


def _true_edges(view: TrainingImage, plan: ForestPlan) -> np.ndarray:
    regions = view.regions == 1 if plan.one_organ else view.regions % EDGE_BIT
    return boundaries(regions, plan.dimension) | (view.regions >= EDGE_BIT)


def _draw_centres(
    content: np.ndarray,
    edges: np.ndarray,
    predicted: np.ndarray | None,
    plan: ForestPlan,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """About `count` flat voxel indices: as many near the edges as anywhere, and more at the `predicted` edges."""
    near = ndimage.maximum_filter(edges, 2 * plan.spanning(_NEAR_EDGE_VOXELS) + 1)
    strata = [content, near & content]
    if predicted is not None:  # Twice as many where the last stage saw an edge, and most where it was surest.
        suspected = content & (predicted > rng.random(content.shape, np.float32) * _SURE_EDGE)
        strata += [suspected, suspected]
    picks = [rng.choice(np.flatnonzero(stratum), 1 + count // len(strata)) for stratum in strata if stratum.any()]
    return np.concatenate([np.empty(0, int), *picks])


def _label_patches(regions: np.ndarray, edges: np.ndarray, centres: np.ndarray, plan: ForestPlan) -> np.ndarray:
    """The patches (n, z, y, x) around `centres` (n, 3): each voxel's region, plus EDGE_BIT on edges."""
    half = plan.spanning(plan.label_side // 2)
    marked = np.pad(np.where(edges, regions | EDGE_BIT, regions), np.column_stack([half, half]), "edge")
    z, y, x = centres.T
    return sliding_window_view(marked, tuple(2 * half + 1))[z, y, x]


def _describe(labels: np.ndarray, plan: ForestPlan, rng: np.random.Generator) -> np.ndarray:
    """Bits that are alike for alike label patches: the class of some voxels, or else their edges and shared regions."""
    flat = labels.reshape(len(labels), -1)

    def random_voxels(count: int) -> np.ndarray:
        """The labels (sample, count) at the same random places of every patch, mostly near its middle."""
        steps = np.rint(rng.triangular(-0.5, 0, 0.5, (count, 3)) * plan.spanning(plan.label_side)).astype(int)
        places = np.ravel_multi_index(tuple((steps + np.array(labels.shape[1:]) // 2).T), labels.shape[1:], "clip")
        return flat.take(places, axis=1)

    if plan.classes:
        # The bits test for each class in turn, and for the one organ twice.
        cycle = np.arange(1, plan.classes + 1, dtype=np.uint8)
        if plan.one_organ:
            cycle = np.append(cycle, np.uint8(1))
        classes = np.resize(cycle, _DESCRIPTOR_BITS)
        return np.ascontiguousarray(random_voxels(_DESCRIPTOR_BITS) % EDGE_BIT == classes).view(np.uint8)
    in_different_regions = random_voxels(_PAIR_BITS) % EDGE_BIT != random_voxels(_PAIR_BITS) % EDGE_BIT
    on_edge = random_voxels(_DESCRIPTOR_BITS - _PAIR_BITS) >= EDGE_BIT
    return np.hstack([in_different_regions, on_edge]).view(np.uint8)


def _grow(patches: _Patches, plan: ForestPlan, last: bool, task: tuple[int, np.random.Generator]) -> _Tree:
    """One tree. In the `last` stage its leaves hold the edge alone; before that, the regions too."""
    tree, rng = task
    seen = rng.random(len(patches.folds)) < _BAGGED if last else patches.folds != tree % _FOLDS
    order = np.flatnonzero(seen).astype(np.int32)
    draws = rng.integers(len(patches.features), size=_FEATURE_DRAWS, dtype=np.int32)
    descriptors = _describe(patches.labels, plan, rng)
    nodes = grow_tree(patches.features, descriptors, order, draws, plan.tries, plan.leaf_size)

    leaf_side = plan.leaf_side if last else min(plan.leaf_side, _CONTEXT_LEAF_SIDE)
    trims = plan.spanning((plan.label_side - leaf_side) // 2)
    z, y, x = (slice(trim, side - trim) for trim, side in zip(trims, patches.labels.shape[1:], strict=True))
    kept = patches.labels[:, z, y, x][order]
    regions = () if last else range(1, 1 + plan.classes)
    targets = np.stack([kept >= EDGE_BIT, *(kept % EDGE_BIT == region for region in regions)], axis=-1)
    leaves = nodes[nodes[:, LEFT_CHILD] == 0]
    means = [targets[leaf[START] : leaf[STOP]].mean(axis=0) for leaf in leaves]
    return nodes, np.rint(np.array(means) * LEAF_LEVELS).astype(np.uint8)


def _in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """A few items at a time, so that the caller can report and cancel between them."""
    queue = iter(items)
    while batch := list(islice(queue, thread_count())):
        yield from map_threads(function, batch)


def _joined(trees: list[_Tree], probes: np.ndarray) -> Stage:
    sizes = [len(nodes) for nodes, _ in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    nodes = np.concatenate([nodes for nodes, _ in trees])
    is_leaf = nodes[:, LEFT_CHILD] == 0
    children = np.where(is_leaf, -np.cumsum(is_leaf), nodes[:, LEFT_CHILD] + np.repeat(roots, sizes)).astype(np.int32)
    return Stage(
        roots,
        np.where(is_leaf[:, None, None], np.int8(0), probes[nodes[:, FEATURE]]),
        nodes[:, THRESHOLD].astype(np.uint8),
        children,
        np.concatenate([means for _, means in trees]),
    )
