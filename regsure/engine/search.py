"""The coarse search for where two images belong: many cheap descents, then a careful look at the best of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regsure.engine.linear import Poses, distances, optimize_poses, score_poses
from regsure.engine.measures import MEASURES, Sampling
from regsure.engine.optimizers import Schedule
from regsure.engine.scoring import Measure
from regsure.engine.starts import spread_starts
from regsure.imaging.pyramid import Pyramid

_OVERLAP_POWER = 0.5  # Evidence grows with the root of the samples that it rests on.


@dataclass(frozen=True)
class Search:
    """Each scout proposes poses, and the judges compare them. Both are (measure, spacing, sample points)."""

    scouts: tuple[tuple[str, float, int], ...]
    judges: tuple[tuple[str, float, int], ...]
    starts: int  # For each scout; more if the moving image leaves much room.
    proposals: int  # From each scout.
    near: bool  # Whether the images stand roughly right already.
    stiffness: float


@dataclass(frozen=True)
class Hypotheses:
    """Distinct poses, best first."""

    matrices: np.ndarray
    support: np.ndarray  # 1 for a pose that every judge prefers, 0 for one no better than chance.


def _worth(poses: Poses, chance: float) -> np.ndarray:
    return (poses.similarity - chance) * poses.overlap**_OVERLAP_POWER


def _chance(measure: Measure, starts: np.ndarray) -> float:
    """The similarity of poses that are wrong."""
    poses = score_poses(measure, starts[-16:])
    return float(np.median(poses.similarity[poses.overlap >= np.median(poses.overlap)]))


def _distinct(matrices: np.ndarray, worth: np.ndarray, points: np.ndarray, apart: float, most: int) -> list[int]:
    """The best rows, without any that is close to a better one."""
    left, kept = np.argsort(-worth, kind="stable"), []
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        left = left[distances(matrices[left], matrices[left[0]], points) > apart]
    return kept


def search_poses(
    fixed: Pyramid, moving: Pyramid, model: str, search: Search, seed: int, check: Callable[[], None]
) -> Hypotheses:
    """Poses from fixed to moving points. The fixed image should be the one that shows less."""
    rng, dimension, coarse = np.random.default_rng(seed), fixed.base.dimension, search.scouts[0][1]
    own, other = (pyramid.level(coarse).random_points(500, rng).astype(float) for pyramid in (fixed, moving))
    probes = own[::16]

    def draw(count: int) -> np.ndarray:
        return spread_starts(own, other, model, dimension, count, search.near, rng)

    proposals = [np.eye(4)]
    for name, spacing, count in search.scouts:
        measure, starts = MEASURES[name](Sampling(fixed, moving, spacing, count, rng)), draw(search.starts)
        schedule = Schedule(1.5 * spacing, spacing / 8, 18, check=check)
        found = optimize_poses(
            measure, starts, model, dimension, schedule, overlap_power=_OVERLAP_POWER, stiffness=10 * search.stiffness
        )
        worth = _worth(found, _chance(measure, starts))
        proposals.extend(found.matrices[_distinct(found.matrices, worth, probes, spacing, search.proposals)])

    matrices, support = np.array(proposals), np.zeros(len(proposals))
    for name, spacing, count in search.judges:
        measure = MEASURES[name](Sampling(fixed, moving, spacing, count, rng))
        schedule = Schedule(spacing, spacing / 8, 12, check=check)
        found = optimize_poses(
            measure, matrices, model, dimension, schedule, overlap_power=_OVERLAP_POWER, stiffness=search.stiffness
        )
        worth = _worth(found, _chance(measure, starts))
        support += np.maximum(worth / max(worth.max(), 1e-12), 0) / len(search.judges)
        matrices = found.matrices
    # Among poses that fit alike, as on a symmetric or a featureless image, the one nearest to the given pose wins.
    moved = distances(matrices, np.eye(4), probes) / np.linalg.norm(own.std(axis=0))
    support -= (0.15 if search.near else 0.02) * np.minimum(moved, 1)
    kept = _distinct(matrices, support, probes, 1.5 * coarse, 4)
    return Hypotheses(matrices[kept], support[kept])
