"""Local normalised cross-correlation: the mean correlation coefficient of patches (Cachier and Pennec, 2000)."""

import numpy as np
from numpy import uint64

from regsure.compiled import compiled, inlined
from regsure.engine.measures.images import DerivedImage, edge_strength, equalised, fine_detail, unchanged
from regsure.engine.measures.sampling import PATCH_STEP, Sampling, patch_offsets, textured_patches, variance_floor
from regsure.engine.measures.scoring import Kernel, SampledMeasure, ScoringBatch, score_groups

_PATCH_WIDTH = {2: 5, 3: 3}  # Points along an edge, which gives about 25 in either dimension.


@inlined
def _correlation(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float, squared: bool
) -> float:
    """The correlation coefficient or its square. `floor`, added to each variance, quietens flat patches."""
    count = sum_f = sum_m = sum_ff = sum_mm = sum_fm = 0.0
    for point in range(first, last):
        i = uint64(point)
        if not np.isnan(seen[0, 0, i]):
            f, m = float(fixed[i, 0]), float(seen[0, 0, i])
            count += 1
            sum_f += f
            sum_m += m
            sum_ff += f * f
            sum_mm += m * m
            sum_fm += f * m
    mean_f, mean_m = sum_f / count, sum_m / count
    # The sums of squares and of products about the means.
    ff = sum_ff + count * (floor - mean_f * mean_f)
    mm = sum_mm + count * (floor - mean_m * mean_m)
    fm = sum_fm - count * mean_f * mean_m
    norm = 1 / np.sqrt(ff * mm)
    r, slope = fm * norm, fm / mm
    scale = 2 * r * norm if squared else norm
    for point in range(first, last):
        i = uint64(point)
        derivatives[0, i] = scale * (fixed[i, 0] - mean_f - slope * (seen[0, 0, i] - mean_m))
    return r * r if squared else r


@inlined
def _signed(fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float) -> float:
    return _correlation(fixed, seen, derivatives, first, last, floor, False)


@inlined
def _squared(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float
) -> float:
    return _correlation(fixed, seen, derivatives, first, last, floor, True)


@compiled
def score_signed(start: int, stop: int, batch: ScoringBatch) -> None:
    """For images that are bright in the same places."""
    score_groups(start, stop, batch, _signed, 0.5)


@compiled
def score_squared(start: int, stop: int, batch: ScoringBatch) -> None:
    """For images whose contrast may be reversed from place to place."""
    score_groups(start, stop, batch, _squared, 0.5)


def _sample(sampling: Sampling, image: DerivedImage, kernel: Kernel) -> SampledMeasure:
    fixed, moving = image(sampling.fixed, sampling.spacing), image(sampling.moving, sampling.spacing)
    offsets = patch_offsets(fixed.dimension, PATCH_STEP * sampling.spacing, _PATCH_WIDTH[fixed.dimension])
    points, values = textured_patches(sampling, fixed, offsets)
    return SampledMeasure.of_groups(kernel, variance_floor(values), points, values, moving)


def sample_intensities(sampling: Sampling) -> SampledMeasure:
    return _sample(sampling, equalised, score_squared)


def sample_edge_strengths(sampling: Sampling) -> SampledMeasure:
    return _sample(sampling, edge_strength, score_signed)


def sample_fine_detail(sampling: Sampling) -> SampledMeasure:
    return _sample(sampling, fine_detail, score_signed)


def sample_unchanged(sampling: Sampling) -> SampledMeasure:
    """For edge maps, or any two images that are alike."""
    return _sample(sampling, unchanged, score_signed)
