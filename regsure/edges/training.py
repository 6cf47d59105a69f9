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
from regsure.edges.growing import grow_tree
from regsure.edges.prediction import predict_stage
from regsure.edges.working_grid import widened
from regsure.progress import Progress, portion
from regsure.threads import Mapper, map_threads, split_rows, thread_count

_Tree = tuple[np.ndarray, np.ndarray]
_FOLDS = 3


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
        return length * (np.arange(3) >= 3 - self.dimension)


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
        grow, trees = partial(_grow, patches, plan, index == plan.stages - 1), []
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
        channels = np.where(rng.random(count) < 0.5, context, channels)
    partners = np.where(np.isin(channels, INTENSITY_CHANNELS), rng.choice(INTENSITY_CHANNELS, count), channels)
    partners[(rng.random(count) < 0.35) | (channels >= IMAGE_CHANNELS + 2 * (1 + plan.classes))] = 0
    spread = np.exp(rng.uniform(np.log(1.5 if plan.classes else 0.5), np.log(plan.reach / 2), (count, 1, 1)))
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
    features, labels, folds = np.empty((len(probes), plan.samples), np.uint8), list[np.ndarray](), []
    half, drawn = plan.spanning(plan.label_side // 2), 0
    each = min(400 if plan.dimension == 2 else 3000, 1 + plan.samples // len(examples))
    several_subjects = len({example.subject for example in examples}) >= _FOLDS
    while drawn < plan.samples:
        report(drawn / plan.samples, "Drawing patches")
        view = examples[len(labels) % len(examples)].random_view(plan.dimension, plan.any_orientation, rng)
        fold = view.subject % _FOLDS if several_subjects else int(rng.integers(_FOLDS))
        content = widened(~np.isnan(view.voxels), plan.overreach, plan.dimension)
        edges = boundaries(view.regions == 1 if plan.one_organ else view.regions % EDGE_BIT, plan.dimension)
        edges |= view.regions >= EDGE_BIT
        channels = image_channels(
            view.voxels, plan.dimension, plan.spanning(plan.reach), bool(earlier) * (1 + plan.classes)
        )
        near = ndimage.maximum_filter(edges, 2 * plan.spanning(2) + 1)
        wanted = [content, near & content]
        for stage in earlier:
            # Only the trees that never saw this subject, whose mistakes are like those on a new one.
            maps = predict_stage(stage, channels, content, slice(fold, None, _FOLDS))
            set_context(channels, maps, plan.dimension)
        if earlier:  # Twice as many where the last stage saw an edge, and most where it was surest.
            wanted += [content & (maps[..., 0] > rng.random(content.shape, np.float32) * 0.5)] * 2
        places = [np.flatnonzero(where) for where in wanted]
        picks = [rng.choice(place, 1 + each // len(places)) for place in places if len(place)]
        chosen = np.sort(np.concatenate([np.empty(0, int), *picks])[: plan.samples - drawn])
        z, y, x = np.unravel_index(chosen, content.shape)
        centres = channels.offsets(np.column_stack([np.column_stack([z, y, x]) + channels.margin, 0 * z]))
        arguments = channels.values.reshape(-1), centres, channels.offsets(probes), features, drawn
        split_rows(gather_features, len(probes), *arguments, grain=256)
        marked = np.pad(view.regions | edges * np.uint8(EDGE_BIT), np.column_stack([half, half]), "edge")
        labels.append(sliding_window_view(marked, tuple(2 * half + 1))[z, y, x])
        folds.append(np.full(len(chosen), fold))
        drawn += len(chosen)
    return _Patches(features, np.concatenate(labels), np.concatenate(folds))


def _describe(labels: np.ndarray, plan: ForestPlan, rng: np.random.Generator) -> np.ndarray:
    """Bits that are alike for alike label patches: the class of some voxels, or else their edges and shared regions."""
    flat = labels.reshape(len(labels), -1)

    def spots(count: int) -> np.ndarray:
        steps = np.rint(rng.triangular(-0.5, 0, 0.5, (count, 3)) * plan.spanning(plan.label_side)).astype(int)
        places = np.ravel_multi_index(tuple((steps + np.array(labels.shape[1:]) // 2).T), labels.shape[1:], "clip")
        return flat.take(places, axis=1)

    if plan.classes:
        classes = np.arange(128, dtype=np.uint8) % (plan.classes + plan.one_organ) % plan.classes + 1
        return np.ascontiguousarray(spots(128) % EDGE_BIT == classes).view(np.uint8)
    return np.hstack([(spots(32) ^ spots(32)) % EDGE_BIT > 0, spots(96) >= EDGE_BIT]).view(np.uint8)


def _grow(patches: _Patches, plan: ForestPlan, last: bool, task: tuple[int, np.random.Generator]) -> _Tree:
    """One tree's nodes, and the mean patch of each leaf."""
    (tree, rng), labels, folds = task, patches.labels, patches.folds
    order = np.flatnonzero(rng.random(len(folds)) < 0.7 if last else folds != tree % _FOLDS).astype(np.int32)
    draws = rng.integers(len(patches.features), size=1_000_003, dtype=np.int32)
    nodes = grow_tree(patches.features, _describe(labels, plan, rng), order, draws, plan.tries, plan.leaf_size)

    trim = plan.spanning((plan.label_side - (plan.leaf_side if last else min(plan.leaf_side, 5))) // 2)
    kept = labels[(slice(None), *(slice(t, n - t) for t, n in zip(trim, labels.shape[1:], strict=True)))][order]
    regions = range(1, 1 if last else 1 + plan.classes)
    targets = np.stack([kept >= EDGE_BIT, *(kept % EDGE_BIT == region for region in regions)], axis=-1)
    means = [targets[start:stop].mean(axis=0) for start, stop in nodes[nodes[:, 2] == 0, 4:]]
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
    is_leaf = nodes[:, 2] == 0
    children = np.where(is_leaf, -np.cumsum(is_leaf), nodes[:, 2] + np.repeat(roots, sizes)).astype(np.int32)
    return Stage(
        roots,
        probes[nodes[:, 0]] * ~is_leaf[:, None, None],
        nodes[:, 1].astype(np.uint8),
        children,
        np.concatenate([means for _, means in trees]),
    )
