"""The multi-start search for where two images belong: many cheap descents, then a careful look at the best of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regsure.engine.linear.motion import distances, optimize_poses, score_poses
from regsure.engine.linear.starts import half_turns, spread_starts
from regsure.engine.linear.sweep import swept_starts
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.imaging.pyramid import Pyramid
from regsure.threads import map_threads

OVERLAP_POWER = 0.5  # Evidence grows with the root of the samples that it rests on.
CLEAR_MARGIN = 0.35  # A pose whose score is this far above the next one's stands out.
_KEPT, _FINALISTS = 4, 10
_SWEPT_STARTS = 16
_SMALL_OVERLAP = 0.6  # Below it, the coarse level has too few voxels in common to tell poses apart.
_CHANCE_POSES = 16  # Random poses, whose similarity is that of chance.
_PROPOSAL_SHARE = 0.5  # Beyond the best two, a proposal needs this part of the best one's gain.
_PROPOSAL_STIFFENING = 3  # Few points hold an affine pose loosely.
# What a pose's score loses by lying a radius from the given pose, where that is roughly right and where it is not.
_NEAR_PENALTY, _FAR_PENALTY = 0.15, 0.02
_TURNED_OVER_PENALTY = 0.15
_TURNED_OVER_TRACE = 2  # That of a rotation by 60 degrees.


class MeasureLevel(NamedTuple):
    measure: str
    spacing: float  # mm
    points: int


@dataclass(frozen=True)
class SearchPlan:
    """Each proposing measure descends from many starts, and the verifying ones compare the best results."""

    proposing: tuple[MeasureLevel, ...]
    verifying: tuple[MeasureLevel, ...]
    starts: int  # For each proposing measure; more if the moving image leaves much room.
    proposals: int  # From each.
    near: bool  # Whether the images stand roughly right already.
    stiffness: float  # Of affine poses; see `optimize_poses`.
    sweeps: bool = False  # Whether the first measure starts from the peaks of a 2D correlation, and not at random.
    prior: Callable[[np.ndarray], np.ndarray] | None = None  # Further penalties for poses, as from landmarks.


@dataclass(frozen=True)
class Hypotheses:
    """Distinct poses, best first."""

    matrices: np.ndarray
    scores: np.ndarray  # 1 for a pose that every verifying measure prefers, 0 for one no better than chance.
    penalties: np.ndarray  # What was taken from each score because the pose is far from the given one.

    @property
    def margin(self) -> float:
        """How far the best score is above the next."""
        return float(self.scores[0] - (self.scores[1] if len(self.scores) > 1 else 0))

    def first(self, count: int) -> "Hypotheses":
        return Hypotheses(self.matrices[:count], self.scores[:count], self.penalties[:count])


def distinct_poses(matrices: np.ndarray, scores: np.ndarray, points: np.ndarray, apart: float, most: int) -> list[int]:
    """Non-maximum suppression: the best rows, without any that puts the points within `apart` mm of a better one."""
    left = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        left = left[distances(matrices[left], matrices[left[0]], points) > apart]
    return kept


class _Searcher:
    """The steps of one search, with the samples that they share."""

    def __init__(
        self, fixed: Pyramid, moving: Pyramid, model: str, plan: SearchPlan, seed: int, check: Callable[[], None]
    ) -> None:
        self.fixed, self.moving, self.model, self.plan, self.seed, self.check = fixed, moving, model, plan, seed, check
        self.dimension = fixed.base.dimension
        self.spacing = plan.proposing[0].spacing
        self.rng = np.random.default_rng(seed)
        self.fixed_points = fixed.level(self.spacing).random_points(500, self.rng)
        self.moving_points = moving.level(self.spacing).random_points(500, self.rng)
        self.probes = self.fixed_points[::16].astype(float)
        map_threads(lambda side: equalised(side, self.spacing), (fixed, moving))
        measures = self.sampled(plan.proposing + plan.verifying, 0)
        self.proposing, self.verifying = measures[: len(plan.proposing)], measures[len(plan.proposing) :]
        self.chance_poses = self.draw(_CHANCE_POSES, "near" if plan.near else "far")[:_CHANCE_POSES]

    def sampled(self, levels: Sequence[MeasureLevel], first_stream: int) -> list[SampledMeasure]:
        def sample(index: int) -> SampledMeasure:
            name, spacing, count = levels[index]
            rng = np.random.default_rng([self.seed, first_stream + index])
            return MEASURES[name].sample(Sampling(self.fixed, self.moving, spacing, count, rng))

        return map_threads(sample, range(len(levels)))

    def draw(self, count: int, reach: str) -> np.ndarray:
        return spread_starts(self.fixed_points, self.moving_points, self.model, self.dimension, count, reach, self.rng)

    def descend(
        self, measure: SampledMeasure, starts: np.ndarray, schedule: Schedule, stiffness: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The poses reached, and each one's gain in similarity over chance, discounted for lost overlap."""
        found = optimize_poses(
            measure, starts, self.model, self.dimension, schedule, overlap_power=OVERLAP_POWER, stiffness=stiffness
        )
        random = score_poses(measure, self.chance_poses)
        chance = np.median(random.similarity[random.overlap >= np.median(random.overlap)])
        return found.matrices, (found.similarity - chance) * found.overlap**OVERLAP_POWER

    def propose(self, measure: SampledMeasure, starts: np.ndarray) -> np.ndarray:
        schedule = Schedule(1.5 * self.spacing, self.spacing / 8, 18, check=self.check)
        matrices, gains = self.descend(measure, starts, schedule, _PROPOSAL_STIFFENING * self.plan.stiffness)
        best = distinct_poses(matrices, gains, self.probes, self.spacing, self.plan.proposals)
        return matrices[best[:2] + [row for row in best[2:] if gains[row] > _PROPOSAL_SHARE * gains[best[0]]]]

    def verify(self, matrices: np.ndarray, most: int, *, finer: bool = False) -> Hypotheses:
        """Improve the poses by each verifying measure in turn, and score them by all."""
        levels, measures = self.plan.verifying, self.verifying
        if finer:
            levels = tuple(MeasureLevel(name, spacing / 2, 3 * count) for name, spacing, count in levels)
            measures = self.sampled(levels, len(self.proposing))
        scores = np.zeros(len(matrices))
        for measure, level in zip(measures, levels, strict=True):
            schedule = Schedule(level.spacing, level.spacing / 8, 12, check=self.check)
            matrices, gains = self.descend(measure, matrices, schedule, self.plan.stiffness)
            scores += np.maximum(gains / max(gains.max(), 1e-12), 0) / len(measures)
        penalties = self.penalties(matrices)
        scores -= penalties
        kept = distinct_poses(matrices, scores, self.probes, 1.5 * self.spacing, most)
        return Hypotheses(matrices[kept], scores[kept], penalties[kept])

    def penalties(self, matrices: np.ndarray) -> np.ndarray:
        """Among poses that fit alike, as on a symmetric or a featureless image, the one nearest the given pose wins."""
        radii_moved = distances(matrices, np.eye(4), self.probes) / np.linalg.norm(self.fixed_points.std(axis=0))
        turned_over = np.trace(matrices[:, :3, :3], axis1=1, axis2=2) < _TURNED_OVER_TRACE
        for_distance = (_NEAR_PENALTY if self.plan.near else _FAR_PENALTY) * np.minimum(radii_moved, 1)
        usual = for_distance + np.where(turned_over, _TURNED_OVER_PENALTY, 0)
        return np.maximum(usual, self.plan.prior(matrices)) if self.plan.prior else usual


