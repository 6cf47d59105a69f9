"""Racing strategies from coarse to fine, and settling on one pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regsure.engine.linear.motion import distances
from regsure.pairs.refinement import StrategyRun
from regsure.pairs.search import LinearProblem
from regsure.selection.selector import spin_roulette
from regsure.selection.strategies import VARIANTS, Strategy, strategy_names
from regsure.threads import map_threads
from regsure.transforms.point_fit import nearest_rotation

CONSENSUS = "consensus"
_ENTRANTS = 4
_QUICKEST = "newton"
_ASTRAY = 3.0  # A run this many times further from the middle than the typical one is astray.
_WEAK_SCATTER = 1.5  # In coarse voxels.
_LEAST_WEIGHT = 1e-6  # Of a strategy that the selector does not know.


@dataclass(frozen=True)
class RaceOutcome:
    name: str  # Of the strategy that gave the pose, or CONSENSUS.
    matrix: np.ndarray
    runs: list[StrategyRun]  # The first choice first. Those that were dropped are not finished.
    checks: list[np.ndarray]  # The poses by which other measures check this one.
    choice: list[str]


def weighted_mean(matrices: np.ndarray, weights: np.ndarray, centre: np.ndarray, model: str) -> np.ndarray:
    """The mean of poses that are near one another, as a pose of the same model that agrees with it at `centre`."""
    mean = np.tensordot(weights / weights.sum(), matrices, 1)
    if model == "rigid":
        rotation = nearest_rotation(mean[:3, :3])
        mean[:3, 3] += (mean[:3, :3] - rotation) @ centre
        mean[:3, :3] = rotation
    return mean


def agreeing(matrices: np.ndarray, weights: np.ndarray, probes: np.ndarray, slack: float) -> np.ndarray:
    """Which poses lie near the weighted medoid. Those within `slack` mm of it always do."""
    apart = distances(matrices[:, None], matrices[None], probes[::10])
    from_middle = apart[np.argmin(apart @ weights)]
    nearest_half = np.sort(from_middle)[(len(matrices) - 1) // 2]
    return from_middle <= max(_ASTRAY * nearest_half, slack)


def _poses(runs: list[StrategyRun]) -> np.ndarray:
    return np.array([run.matrix for run in runs])


def run_alone(problem: LinearProblem, strategy: Strategy, fitness: Mapping[str, float], why: str) -> RaceOutcome:
    """One strategy. The fittest other measure does the first level, as a cross-check for the verdict."""
    measure = next(one.measure for one in map(Strategy.named, fitness) if one.measure != strategy.measure)
    run, cross_check = StrategyRun(problem, strategy), StrategyRun(problem, Strategy(measure, "newton"))
    map_threads(lambda step: step(), [run.finish, cross_check.advance])
    return RaceOutcome(strategy.name, run.matrix, [run], [cross_check.matrix], [why])


def _shares(fitness: Mapping[str, float], sturdy: Sequence[str], effort: str) -> dict[str, float]:
    """The sturdy measures count in full beside the first choice, even if they are slow."""
    certain = dict.fromkeys([next(iter(fitness)), *(f"{measure}+{_QUICKEST}" for measure in sturdy)], 1.0)
    # A challenger is there for its measure. A slower optimizer would find the same pose.
    others = [name for name in fitness if name not in certain and (name.endswith(_QUICKEST) or effort != "standard")]
    return certain | {name: fitness[name] for name in others}


def _entrants(fitness: Mapping[str, float], effort: str, seed: int) -> list[Strategy]:
    if effort == "standard":
        drawn = spin_roulette(fitness, _ENTRANTS, np.random.default_rng([seed, 7]))
        return [Strategy.named(name) for name in drawn]
    names = strategy_names()
    variants = [f"{name}/{variant}" for name in names if name.endswith("newton") for variant in VARIANTS if variant]
    return [Strategy.named(name) for name in dict.fromkeys([*fitness, *names, *variants])]


def race(problem: LinearProblem, fitness: Mapping[str, float], effort: str) -> RaceOutcome:
    """The standard effort drops the runs that stray at each level; the exhaustive one finishes them all."""
    fitness = _shares(fitness, problem.profile.sturdy, effort)
    runs = [StrategyRun(problem, strategy) for strategy in _entrants(fitness, effort, problem.seed)]
    weights = {run: fitness.get(run.strategy.plain_name, 0) + _LEAST_WEIGHT for run in runs}

    def majority(among: list[StrategyRun], slack: float) -> list[StrategyRun]:
        if problem.profile.weak_match:  # Measures then scatter by more than a fine voxel around the right pose.
            slack = _WEAK_SCATTER * problem.coarse
        kept = agreeing(_poses(among), np.array([weights[run] for run in among]), problem.probes, slack)
        return [run for run, keep in zip(among, kept, strict=True) if keep]

    going = runs
    for spacing in problem.levels:
        map_threads(StrategyRun.advance, going)
        if effort == "standard":
            going = majority(going, spacing)
    going = majority(going, problem.levels[-1])

    names = [run.strategy.name for run in runs]
    choice = [f"The selector expected {names[0]} to suit this pair best."]
    choice.append(f"{', '.join(names[1:])} raced against it." if effort == "standard" else f"All {len(runs)} ran.")
    if len(going) == 1:
        name, matrix = going[0].strategy.name, going[0].matrix
        choice.append(f"{name} was kept, as the others strayed from it and from one another.")
    else:
        shares = np.array([weights[run] for run in going])
        name, matrix = CONSENSUS, weighted_mean(_poses(going), shares**2, problem.probes.mean(axis=0), problem.model)
        choice.append(
            f"{len(going)} of them agreed. Their mean, weighted by expected fitness, was kept, because the errors of "
            "different measures partly cancel."
        )
    # Each measure checks the result once, and not the measure that counts most in it.
    checks = {run.strategy.measure: run.matrix for run in reversed(runs)}
    del checks[max(going, key=weights.__getitem__).strategy.measure]
    return RaceOutcome(name, matrix, runs, list(checks.values())[-(_ENTRANTS - 1) :], choice)
