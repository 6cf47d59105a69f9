"""Running one strategy, from the search's poses to a result."""

import time
import zlib
from dataclasses import dataclass, field

import numpy as np

from regsure.engine.linear.blocks import match_blocks
from regsure.engine.linear.motion import Poses, optimize_poses, score_poses
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.pairs.edge_maps import edge_pyramid
from regsure.pairs.search import LinearProblem
from regsure.selection.strategies import BLOCK_MATCHING, GRADIENT_FREE_OPTIMIZERS, VARIANTS, Strategy

_POINTS, _LAST_POINTS = 8000, 20_000
_PATCH_POINT_FACTOR = 2
_GRADIENT_FREE_SAVING = 3  # Such optimizers need many more evaluations, so each takes fewer points.
_CLOSE_RIVAL = 0.2  # A pose of the search whose score is this near to the best is tried too.
_MOST_VALUES = 4_800_000  # Of an image of several channels, which therefore stops at a coarser level.
_ITERATIONS = 30
_OVERLAP_POWER = 0.25  # Weaker than the search's, since these poses all overlap well enough to have survived it.


@dataclass(eq=False)
class StrategyRun:
    """A strategy on its way from coarse to fine."""

    problem: LinearProblem
    strategy: Strategy
    matrix: np.ndarray = field(init=False)  # From the problem's small image to its large one.
    levels_done: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.matrix = self.problem.hypotheses.matrices[0]

    @property
    def finished(self) -> bool:
        return self.levels_done == len(self.problem.levels)

    def advance(self) -> None:
        """Do the next level. The first also decides among the poses that the search could not tell apart."""
        began, hypotheses = time.perf_counter(), self.problem.hypotheses
        starts, penalties = self.matrix[None], np.zeros(1)
        if self.levels_done == 0:
            close = hypotheses.scores >= hypotheses.scores[0] - _CLOSE_RIVAL
            starts, penalties = hypotheses.matrices[close], hypotheses.penalties[close]
        last = self.levels_done == len(self.problem.levels) - 1
        found = self._optimize(self._sampling(last), starts, last)
        self.matrix = found.matrices[np.argmax(found.similarity * found.overlap**_OVERLAP_POWER * (1 - penalties))]
        self.levels_done += 1
        self.seconds += time.perf_counter() - began

    def finish(self) -> "StrategyRun":
        while not self.finished:
            self.advance()
        return self

    def _sampling(self, last: bool) -> Sampling:
        problem, level = self.problem, self.levels_done
        measure, variant = MEASURES[self.strategy.measure], VARIANTS[self.strategy.variant]
        spacing = problem.levels[level] * variant.spacing
        if measure.channels > 1:
            most_voxels = _MOST_VALUES / measure.channels
            while spacing < problem.levels[0] and problem.large.level(spacing).voxels.size > most_voxels:
                spacing *= 2
        small, large = problem.small, problem.large
        if measure.on_edge_maps:
            sides = zip((small, large), problem.forests(), strict=True)
            small, large = (edge_pyramid(pyramid, forest, problem.levels[-1]) for pyramid, forest in sides)
        count = (_LAST_POINTS if last else _POINTS) * variant.points * problem.profile.point_factor
        if measure.by_patches:
            count *= _PATCH_POINT_FACTOR
        if self.strategy.optimizer in GRADIENT_FREE_OPTIMIZERS:
            count //= _GRADIENT_FREE_SAVING
        rng = np.random.default_rng([problem.seed, level, zlib.crc32(self.strategy.measure.encode())])
        return Sampling(small, large, spacing, count, rng, self.matrix)

    def _optimize(self, sampling: Sampling, starts: np.ndarray, last: bool) -> Poses:
        problem, measure, spacing = self.problem, MEASURES[self.strategy.measure], sampling.spacing
        sampled = measure.sample(sampling)
        if self.strategy.optimizer == BLOCK_MATCHING:
            images = [(measure.image(sampling.fixed, spacing), measure.image(sampling.moving, spacing))]
            matrices = [match_blocks(images, start, problem.model, check=problem.check) for start in starts]
            return score_poses(sampled, np.array(matrices))
        schedule = Schedule(spacing / 2, spacing / (100 if last else 20), _ITERATIONS, problem.seed, problem.check)
        return optimize_poses(
            sampled,
            starts,
            problem.model,
            problem.dimension,
            schedule,
            optimizer=self.strategy.optimizer,
            stiffness=problem.profile.refinement_stiffness,
        )
