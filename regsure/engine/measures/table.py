"""The similarity measures by name: which points each samples, and what it reads there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from regsure.engine.measures import scoring
from regsure.engine.measures.descriptors import self_similarity
from regsure.engine.measures.scoring import Measure
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import sample
from regsure.imaging.masks import sample_values
from regsure.imaging.pyramid import Pyramid, gradient_magnitude
from regsure.imaging.volume import Volume

_REGION_POINTS = 600


@dataclass(frozen=True)
class Sampling:
    """What a measure is built from."""

    fixed: Pyramid
    moving: Pyramid
    spacing: float  # The pyramid level, in millimetres.
    count: int  # About how many points to sample.
    rng: np.random.Generator
    matrix: np.ndarray | None = None  # The pose so far, for descriptors, which depend on direction.
    moving_is_echo: bool = False  # Which image LC2 explains by the other.


def _per_image(derive: Callable[[Pyramid, float], Volume]) -> Callable[[Pyramid, float], Volume]:
    return lambda pyramid, spacing: pyramid.keep((derive, spacing), lambda: derive(pyramid, spacing))


def _tone_curve(volume: Volume) -> tuple[float, float, np.ndarray]:
    """A range of values and a curve over it, from 0 to 1, that is steeper where more voxels are.

    A straight line would leave CT's soft tissues, or all of a PET but its hot spot, in one or two histogram bins.
    """
    values = sample_values(volume.voxels)
    low, high = np.percentile(values, [0.2, 99.8]) if len(values) else (0.0, 0.0)
    if high <= low:
        low, high = np.nanmin(volume.voxels, initial=low), np.nanmax(volume.voxels, initial=high)
    high = max(high, np.nextafter(np.float32(low), np.inf), low + 1e-20)
    counts = np.bincount(np.clip((values - low) * (128 / (high - low)), 0, 127).astype(np.intp), minlength=128)
    slopes = np.sqrt(np.convolve(counts, [1, 2, 3, 2, 1], "same") + 1)
    curve = np.interp(np.linspace(0, 128, 4096), np.arange(129), np.r_[0, np.cumsum(slopes)] / slopes.sum())
    return float(low), float(high), np.r_[curve, np.nan].astype(np.float32)


@_per_image
def toned(pyramid: Pyramid, spacing: float) -> Volume:
    """A pyramid level with its values spread from 0 to 1."""
    level = pyramid.level(spacing)
    low, high, curve = _tone_curve(level)
    places = np.clip((level.voxels - low) * np.float32(4095 / (high - low)), 0, 4095)
    return level.with_voxels(curve.take(np.fmin(places, 4096, out=places).astype(np.int16)))


@_per_image
def _edge_strength(pyramid: Pyramid, spacing: float) -> Volume:
    strength = gradient_magnitude(toned(pyramid, spacing))
    return strength.with_voxels(strength.voxels * np.float32(spacing))


def _patch_offsets(dimension: int, step: float, width: int) -> np.ndarray:
    line = (np.arange(width) - (width - 1) / 2) * step
    return np.array(list(product(line if dimension == 3 else [0.0], line, line)), np.float32)[:, ::-1]


def _patches(sampling: Sampling, volume: Volume, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points (groups, size, 3) and values of patches that lie in the content and are not flat."""
    wanted = max(8, sampling.count // len(offsets))
    # In a thin slab the patches are flattened to fit.
    fit = np.minimum(1, 0.7 * (volume.size - 1) * volume.spacing / (np.ptp(offsets, axis=0) + 1e-30))
    axes = (volume.to_world[:3, :3] / volume.spacing * fit).astype(np.float32)
    points = volume.random_points(2 * wanted, sampling.rng)[:, None] + offsets @ axes.T
    values = volume.at(points)
    spread = values.std(axis=1)
    usable = np.flatnonzero(spread > 0.2 * np.nansum(spread) / max(1, np.count_nonzero(spread == spread)))
    chosen = usable[np.linspace(0, len(usable) - 1, min(wanted, len(usable))).astype(np.intp)]
    return points[chosen], values[chosen]


def _measure(kind: int, setting: float, points: np.ndarray, values: np.ndarray, *moving: Volume) -> Measure:
    """A measure over groups of points (groups, size, 3), weighted alike."""
    weights = np.ones(len(points))
    if points.size == 0:  # Nothing to compare: one point that does not count.
        points, values, weights = np.zeros((1, 1, 3)), np.zeros((1, 1, *values.shape[2:])), np.zeros(1)
    voxels = moving[0].voxels[None] if len(moving) == 1 else np.stack([channel.voxels for channel in moving])
    flat = np.ascontiguousarray(points.reshape(-1, 3), np.float32)
    fixed = np.ascontiguousarray(values.reshape(len(flat), -1), np.float32)
    return Measure(kind, float(setting), flat, fixed, weights, voxels, moving[0].to_index)


def _scattered(sampling: Sampling, volume: Volume) -> tuple[np.ndarray, np.ndarray]:
    points = volume.random_points(sampling.count, sampling.rng)
    values = volume.at(points)
    return points[values == values], values[values == values]


def _nmi(sampling: Sampling) -> Measure:
    points, values = _scattered(sampling, toned(sampling.fixed, sampling.spacing))
    bins = int(np.clip(np.sqrt(len(points) / 6), 12, 48))
    moving = toned(sampling.moving, sampling.spacing)
    return _measure(scoring.INFORMATION, bins, points[None], np.clip(values, 0, 1)[None], moving)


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


def _local_nmi(sampling: Sampling) -> Measure:
    """The mean over compact regions, each with a histogram of its own."""
    points, values = _scattered(sampling, toned(sampling.fixed, sampling.spacing))
    count = len(points) // _REGION_POINTS
    regions = compact_regions(points, max(count, min(4, len(points) // 100), 1))
    moving = toned(sampling.moving, sampling.spacing)
    return _measure(scoring.INFORMATION, 16, points[regions], np.clip(values, 0, 1)[regions], moving)


def _by_chance(fixed: np.ndarray, moving: np.ndarray) -> float:
    """The mean squared distance between unrelated rows of the two."""
    if not len(fixed) or not len(moving):
        return 1.0
    squares = fixed.var(axis=0) + moving.var(axis=0) + (fixed.mean(axis=0) - moving.mean(axis=0)) ** 2
    return float(np.sum(squares)) or 1.0


def _mse(sampling: Sampling) -> Measure:
    points, values = _scattered(sampling, sampling.fixed.level(sampling.spacing))
    moving = sampling.moving.level(sampling.spacing)
    groups = max(1, len(points) // 256)
    kept = np.linspace(0, len(points) - 1, len(points) // groups * groups).astype(np.intp).reshape(groups, -1)
    chance = _by_chance(values, sample_values(moving.voxels, 2000))
    return _measure(scoring.SQUARES, chance, points[kept], values[kept], moving)


def _floor(values: np.ndarray) -> float:
    """A variance that a patch must exceed to count as structure."""
    return 0.02 * float(np.mean(values.var(axis=1))) + 1e-12 if len(values) else 1.0


# The images that each measure correlates. "edges" takes pyramids of edge maps, or of any two images that are alike.
CORRELATED_IMAGES = {"lncc": toned, "gradient": _edge_strength, "edges": Pyramid.level}


def _local_correlation(sampling: Sampling, name: str, kind: int) -> Measure:
    image = CORRELATED_IMAGES[name]
    fixed = image(sampling.fixed, sampling.spacing)
    offsets = _patch_offsets(fixed.dimension, 1.5 * sampling.spacing, 3 if fixed.dimension == 3 else 5)
    points, values = _patches(sampling, fixed, offsets)
    return _measure(kind, _floor(values), points, values, image(sampling.moving, sampling.spacing))


def _ngf(sampling: Sampling) -> Measure:
    fixed = toned(sampling.fixed, sampling.spacing)
    offsets = np.kron(np.diag([1, 1, fixed.dimension - 2]), [[-0.75], [0.75]]) * sampling.spacing
    points, values = _patches(sampling, fixed, offsets.astype(np.float32))
    floor = 20 * _floor(values)
    return _measure(scoring.GRADIENTS, floor, points, values, toned(sampling.moving, sampling.spacing))


def _lc2(sampling: Sampling) -> Measure:
    fixed, moving = toned(sampling.fixed, sampling.spacing), toned(sampling.moving, sampling.spacing)
    offsets = _patch_offsets(fixed.dimension, 1.5 * sampling.spacing, 4 if fixed.dimension == 3 else 7)
    if sampling.moving_is_echo:
        points, edges = _patches(sampling, _edge_strength(sampling.fixed, sampling.spacing), offsets)
        values = np.nan_to_num(fixed.at(points))
        return _measure(scoring.COMBINATION, _floor(values), points, np.stack([values, edges], axis=2), moving)
    points, values = _patches(sampling, fixed, offsets)
    strength = _edge_strength(sampling.moving, sampling.spacing)
    # Both channels must lack content in the same places.
    gaps = 0 * (moving.voxels + strength.voxels)
    channels = (channel.with_voxels(channel.voxels + gaps) for channel in (moving, strength))
    return _measure(scoring.COMBINATION, _floor(values), points, values, *channels)


def _ssc(sampling: Sampling) -> Measure:
    moving = toned(sampling.moving, sampling.spacing)
    descriptors = sampling.moving.keep(("ssc", sampling.spacing), lambda: self_similarity(moving))
    # The fixed image is described along the moving image's axes, as the pose so far turns them.
    fixed = toned(sampling.fixed, sampling.spacing)
    to_world = moving.to_world if sampling.matrix is None else np.linalg.solve(sampling.matrix, moving.to_world)
    corners = apply_matrix(np.linalg.inv(to_world), fixed.corners)
    size, most = np.ptp(corners, axis=0), max(8 * fixed.voxels.size, 2 * moving.voxels.size)
    to_grid = np.diag([*[max(1, (np.prod(size + 1) / most) ** (1 / fixed.dimension))] * 3, 1.0])  # Bounds the memory.
    to_grid[:3, 3] = corners.min(axis=0)
    turned = fixed.resampled(tuple(np.round(size[::-1] / to_grid[0, 0]).astype(int) + 1), to_world @ to_grid)
    points = fixed.random_points(sampling.count // 2, sampling.rng)  # A descriptor says more than a value.
    values = sample(self_similarity(turned), turned.to_index, points)
    points, values = points[~np.isnan(values[:, 0])], values[~np.isnan(values[:, 0])]
    others = descriptors.reshape(-1, values.shape[1])[:: max(1, moving.voxels.size // 2000) | 1]
    chance = _by_chance(values[::8], others[~np.isnan(others[:, 0])])
    return replace(_measure(scoring.DESCRIPTORS, chance, points[:, None], values[:, None], moving), moving=descriptors)


MEASURES: dict[str, Callable[[Sampling], Measure]] = {
    "nmi": _nmi,
    "lncc": lambda sampling: _local_correlation(sampling, "lncc", scoring.SQUARED_CORRELATION),
    "ssc": _ssc,
    "ngf": _ngf,
    "mse": _mse,
    "lc2": _lc2,
    "local_nmi": _local_nmi,
    "gradient": lambda sampling: _local_correlation(sampling, "gradient", scoring.CORRELATION),
    "edges": lambda sampling: _local_correlation(sampling, "edges", scoring.CORRELATION),
}
