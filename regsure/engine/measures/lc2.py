"""LC2 (Wein and others, 2008; Fuerst and others, 2014): how well another image explains an ultrasound image.

In each patch the echo is regressed on the other image's intensity and gradient magnitude. The similarity is the share
of the echo's variance that they explain.
"""

import numpy as np
from numpy import uint64

from regsure.compiled import compiled, inlined
from regsure.engine.measures.images import edge_strength, equalised
from regsure.engine.measures.sampling import PATCH_STEP, Sampling, patch_offsets, textured_patches, variance_floor
from regsure.engine.measures.scoring import SampledMeasure, ScoringBatch, score_groups

_PATCH_WIDTH = {2: 7, 3: 4}  # Points along an edge. Two regressors would fit a smaller patch by chance.


@inlined
def _signals(fixed: np.ndarray, seen: np.ndarray, i: uint64, echo_moves: bool) -> tuple[float, float, float]:
    """The echo, and the other image's intensity and gradient magnitude, at one point."""
    if echo_moves:
        return float(seen[0, 0, i]), float(fixed[i, 0]), float(fixed[i, 1])
    return float(fixed[i, 0]), float(seen[0, 0, i]), float(seen[1, 0, i])


@inlined
def _explained(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float, echo_moves: bool
) -> float:
    """e is the echo, p the intensity and g the gradient magnitude; two letters are a sum of their products."""
    count = mean_e = mean_p = mean_g = ee = pp = gg = pg = ep = eg = 0.0
    for point in range(first, last):
        e, p, g = _signals(fixed, seen, uint64(point), echo_moves)
        inside = not np.isnan(e + p)
        e, p, g = e if inside else 0.0, p if inside else 0.0, g if inside else 0.0
        count += 1.0 if inside else 0.0
        mean_e, mean_p, mean_g = mean_e + e, mean_p + p, mean_g + g
        ee, pp, gg = ee + e * e, pp + p * p, gg + g * g
        pg, ep, eg = pg + p * g, ep + e * p, eg + e * g
    mean_e, mean_p, mean_g = mean_e / count, mean_p / count, mean_g / count
    ee += count * (floor - mean_e * mean_e)
    pp += count * (floor - mean_p * mean_p)
    gg += count * (floor - mean_g * mean_g)
    pg -= count * mean_p * mean_g
    ep -= count * mean_e * mean_p
    eg -= count * mean_e * mean_g

    determinant = pp * gg - pg * pg
    by_p, by_g = (ep * gg - eg * pg) / determinant, (eg * pp - ep * pg) / determinant
    explained, scale = (by_p * ep + by_g * eg) / ee, 2 / ee
    for point in range(first, last):
        i = uint64(point)
        e, p, g = _signals(fixed, seen, i, echo_moves)
        echo, fitted = e - mean_e, by_p * (p - mean_p) + by_g * (g - mean_g)
        if echo_moves:
            derivatives[0, i] = scale * (fitted - explained * echo)
        else:
            derivatives[0, i] = scale * by_p * (echo - fitted)
            derivatives[1, i] = scale * by_g * (echo - fitted)
    return explained


@inlined
def _compare(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float
) -> float:
    if len(seen) == 1:
        return _explained(fixed, seen, derivatives, first, last, floor, True)
    return _explained(fixed, seen, derivatives, first, last, floor, False)


@compiled
def _score(start: int, stop: int, batch: ScoringBatch) -> None:
    score_groups(start, stop, batch, _compare, 0.5)


def sample_patches(sampling: Sampling) -> SampledMeasure:
    fixed, moving = equalised(sampling.fixed, sampling.spacing), equalised(sampling.moving, sampling.spacing)
    offsets = patch_offsets(fixed.dimension, PATCH_STEP * sampling.spacing, _PATCH_WIDTH[fixed.dimension])
    if sampling.moving_is_ultrasound:
        points, edges = textured_patches(sampling, edge_strength(sampling.fixed, sampling.spacing), offsets)
        values = np.nan_to_num(fixed.at(points))
        regressors = np.stack([values, edges], axis=2)
        return SampledMeasure.of_groups(_score, variance_floor(values), points, regressors, moving)
    points, values = textured_patches(sampling, fixed, offsets)
    edges_there = edge_strength(sampling.moving, sampling.spacing)
    gaps = 0 * (moving.voxels + edges_there.voxels)  # NaN where either lacks content, so that both then do.
    channels = (channel.with_voxels(channel.voxels + gaps) for channel in (moving, edges_there))
    return SampledMeasure.of_groups(_score, variance_floor(values), points, values, *channels)
