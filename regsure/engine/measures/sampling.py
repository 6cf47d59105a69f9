"""Where measures look: at scattered points, in patches or in compact regions of the fixed image."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume

PATCH_STEP = 1.5  # Between the points of a patch, in voxels of the level. Nearer ones would repeat each other.
_FEWEST_PATCHES = 8
_SLAB_FILL = 0.7  # In a thin slab, patches are flattened to this part of its thickness.
_FLAT_PATCH = 0.2  # A patch whose standard deviation is below this part of the mean one shows only noise.
_STRUCTURE_FLOOR = 0.02  # The part of the patches' mean variance that counts as noise.


@dataclass(frozen=True)
class Sampling:
    """What a measure is sampled from."""

    fixed: Pyramid
    moving: Pyramid
    spacing: float  # The pyramid level, in millimetres.
    count: int  # About how many points to sample.
    rng: np.random.Generator
    matrix: np.ndarray | None = None  # The pose so far, for descriptors, which depend on direction.
    moving_is_ultrasound: bool = False  # Which image LC2 explains by the other.


def scattered_points(sampling: Sampling, volume: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 3) spread over the content, and the values there."""
    points = volume.random_points(sampling.count, sampling.rng)
    values = volume.at(points)
    has_content = ~np.isnan(values)
    return points[has_content], values[has_content]


def patch_offsets(dimension: int, step: float, width: int) -> np.ndarray:
    """The (x, y, z) offsets in mm of a square or cubic patch's points from its centre."""
    line = (np.arange(width) - (width - 1) / 2) * step
    return np.array(list(product(line if dimension == 3 else [0.0], line, line)), np.float32)[:, ::-1]


def textured_patches(sampling: Sampling, volume: Volume, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points (patches, size, 3) and values of patches that lie in the content and are not flat."""
    wanted = max(_FEWEST_PATCHES, sampling.count // len(offsets))
    flattening = np.minimum(1, _SLAB_FILL * (volume.size - 1) * volume.spacing / (np.ptp(offsets, axis=0) + 1e-30))
    axes = (volume.to_world[:3, :3] / volume.spacing * flattening).astype(np.float32)
    points = volume.random_points(2 * wanted, sampling.rng)[:, None] + offsets @ axes.T
    values = volume.at(points)
    spread = values.std(axis=1)  # NaN for a patch that leaves the content.
    usable = np.flatnonzero(spread > _FLAT_PATCH * np.nansum(spread) / max(1, np.count_nonzero(~np.isnan(spread))))
    chosen = usable[np.linspace(0, len(usable) - 1, min(wanted, len(usable))).astype(np.intp)]
    return points[chosen], values[chosen]


def compact_regions(points: np.ndarray, most: int) -> np.ndarray:
    """Rows of indices into the points: equal regions, halved across their widest axis while `most` allows."""
    regions = np.arange(len(points))[None]
    while 2 * len(regions) <= most:
        regions = regions[:, : regions.shape[1] // 2 * 2]
        places = points[regions]
        axes = places[:, :: 1 + regions.shape[1] // 64].std(axis=1).argmax(axis=1)
        halves = places[np.arange(len(regions)), :, axes].argpartition(regions.shape[1] // 2, axis=1)
        regions = np.take_along_axis(regions, halves, axis=1).reshape(2 * len(regions), -1)
    return np.sort(regions, axis=1)


def variance_floor(patches: np.ndarray) -> float:
    """The variance that a patch must exceed to count as structure, from the values (patches, size) of many."""
    return _STRUCTURE_FLOOR * float(np.mean(patches.var(axis=1))) + 1e-12 if len(patches) else 1.0


def chance_distance(fixed: np.ndarray, moving: np.ndarray) -> float:
    """The mean squared distance between unrelated rows of the two."""
    if not len(fixed) or not len(moving):
        return 1.0
    squares = fixed.var(axis=0) + moving.var(axis=0) + (fixed.mean(axis=0) - moving.mean(axis=0)) ** 2
    return float(np.sum(squares)) or 1.0
