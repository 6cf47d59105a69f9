"""Running the whole portfolio on a training pair."""

import time
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from regsure.engine.measures.table import toned
from regsure.errors import Cancelled
from regsure.pairs.search import enter_arena, forests_for
from regsure.selection.features import pair_features
from regsure.selection.options import STRATEGIES
from regsure.selection.strategies import Run, Strategy
from regsure.selection.training.pairs import Recipe, make_case

CUTOFF_SECONDS = 2.0  # Of one core. A strategy that takes longer has failed.


@dataclass(frozen=True)
class Label:
    """How each of `STRATEGIES` did on one pair."""

    subject: str
    features: dict[str, float]
    errors: np.ndarray  # In tolerances; infinite past the cutoff.
    seconds: np.ndarray
    shared_seconds: float  # Of the search, which every strategy needs.
    feature_seconds: float


def label_pair(recipe: Recipe) -> Label:
    """Times are those of one core, so call it where the kernels have one thread."""
    case, clock = make_case(recipe), time.process_time
    began = clock()
    arena = enter_arena(case.pair, case.model, forests_for(case.pair, None), recipe.seed, lambda: None)
    for level in arena.levels:
        toned(arena.small, level), toned(arena.large, level)
    searched = clock()
    features = pair_features(case.pair, arena)
    feature_seconds = clock() - searched

    def attempt(strategy: Strategy) -> tuple[float, float]:
        start = clock()

        def check() -> None:
            if clock() > start + CUTOFF_SECONDS:
                raise Cancelled

        try:
            run = Run(replace(arena, check=check), strategy).finish()
        except Cancelled:
            return np.inf, CUTOFF_SECONDS
        return case.error(arena.fixed_to_moving(run.matrix)) / case.tolerance_mm, clock() - start

    outcomes = []
    for _, group in groupby(map(Strategy.named, STRATEGIES), lambda strategy: strategy.measure):
        strategies = list(group)
        # The first run also makes the measure's images, which each strategy would have to make if it ran alone.
        _, cold = attempt(strategies[0])
        warm = np.array([attempt(strategy) for strategy in strategies])
        outcomes.extend(warm + np.array([0, max(0, cold - warm[0, 1])]))
    errors, seconds = np.transpose(outcomes)
    return Label(recipe.subject, features, errors, seconds, searched - began, feature_seconds)
