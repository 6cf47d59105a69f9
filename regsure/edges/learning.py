"""A forest from a user's images and label maps, and how well it does on images that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regsure.edges.examples import EDGE_BIT, TrainingImage, boundaries, labels_on
from regsure.edges.forest import Forest
from regsure.edges.prediction import edge_map
from regsure.edges.scoring import EdgeCounts, gradient_strength, outline
from regsure.edges.training import ForestPlan, train_stages
from regsure.edges.working_grid import (
    USUAL_VOXELS,
    at_spacing,
    holds_hounsfield_units,
    typical_spacing,
    unit_range,
    upright,
)
from regsure.errors import InputError
from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.threads import Mapper

_MOST_VOXELS = 2**30  # Of all the images at the forest's spacing.
_MOST_CLASSES = 3  # Each region that the forest recognises is one more map in every leaf.
_THICK_SLICES = 3  # Slices this many pixels thick are better taken one by one.
_GRADIENT_SIGMAS = (1.0, 2.0, 4.0)
# By dimension, in voxels: the plan's reach, label side and leaf side.
_ORGAN_SIZES = {2: (40, 15, 9), 3: (24, 7, 5)}
_EFFORTS: dict[str, dict[str, Any]] = {
    "fast": {"stages": 2, "trees": 3, "samples": 30_000, "features": 256, "tries": 24},
    "standard": {"stages": 5, "trees": 12, "samples": 150_000, "features": 768},
    "exhaustive": {"stages": 6, "trees": 12, "samples": 400_000, "features": 1024},
}


@dataclass(frozen=True)
class LabelledImage:
    """An image with its label map, which may have another grid."""

    name: str
    subject: str
    image: Volume
    labels: Volume


def train_forest(
    cases: Sequence[LabelledImage],
    *,
    organ: Sequence[int] = (),
    dimension: int | None = None,
    spacing_mm: float | None = None,
    any_orientation: bool = False,
    effort: str = "standard",
    seed: int = 0,
    progress: Progress | None = None,
    mapper: Mapper | None = None,
) -> Forest:
    """A forest for the outline of the labels in `organ` taken together, or without any for all boundaries."""
    dimension = _forest_dimension(cases, dimension)
    spacing_mm = spacing_mm or _default_spacing(cases, dimension)
    hounsfield = sum(holds_hounsfield_units(case.image) for case in cases) > len(cases) / 2
    numbers, classes = _region_numbers(cases, organ)
    subjects = {subject: index for index, subject in enumerate(dict.fromkeys(case.subject for case in cases))}
    examples = []
    voxels = 0
    for case in cases:
        portion(progress)(0.0, "Preparing the images")
        volume = at_spacing(upright(case.image, dimension), spacing_mm, dimension)
        voxels += volume.voxels.size
        if voxels > _MOST_VOXELS:
            raise InputError(
                f"At {spacing_mm:.3g} mm the images would hold more than the limit of {_MOST_VOXELS:,} voxels. "
                "Choose a coarser spacing."
            )
        regions = _renumbered(labels_on(case.labels, volume), numbers)
        examples.append(TrainingImage(unit_range(volume.voxels, hounsfield), regions, subjects[case.subject]))
    plan = _plan(dimension, classes, bool(organ), any_orientation, effort)
    if not any(_shows_boundary(example, plan) for example in examples):
        raise InputError("No labelled boundary lies inside the images. Check that each label map belongs to its image.")
    stages = train_stages(examples, plan, seed, progress, mapper)
    return Forest(
        dimension, spacing_mm, any_scale=False, hounsfield=hounsfield, stages=stages, overreach=plan.overreach
    )


def _forest_dimension(cases: Sequence[LabelledImage], wanted: int | None) -> int:
    flat = [case.name for case in cases if case.image.size.min() == 1]
    if wanted == 3 and flat:
        raise InputError(f"{flat[0]} is a single slice, so it cannot train a 3D forest. Use dimension 2.")
    thickness = np.median([case.image.spacing.max() / case.image.spacing.min() for case in cases])
    return wanted or (2 if flat or thickness > _THICK_SLICES else 3)


def _plan(dimension: int, classes: int, one_organ: bool, any_orientation: bool, effort: str) -> ForestPlan:
    reach, label_side, leaf_side = _ORGAN_SIZES[dimension]
    plan = ForestPlan(
        dimension,
        classes,
        one_organ,
        any_orientation,
        reach=reach,
        overreach=3 * reach // 5 if one_organ else 0,  # So that the outer probes still reach the content.
        label_side=label_side,
        leaf_side=leaf_side,
        **_EFFORTS[effort],
    )
    # An organ is known by its surroundings, where a boundary as such is known by what is next to it.
    return plan if classes else replace(plan, stages=2, reach=reach // 3, label_side=leaf_side)


def _shows_boundary(example: TrainingImage, plan: ForestPlan) -> bool:
    regions = example.regions == 1 if plan.one_organ else example.regions
    return bool(np.any(boundaries(regions, plan.dimension) & ~np.isnan(example.voxels)))


def _default_spacing(cases: Sequence[LabelledImage], dimension: int) -> float:
    """The images' median, or as much coarser as the largest of them needs."""
    spacings = np.array([typical_spacing(upright(case.image, dimension), dimension) for case in cases])
    sizes = np.array([case.image.voxels.size for case in cases])
    return float(max(np.median(spacings), np.max(spacings * (sizes / USUAL_VOXELS) ** (1 / dimension))))


