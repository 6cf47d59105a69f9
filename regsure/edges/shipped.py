"""Rebuilds the shipped forests from simulations alone: `python -m regsure.edges.shipped [MODALITY...]`."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regsure.edges.examples import EDGE_BIT, TrainingImage, labels_on
from regsure.edges.forest import SHIPPED, Forest, shipped_path
from regsure.edges.training import ForestPlan, train_stages
from regsure.edges.working_grid import at_spacing, unit_range
from regsure.imaging.masks import blank_padding
from regsure.imaging.volume import Volume
from regsure.samples import Anatomy, Tissue, make_anatomy, render
from regsure.samples.anatomy import smooth_noise
from regsure.samples.cortex import paint_cortex

_PLANS = {
    2: ForestPlan(2, any_orientation=True, trees=8, samples=160_000, features=512, leaf_size=30, reach=12),
    3: ForestPlan(
        3, any_orientation=True, trees=8, samples=280_000, features=512, leaf_size=35, label_side=5, leaf_side=5
    ),
}
_BRAIN_AND_HEART = ("cortex", "heart", "cortex", "head", "cortex")
_ORGANS = {"US": _BRAIN_AND_HEART, "CT": ("heart", "head"), "MR": _BRAIN_AND_HEART}
# One slice has too few voxels to average speckle away, so that forest gets a second stage and a wider view.
_ECHO_PLAN = replace(_PLANS[2], stages=2, trees=9, reach=24, label_side=11, leaf_size=40)
_ECHO_ORGANS = ("heart", "cortex", "heart", "head", "heart")
_ROUNDS = {2: 40, 3: 8}  # Through the list of organs, by dimension.
_COARSENESS = {"cortex": (0, 0.4), "head": (0.5, 1), "heart": (0.3, 1)}  # Within the range of spacings.
_SPACINGS_MM = {2: (0.5, 2.5), 3: (1.0, 2.4)}
_CONTRASTS = {"US": ("US",), "CT": ("CT",), "MR": ("T1", "T2", "FLAIR")}
_FIRST_SEED = 10_000  # Far from the seeds of the tests and benchmarks.

# Ultrasound hardly tells grey from white matter, so a boundary between them would make the maps unalike.
_REGIONS = np.arange(len(Tissue), dtype=np.uint8)
_REGIONS[[Tissue.GREY_MATTER, Tissue.NUCLEUS]] = Tissue.WHITE_MATTER
_REGIONS[[Tissue.RIGHT_VENTRICLE, Tissue.ATRIUM]] = Tissue.LEFT_VENTRICLE


def _subject(organ: str, dimension: int, spacing: float, seed: int) -> tuple[Anatomy, Volume]:
    """An anatomy, and the regions and sulci that the forests learn to outline."""
    regions = _REGIONS.copy()
    sulci = np.zeros(1, bool)
    if organ == "cortex":
        anatomy, sulci = paint_cortex(spacing / 1.6, dimension, np.random.default_rng(seed))
        regions[[Tissue.CSF, Tissue.FAT]] = Tissue.WHITE_MATTER
    else:
        anatomy = make_anatomy(organ, dimension=dimension, spacing=spacing, seed=seed)
    labels = Volume.from_image(anatomy.labels)
    return anatomy, labels.with_voxels(regions[labels.voxels.astype(np.uint8)] + np.where(sulci, EDGE_BIT, 0))


def _as_another_machine_shows(volume: Volume, rng: np.random.Generator) -> Volume:
    """Ultrasound with another grey curve, and a gain that varies from place to place."""
    axes = [np.arange(count) * step for count, step in zip(volume.voxels.shape, volume.spacing[::-1], strict=True)]
    gain = sum(rng.uniform(0, spread) * smooth_noise(axes, scale, rng) for scale, spread in ((25, 0.15), (6, 0.06)))
    return volume.with_voxels((volume.voxels * np.exp(gain)) ** rng.uniform(0.9, 2.6))


def _random_scan(
    anatomy: Anatomy, organ: str, modality: str, spacing: float, seed: int, rng: np.random.Generator
) -> Volume:
    """A scan with its own resolution, noise and contrast."""
    dimension = anatomy.labels.GetDimension()
    # Slices may be thick, and an image may have been enlarged from a coarser one.
    acquired = np.full(dimension, spacing * rng.choice([1, 1, 1.3]))
    acquired[rng.integers(dimension)] *= 1 if modality == "US" else rng.choice([1, 1, 1, 2, 3])
    weighting = rng.choice(_CONTRASTS[modality])
    noise = rng.uniform(0.1, 1.1) if modality == "US" else np.exp(rng.uniform(-1.6, 1.0))
    contrast = {"US": 0.3, "CT": 0.25, "MR": 0.12 if organ == "cortex" else 0.25}[modality]
    return Volume.from_image(render(anatomy, weighting, acquired, noise=noise, contrast=contrast, seed=seed).image)


def _examples(modality: str, dimension: int) -> Iterator[TrainingImage]:
    rng = np.random.default_rng([dimension, SHIPPED.index(modality)])
    organs = _ECHO_ORGANS if (modality, dimension) == ("US", 2) else _ORGANS[modality]
    for subject, organ in enumerate(organs * _ROUNDS[dimension]):
        low, high = _SPACINGS_MM[dimension]
        spacing = low * (high / low) ** rng.uniform(*_COARSENESS[organ])
        anatomy, regions = _subject(organ, dimension, spacing, _FIRST_SEED + subject)
        for scan_index in range(2):
            scan = _random_scan(anatomy, organ, modality, spacing, _FIRST_SEED + 2 * subject + scan_index, rng)
            volume = at_spacing(blank_padding(scan, fan=modality == "US"), spacing, dimension)
            if modality == "US":
                volume = _as_another_machine_shows(volume, rng)
            voxels = unit_range(volume.voxels, modality == "CT")
            if organ == "cortex":  # In a whole head, the brain takes only part of the range.
                voxels *= np.float32(rng.uniform(0.5, 1))
                voxels[np.isnan(regions.resampled(voxels.shape, volume.to_world).voxels)] = np.nan
            yield TrainingImage(voxels, labels_on(regions, volume).astype(np.uint8), subject)


def build(modality: str, dimension: int) -> Forest:
    plan = _ECHO_PLAN if (modality, dimension) == ("US", 2) else _PLANS[dimension]
    stages = train_stages(list(_examples(modality, dimension)), plan, seed=0, progress=None)
    spacing_mm = 1.0 if modality == "US" else _SPACINGS_MM[dimension][0]
    return Forest(dimension, spacing_mm, any_scale=True, hounsfield=modality == "CT", stages=stages)


if __name__ == "__main__":
    for name in sys.argv[1:] or SHIPPED:
        for count in (2, 3):
            path = shipped_path(name, count)
            build(name, count).save(path)
            print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB")