def search_poses(
    fixed: Pyramid, moving: Pyramid, model: str, plan: SearchPlan, seed: int, check: Callable[[], None]
) -> Hypotheses:
    """Poses from fixed to moving points. The fixed image should be the one that shows less."""
    searcher = _Searcher(fixed, moving, model, plan, seed, check)
    first_measure = searcher.proposing[0]
    starts = [searcher.draw(plan.starts, "near" if plan.near else "far") for _ in searcher.proposing]
    if plan.sweeps and not plan.near:
        own, other = (MEASURES[plan.proposing[0].measure].image(side, searcher.spacing) for side in (fixed, moving))
        starts[0] = swept_starts(own, other, model, _SWEPT_STARTS, check)
    proposals = map_threads(lambda each: searcher.propose(*each), zip(searcher.proposing, starts, strict=True))
    if not plan.near and model != "translation":
        turned = [half_turns(best, searcher.fixed_points, searcher.dimension) for best, *_ in proposals]
        if searcher.dimension == 2:
            turned.append(searcher.draw(plan.starts, "round"))
        proposals.append(searcher.propose(first_measure, np.concatenate(turned))[:3])
    found = searcher.verify(np.concatenate([[np.eye(4)], *proposals]), _KEPT)
    if plan.near or found.margin > CLEAR_MARGIN:
        return found

    # No pose stands out, so the right one may not have been tried: look again, harder and all the way round.
    starts = [searcher.draw(2 * plan.starts, reach) for reach in ("far", "round", "round")]
    proposals = [searcher.propose(first_measure, some) for some in starts]
    found = searcher.verify(np.concatenate([found.matrices, *proposals]), _FINALISTS)
    overlap = score_poses(searcher.verifying[0], found.matrices[:1]).overlap[0]
    if found.margin > CLEAR_MARGIN or overlap > _SMALL_OVERLAP:
        return found.first(_KEPT)
    return searcher.verify(found.matrices, _KEPT, finer=True)
