"""Normalised gradient fields (Haber and Modersitzki, 2006): whether the images' edges run the same way."""

import numpy as np

from regsure.compiled import compiled, inlined
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import PATCH_STEP, Sampling, textured_patches, variance_floor
from regsure.engine.measures.scoring import SampledMeasure, ScoringBatch, score_groups

_EDGE_FLOORS = 20  # The edge parameter, in variance floors. A weaker squared gradient is noise, and has no direction.


@inlined
def _compare(
    fixed: np.ndarray, seen: np.ndarray, derivatives: np.ndarray, first: int, last: int, floor: float
) -> float:
    """The squared cosine between the two gradients, each from three pairs of points on either side of a centre."""
    ff, mm, fm = floor, floor, 0.0  # The dot products of the fixed and the moving gradient.
    for i in range(first, first + 6, 2):
        f, m = fixed[i + 1, 0] - fixed[i, 0], seen[0, 0, i + 1] - seen[0, 0, i]
        ff += f * f
        mm += m * m
        fm += f * m
    for i in range(first, first + 6, 2):
        f, m = fixed[i + 1, 0] - fixed[i, 0], seen[0, 0, i + 1] - seen[0, 0, i]
        derivatives[0, i + 1] = 2 * fm / (ff * mm) * (f - fm / mm * m)
        derivatives[0, i] = -derivatives[0, i + 1]
    return fm * fm / (ff * mm)


@compiled
def _score(start: int, stop: int, batch: ScoringBatch) -> None:
    score_groups(start, stop, batch, _compare, 1.0)


def sample_gradients(sampling: Sampling) -> SampledMeasure:
    fixed, moving = equalised(sampling.fixed, sampling.spacing), equalised(sampling.moving, sampling.spacing)
    axes = np.diag([1, 1, 1 if fixed.dimension == 3 else 0])
    offsets = np.kron(axes, [[-PATCH_STEP / 2], [PATCH_STEP / 2]]) * sampling.spacing
    points, values = textured_patches(sampling, fixed, offsets.astype(np.float32))
    return SampledMeasure.of_groups(_score, _EDGE_FLOORS * variance_floor(values), points, values, moving)
