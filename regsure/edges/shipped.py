"""Rebuilds the shipped forests from simulations alone: `python -m regsure.edges.shipped [MODALITY...]`."""

import sys
from collections.abc import Iterator

import numpy as np

from regsure.edges.examples import Example, labels_on
from regsure.edges.forest import SHIPPED, Forest, shipped_path
from regsure.edges.training import Plan, train_stages
from regsure.edges.working_grid import at_spacing, unit_range
from regsure.imaging.masks import blank_padding
from regsure.imaging.volume import Volume
from regsure.samples import Tissue, make_anatomy, render

_PLANS = {
    2: Plan(2, any_orientation=True, trees=8, samples=200_000, leaf_size=40, reach=12, label_side=9, leaf_side=9),
    3: Plan(3, any_orientation=True, trees=8, samples=300_000, leaf_size=50, reach=8, label_side=5, leaf_side=5),
}
_SUBJECTS = {2: 240, 3: 24}
_SPACINGS_MM = {2: (0.5, 2.5), 3: (1.0, 2.4)}
_CONTRASTS = {"US": ("US",), "CT": ("CT",), "MR": ("T1", "T2", "FLAIR")}
_FIRST_SEED = 10_000  # Far from the seeds of the tests and benchmarks.

# Ultrasound hardly tells grey from white matter, so a boundary between them would make the maps unalike.
_REGIONS = np.arange(len(Tissue), dtype=np.uint8)
_REGIONS[[Tissue.GREY_MATTER, Tissue.NUCLEUS]] = Tissue.WHITE_MATTER
_REGIONS[Tissue.VENTRICLE] = Tissue.CSF
_REGIONS[[Tissue.RIGHT_VENTRICLE, Tissue.ATRIUM]] = Tissue.LEFT_VENTRICLE


def _examples(modality: str, dimension: int) -> Iterator[Example]:
    rng = np.random.default_rng([dimension, SHIPPED.index(modality)])
    for subject in range(_SUBJECTS[dimension]):
        organ = "heart" if subject % 3 == 2 else "head"
        low, high = _SPACINGS_MM[dimension]
        spacing = low * (high / low) ** (rng.random() ** (2 if organ == "head" else 0.7))
        anatomy = make_anatomy(organ, dimension=dimension, spacing=spacing, seed=_FIRST_SEED + subject)
        for scan_index in range(2):
            # Slices may be thick, and an image may have been enlarged from a coarser one.
            acquired = np.full(dimension, spacing * rng.choice([1, 1, 1.4]))
            acquired[rng.integers(dimension)] *= 1 if modality == "US" else rng.choice([1, 1, 2, 3])
            scan = render(
                anatomy,
                rng.choice(_CONTRASTS[modality]),
                acquired,
                noise=rng.uniform(0.2, 1.2) if modality == "US" else np.exp(rng.uniform(-1.2, 1.2)),
                contrast={"US": 0.35, "CT": 0.25, "MR": 0.2}[modality],
                seed=_FIRST_SEED + 2 * subject + scan_index,
            )
            volume = at_spacing(blank_padding(Volume.from_image(scan.image), fan=modality == "US"), spacing, dimension)
            regions = _REGIONS[labels_on(Volume.from_image(anatomy.labels), volume)]
            yield Example(unit_range(volume.voxels, modality == "CT"), regions, subject)


def build(modality: str, dimension: int) -> Forest:
    stages = train_stages(list(_examples(modality, dimension)), _PLANS[dimension], seed=0, progress=None)
    return Forest(dimension, _SPACINGS_MM[dimension][0], True, modality == "CT", stages)


if __name__ == "__main__":
    for name in sys.argv[1:] or SHIPPED:
        for count in (2, 3):
            path = shipped_path(name, count)
            build(name, count).save(path)
            print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB")
