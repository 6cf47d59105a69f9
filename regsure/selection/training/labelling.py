"""Running the whole portfolio on a training pair."""

import time
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from regsure.engine.measures.images import equalised
from regsure.errors import Cancelled
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.linear import features_of
from regsure.pairs.refinement import StrategyRun
from regsure.pairs.search import search_pair
from regsure.selection.options import STRATEGIES
from regsure.selection.strategies import Strategy
from regsure.selection.training.pairs import TrainingRecipe, make_case

CUTOFF_SECONDS = 2.0  # Of one core. A strategy that takes longer has failed.


@dataclass(frozen=True)
class PairLabel:
    """How each of `STRATEGIES` did on one pair."""

    subject: str
    features: dict[str, float]
    errors: np.ndarray  # In tolerances; infinite past the cutoff.
    seconds: np.ndarray
    shared_seconds: float  # Of the search, which every strategy needs.
    feature_seconds: float
    seed: int  # Labels of one seed are repeats of one pair.
    family: str = "simulated"


def label_pair(recipe: TrainingRecipe, cutoff: float = CUTOFF_SECONDS) -> PairLabel:
    """Times are those of one core, so call it where the kernels have one thread."""
    case, clock = make_case(recipe), time.process_time
    began = clock()
    problem = search_pair(case.pair, case.model, forest_loader(case.pair), recipe.seed + recipe.repeat, lambda: None)
    for level in problem.levels:
        equalised(problem.small, level)
        equalised(problem.large, level)
    searched = clock()
    features = features_of(case.pair, problem)
    feature_seconds = clock() - searched

    def attempt(strategy: Strategy) -> tuple[float, float]:
        start = clock()

        def check() -> None:
            if clock() > start + cutoff:
                raise Cancelled

        try:
            run = StrategyRun(replace(problem, check=check), strategy).finish()
        except Cancelled:
            return np.inf, cutoff
        return case.error(problem.transform(run.matrix)) / case.tolerance_mm, clock() - start

    outcomes = []
    for _, group in groupby(map(Strategy.named, STRATEGIES), lambda strategy: strategy.measure):
        strategies = list(group)
        # The first run also makes the measure's images, which each strategy would have to make if it ran alone.
        _, cold = attempt(strategies[0])
        warm = np.array([attempt(strategy) for strategy in strategies])
        outcomes.extend(warm + np.array([0, max(0, cold - warm[0, 1])]))
    errors, seconds = np.transpose(outcomes)
    return PairLabel(
        recipe.subject, features, errors, seconds, searched - began, feature_seconds, recipe.seed, recipe.family
    )
