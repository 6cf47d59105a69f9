"""Normalised mutual information (Studholme and others, 1999), with Parzen windows (Thévenaz and Unser, 2000)."""

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import Sampling, compact_regions, scattered_points
from regsure.engine.measures.scoring import SampledMeasure, ScoringBatch, score_groups

_POINTS_PER_CELL = 6  # Of the joint histogram. With fewer, its entropy is mostly noise.
_FEWEST_BINS, _MOST_BINS = 12, 48
_REGION_POINTS, _REGION_BINS = 600, 16
_FEWEST_REGIONS, _FEWEST_REGION_POINTS = 4, 100  # For a small sample, regions shrink rather than merge.
_ZERO, _HALF, _ONE, _SIXTH = float32(0), float32(0.5), float32(1), float32(1 / 6)


@inlined
def _parzen_place(value: float32, bins: int) -> tuple[uint64, float32]:
    """The first of the four bins that a value from 0 to 1 falls in, and how far along the second it lies."""
    position = min(max(value, _ZERO), _ONE) * float32(bins - 3)
    first = min(int(position), bins - 4)
    return uint64(first), position - float32(first)


@inlined
def _row_start(value: float32, bins: int) -> uint64:
    """Where the joint histogram's row for a fixed value from 0 to 1 starts."""
    return uint64(min(int(value * float32(bins)), bins - 1) * bins)


@inlined
def _entropy_leaving_logs(counts: np.ndarray, total: float) -> float:
    """The entropy of the counts, in nats. Each count is replaced by the logarithm of its probability."""
    entropy, scale = _ZERO, float32(1 / total)
    for i in range(len(counts)):
        if counts[i] > 0:
            probability = counts[i] * scale
            counts[i] = np.log(probability)
            entropy -= probability * counts[i]
    return float(entropy)


@compiled
def _information(fixed: np.ndarray, moving: np.ndarray, derivatives: np.ndarray, bins: int) -> float:
    """(H(F) + H(M)) / H(F, M) - 1, with plain bins for the fixed values and cubic B-spline bins for the moving ones."""
    table = np.zeros((bins + 2) * bins, float32)
    joint, rows, columns = table[: bins * bins], table[bins * bins : -bins], table[-bins:]
    one, two, three = uint64(1), uint64(2), uint64(3)  # Unsigned indices spare the test for a negative one.
    count = 0
    for i in range(len(fixed)):
        if not np.isnan(moving[i]):
            first, t = _parzen_place(moving[i], bins)
            cell, s = _row_start(fixed[i, 0], bins) + first, _ONE - t
            joint[cell] += _SIXTH * s * s * s
            joint[cell + one] += float32(2 / 3) - t * t * (_ONE - _HALF * t)
            joint[cell + two] += float32(2 / 3) - s * s * (_ONE - _HALF * s)
            joint[cell + three] += _SIXTH * t * t * t
            count += 1
    for row in range(bins):
        for column in range(bins):
            rows[row] += joint[uint64(row * bins + column)]
            columns[column] += joint[uint64(row * bins + column)]
    joint_entropy = _entropy_leaving_logs(joint, count)
    ratio = (_entropy_leaving_logs(rows, count) + _entropy_leaving_logs(columns, count)) / joint_entropy

    # Each cell now gets the ratio's derivative by its count, which the windows' slopes carry to the points.
    scale = float32((bins - 3) / (count * joint_entropy))
    for row in range(bins):
        for column in range(bins):
            cell = uint64(row * bins + column)
            joint[cell] = scale * (float32(ratio) * joint[cell] - columns[column])
    for i in range(len(fixed)):
        derivatives[i] = 0
        if _ZERO < moving[i] < _ONE:
            first, t = _parzen_place(moving[i], bins)
            cell, s = _row_start(fixed[i, 0], bins) + first, _ONE - t
            derivatives[i] = (
                _HALF * (t * t * joint[cell + three] - s * s * joint[cell])
                + t * (float32(1.5) * t - float32(2)) * joint[cell + one]
                - s * (float32(1.5) * s - float32(2)) * joint[cell + two]
            )
    return ratio - 1


@inlined
def _compare(fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, bins: float) -> float:
    return _information(fixed[first:last], seen[0, 0, first:last], derivatives[0, first:last], int(bins))


@compiled
def _score(start: int, stop: int, batch: ScoringBatch) -> None:
    score_groups(start, stop, batch, _compare, 0.0)


def sample_whole(sampling: Sampling) -> SampledMeasure:
    """One histogram for the whole image."""
    points, values = scattered_points(sampling, equalised(sampling.fixed, sampling.spacing))
    bins = int(np.clip(np.sqrt(len(points) / _POINTS_PER_CELL), _FEWEST_BINS, _MOST_BINS))
    moving = equalised(sampling.moving, sampling.spacing)
    return SampledMeasure.of_groups(_score, bins, points[None], np.clip(values, 0, 1)[None], moving)


def sample_regions(sampling: Sampling) -> SampledMeasure:
    """The mean over compact regions, each with a histogram of its own."""
    points, values = scattered_points(sampling, equalised(sampling.fixed, sampling.spacing))
    fewest = min(_FEWEST_REGIONS, len(points) // _FEWEST_REGION_POINTS)
    regions = compact_regions(points, max(len(points) // _REGION_POINTS, fewest, 1))
    moving = equalised(sampling.moving, sampling.spacing)
    return SampledMeasure.of_groups(_score, _REGION_BINS, points[regions], np.clip(values, 0, 1)[regions], moving)