def _region_numbers(cases: Sequence[LabelledImage], organ: Sequence[int]) -> tuple[dict[int, int], int]:
    """The region of each label, and how many regions the forest should learn to recognise. The organ is region 1."""
    sizes: Counter[int] = Counter()
    for case in cases:
        values, counts = np.unique(case.labels.voxels[case.labels.voxels != 0], return_counts=True)
        sizes.update(dict(zip(map(int, values), map(int, counts), strict=True)))
    if missing := [label for label in organ if label not in sizes]:
        found = ", ".join(map(str, sorted(sizes)[:30])) or "none"
        raise InputError(f"No training label map holds the label {missing[0]}. Their labels are: {found}.")
    others = [label for label, _ in sizes.most_common() if label not in organ]
    if organ:
        numbers = dict.fromkeys(organ, 1) | dict(zip(others, range(2, _MOST_CLASSES + 1), strict=False))
        return numbers, max(numbers.values())
    numbers = {label: 1 + index % (EDGE_BIT - 1) for index, label in enumerate(others)}
    return numbers, len(others) if len(others) <= _MOST_CLASSES else 0


def _renumbered(labels: np.ndarray, numbers: dict[int, int]) -> np.ndarray:
    values = np.unique(labels)
    return np.array([numbers.get(int(value), 0) for value in values], np.uint8)[np.searchsorted(values, labels)]


@dataclass(frozen=True)
class ForestEvaluation:
    """A forest and plain gradient magnitude on one unseen image."""

    forest: EdgeCounts
    gradients: tuple[EdgeCounts, ...]  # At several degrees of blur, so that this baseline can be shown at its best.
    image: Volume  # On the forest's grid.
    edges: Volume
    truth: np.ndarray


def try_forest(forest: Forest, case: LabelledImage, organ: Sequence[int]) -> ForestEvaluation:
    dimension = forest.dimension
    image = at_spacing(upright(case.image, dimension), forest.spacing_mm, dimension)
    edges = edge_map(case.image, forest, completed=True)
    labels = labels_on(case.labels, image)
    truth = outline(np.isin(labels, organ) if organ else labels, dimension)
    voxels = unit_range(image.voxels, forest.hounsfield)
    gradients = (
        EdgeCounts.of(gradient_strength(voxels, dimension, sigma), truth, dimension) for sigma in _GRADIENT_SIGMAS
    )
    return ForestEvaluation(EdgeCounts.of(edges.voxels, truth, dimension), tuple(gradients), image, edges, truth)
