"""The mean squared difference, for images in which one tissue has one value."""

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.engine.measures.sampling import Sampling, chance_distance, scattered_points
from regsure.engine.measures.scoring import SampledMeasure, ScoringBatch, score_groups
from regsure.imaging import masks

_GROUP_POINTS = 256  # Any grouping gives the same mean. Groups only let the threads share the points.
_CHANCE_POINTS = 2000


@inlined
def _compare(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, chance: float
) -> float:
    """1 - the mean squared difference, over what unrelated points would give."""
    total, count = 0.0, 0
    for point in range(first, last):
        i = uint64(point)
        difference = derivatives[0, i] = seen[0, 0, i] - fixed[i, 0]
        if not np.isnan(difference):
            total += difference * difference
            count += 1
    scale = 1 / (max(count, 1) * chance)
    for point in range(first, last):
        derivatives[0, uint64(point)] *= float32(-2 * scale)
    return 1 - total * scale


@compiled
def _score(start: int, stop: int, batch: ScoringBatch) -> None:
    score_groups(start, stop, batch, _compare, 0.0)


def sample_values(sampling: Sampling) -> SampledMeasure:
    points, values = scattered_points(sampling, sampling.fixed.level(sampling.spacing))
    moving = sampling.moving.level(sampling.spacing)
    groups = max(1, len(points) // _GROUP_POINTS)
    kept = np.linspace(0, len(points) - 1, len(points) // groups * groups).astype(np.intp).reshape(groups, -1)
    chance = chance_distance(values, masks.sample_values(moving.voxels, _CHANCE_POINTS))
    return SampledMeasure.of_groups(_score, chance, points[kept], values[kept], moving)
