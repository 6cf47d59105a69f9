"""How much of the gap between the best single strategy and the oracle each way of choosing closes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regsure.engine.measures.table import MEASURES
from regsure.selection.options import SELECTORS, STRATEGIES
from regsure.selection.selector import Selector
from regsure.selection.training.labelling import CUTOFF_SECONDS, PairLabel
from regsure.selection.training.networks import fitness_of

ValidationRow = dict[str, str | float | None]

_FAILURE_SECONDS = 10 * CUTOFF_SECONDS
_NEWTON = [STRATEGIES.index(f"{measure}+newton") for measure in MEASURES]


def penalised_seconds(errors: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """PAR10, the usual cost in algorithm selection: the time of a success, and ten cutoffs for a failure."""
    return np.where(errors <= 1, seconds, _FAILURE_SECONDS)


def other_repeats(seeds: Sequence[int]) -> np.ndarray:
    """For each label, the index of another repeat of its pair; its own if there is none."""
    repeats = defaultdict(list)
    for index, seed in enumerate(seeds):
        repeats[seed].append(index)
    return np.array([repeats[seed][repeats[seed].index(index) - 1] for index, seed in enumerate(seeds)])


def _choices(labels: Sequence[PairLabel], held_out: Sequence[tuple[np.ndarray, Selector]]) -> dict[str, np.ndarray]:
    choices = {name: np.zeros(len(labels), int) for name in (*SELECTORS, "measure alone")}
    for members, selector in held_out:
        for index in np.flatnonzero(members).tolist():
            for kind in SELECTORS[::-1]:
                order = [
                    STRATEGIES.index(name) for name in replace(selector, kind=kind).fitness(labels[index].features)
                ]
                choices[kind][index] = order[0]
            choices["measure alone"][index] = next(choice for choice in order if choice in _NEWTON)
    return choices


def gap_table(
    labels: Sequence[PairLabel],
    held_out: Sequence[tuple[np.ndarray, Selector]],
    standard: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[ValidationRow]:
    """A row for each way of choosing. `standard` holds that effort's errors, in tolerances, and seconds."""
    errors = np.array([label.errors for label in labels])
    seconds = np.array([label.seconds + label.shared_seconds for label in labels])
    costs, pairs = penalised_seconds(errors, seconds), np.arange(len(labels))
    single, oracle = int(costs.mean(axis=0).argmin()), np.argmax(list(map(fitness_of, labels)), axis=1)
    oracle = oracle[other_repeats([label.seed for label in labels])]  # So that its luck does not count.
    feature_seconds = np.array([label.feature_seconds for label in labels])
    outcomes = {
        "random": (errors, seconds),
        f"best single ({STRATEGIES[single]})": (errors[:, single], seconds[:, single]),
    }
    for name, chosen in _choices(labels, held_out).items():
        outcomes[name] = errors[pairs, chosen], seconds[pairs, chosen] + feature_seconds
    if standard:
        outcomes["standard effort"] = standard
    outcomes["oracle"] = errors[pairs, oracle], seconds[pairs, oracle]
    gap = costs[:, single].mean() - costs[pairs, oracle].mean()
    # A gap of time alone is so small that any share of it is noise.
    can_gain = np.sum(errors[pairs, oracle] <= 1) > np.sum(errors[:, single] <= 1)
    return [
        {
            "choice": name,
            "success": float(np.mean(own_errors <= 1)),
            "median_error": float(np.median(own_errors)),
            "accuracy": float(np.mean(1 / (1 + own_errors**2))),
            "seconds": float(np.median(own_seconds)),
            "cost": (cost := float(penalised_seconds(own_errors, own_seconds).mean())),
            "gap_closed": float((costs[:, single].mean() - cost) / gap) if can_gain else None,
        }
        for name, (own_errors, own_seconds) in outcomes.items()
    ]


def better_network(table: Sequence[ValidationRow]) -> str:
    """The network of the lower cost."""
    return min(SELECTORS, key=lambda kind: next(float(row["cost"] or 0) for row in table if row["choice"] == kind))
