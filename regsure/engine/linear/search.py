"""The coarse search for where two images belong: many cheap descents, then a careful look at the best of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regsure.engine.linear.motion import distances, optimize_poses, score_poses
from regsure.engine.linear.starts import half_turns, spread_starts
from regsure.engine.measures.scoring import Measure
from regsure.engine.measures.table import MEASURES, Sampling, toned
from regsure.engine.optimizers import Schedule
from regsure.imaging.pyramid import Pyramid
from regsure.threads import map_threads

_OVERLAP_POWER = 0.5  # Evidence grows with the root of the samples that it rests on.
CLEAR_LEAD = 0.35
_KEPT, _FINALISTS = 4, 10
_SMALL_OVERLAP = 0.6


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
    handicap: np.ndarray  # What was taken from the support because the pose is far from the given one.

    @property
    def lead(self) -> float:
        """How far the best pose is ahead of the next."""
        return float(self.support[0] - (self.support[1] if len(self.support) > 1 else 0))


def distinct_poses(matrices: np.ndarray, worth: np.ndarray, points: np.ndarray, apart: float, most: int) -> list[int]:
    """The best rows, without any that is close to a better one."""
    left, kept = np.argsort(-worth, kind="stable"), list[int]()
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        left = left[distances(matrices[left], matrices[left[0]], points) > apart]
    return kept


class _Searcher:
    def __init__(
        self, fixed: Pyramid, moving: Pyramid, model: str, search: Search, seed: int, check: Callable[[], None]
    ) -> None:
        self.model, self.search, self.check, self.dimension = model, search, check, fixed.base.dimension
        self.rng, self.spacing = np.random.default_rng(seed), search.scouts[0][1]
        self.own, self.other = (side.level(self.spacing).random_points(500, self.rng) for side in (fixed, moving))
        self.probes = self.own[::16].astype(float)

        def build(index: int) -> Measure:
            name, spacing, count = (search.scouts + search.judges)[index]
            return MEASURES[name](Sampling(fixed, moving, spacing, count, np.random.default_rng([seed, index])))

        map_threads(lambda side: toned(side, self.spacing), (fixed, moving))
        measures = map_threads(build, range(len(search.scouts + search.judges)))
        self.scouts, self.judges = measures[: len(search.scouts)], measures[len(search.scouts) :]
        self.wrong = self.draw(16, "near" if search.near else "far")[:16]

    def draw(self, count: int, reach: str) -> np.ndarray:
        return spread_starts(self.own, self.other, self.model, self.dimension, count, reach, self.rng)

    def descend(
        self, measure: Measure, starts: np.ndarray, schedule: Schedule, stiffness: float
    ) -> tuple[np.ndarray, ...]:
        """The poses reached, and by how much each beats a wrong one."""
        found = optimize_poses(
            measure, starts, self.model, self.dimension, schedule, overlap_power=_OVERLAP_POWER, stiffness=stiffness
        )
        wrong = score_poses(measure, self.wrong)
        chance = np.median(wrong.similarity[wrong.overlap >= np.median(wrong.overlap)])
        return found.matrices, (found.similarity - chance) * found.overlap**_OVERLAP_POWER

    def propose(self, scout: Measure, starts: np.ndarray) -> np.ndarray:
        schedule = Schedule(1.5 * self.spacing, self.spacing / 8, 18, check=self.check)
        matrices, worth = self.descend(scout, starts, schedule, 3 * self.search.stiffness)
        best = distinct_poses(matrices, worth, self.probes, self.spacing, self.search.proposals)
        return matrices[best[:2] + [row for row in best[2:] if worth[row] > 0.5 * worth[best[0]]]]

    def judge(self, matrices: np.ndarray, most: int = _KEPT) -> Hypotheses:
        support = np.zeros(len(matrices))
        for judge, (_, spacing, _) in zip(self.judges, self.search.judges, strict=True):
            schedule = Schedule(spacing, spacing / 8, 12, check=self.check)
            matrices, worth = self.descend(judge, matrices, schedule, self.search.stiffness)
            support += np.maximum(worth / max(worth.max(), 1e-12), 0) / len(self.judges)
        # Among poses that fit alike, as on a symmetric or a featureless image, the one nearest to the given pose wins.
        moved = distances(matrices, np.eye(4), self.probes) / np.linalg.norm(self.own.std(axis=0))
        turned_over = np.trace(matrices[:, :3, :3], axis1=1, axis2=2) < 2  # By more than 60 degrees.
        handicap = (0.15 if self.search.near else 0.02) * np.minimum(moved, 1) + 0.15 * turned_over
        support -= handicap
        kept = distinct_poses(matrices, support, self.probes, 1.5 * self.spacing, most)
        return Hypotheses(matrices[kept], support[kept], handicap[kept])


def search_poses(
    fixed: Pyramid, moving: Pyramid, model: str, search: Search, seed: int, check: Callable[[], None]
) -> Hypotheses:
    """Poses from fixed to moving points. The fixed image should be the one that shows less."""
    searcher = _Searcher(fixed, moving, model, search, seed, check)
    starts = [searcher.draw(search.starts, "near" if search.near else "far") for _ in searcher.scouts]
    proposals = map_threads(lambda each: searcher.propose(*each), zip(searcher.scouts, starts, strict=True))
    if not search.near and model != "translation":
        others = [half_turns(best, searcher.own, searcher.dimension) for best, *_ in proposals]
        others += [searcher.draw(search.starts, "round")] * (searcher.dimension == 2)
        proposals.append(searcher.propose(searcher.scouts[0], np.concatenate(others))[:3])
    found = searcher.judge(np.concatenate([[np.eye(4)], *proposals]))
    if search.near or found.lead > CLEAR_LEAD:
        return found
    # No pose stands out, so the right one may not have been tried: look again, harder and all the way round.
    starts = [searcher.draw(2 * search.starts, reach) for reach in ("far", "round", "round")]
    proposals = [searcher.propose(searcher.scouts[0], some) for some in starts]
    found = searcher.judge(np.concatenate([found.matrices, *proposals]), most=_FINALISTS)
    if found.lead > CLEAR_LEAD or score_poses(searcher.judges[0], found.matrices[:1]).overlap[0] > _SMALL_OVERLAP:
        return Hypotheses(found.matrices[:_KEPT], found.support[:_KEPT], found.handicap[:_KEPT])
    # A small overlap holds too few coarse voxels to tell its poses apart.
    finer = tuple((name, spacing / 2, 3 * count) for name, spacing, count in search.judges)
    return _Searcher(fixed, moving, model, replace(search, judges=finer), seed, check).judge(found.matrices)
