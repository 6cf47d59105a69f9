"""Training a selector for one site, on its pairs with known motion or on its run database."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from regsure.errors import InputError
from regsure.progress import Progress
from regsure.selection.options import SELECTORS, STRATEGIES
from regsure.selection.recipe_selector import RecipeSelector
from regsure.selection.runs import Run
from regsure.selection.selector import Selector, shipped_selector
from regsure.selection.training.deformable_labelling import RecipeLabel
from regsure.selection.training.labelling import PairLabel
from regsure.selection.training.networks import fit_selector, fitness_of, held_out_selectors
from regsure.selection.training.pairs import TrainingRecipe
from regsure.selection.training.recipe_choice import fit_recipe_selector, recipe_gap_table
from regsure.selection.training.validation import ValidationRow, better_network, gap_table
from regsure.threads import Mapper

Label = TypeVar("Label")

FEWEST_EXAMPLES = 8
_RANK_FITNESS = 0.1  # What the last of a run's candidates is taken to lack against the first.


def label_pairs(
    label: Callable[[TrainingRecipe], Label | None],
    recipes: Sequence[TrainingRecipe],
    mapper: Mapper,
    progress: Progress,
) -> list[Label]:
    """Of the pairs to which `label` gives one."""
    labels = []
    progress(0.0, "Running every strategy on every pair")
    for one in mapper(label, recipes):
        labels.append(one)
        progress(len(labels) / len(recipes), "Running every strategy on every pair")
    return [one for one in labels if one is not None]


def train_on_deformations(labels: Sequence[RecipeLabel]) -> tuple[RecipeSelector, list[ValidationRow]]:
    """The choice among deformable recipes, and its validation; none if there is only one subject."""
    return fit_recipe_selector(labels), recipe_gap_table(labels) if len({one.subject for one in labels}) > 1 else []


def train_on_labels(labels: Sequence[PairLabel]) -> tuple[Selector, list[ValidationRow]]:
    """A selector that prefers its better network, and the validation; none if there is only one subject."""
    table = gap_table(labels, list(held_out_selectors(labels))) if len({one.subject for one in labels}) > 1 else []
    fitness = np.array([fitness_of(label) for label in labels])
    return fit_selector(
        [label.features for label in labels], fitness, better_network(table) if table else "fitness"
    ), table


def _ranked(run: Run) -> list[int]:
    """The strategies that a run tried, best first."""
    attempts = sorted(run.candidates, key=lambda attempt: attempt.rank)
    return [STRATEGIES.index(attempt.strategy) for attempt in attempts if attempt.strategy in STRATEGIES]


def _fitness_from_ranks(run: Run) -> np.ndarray:
    """A run has no truth. Its ranks reorder the strategies that it tried; the others keep the shipped prediction."""
    shipped, tried = shipped_selector(), _ranked(run)
    predicted = dict(
        zip(shipped.strategies, shipped.networks["fitness"](shipped.standardised(run.features)), strict=True)
    )
    fitness = np.array([predicted.get(name, min(predicted.values())) for name in STRATEGIES])
    fitness[tried] = fitness.max() + _RANK_FITNESS * (0.5 - np.linspace(0, 1, len(tried)))
    return fitness


def train_on_runs(runs: Sequence[Run]) -> tuple[Selector, dict[str, float], int]:
    """A selector; how often each network names the winner of the latest quarter, unseen; and the runs that served."""
    usable = [run for run in runs if run.verdict != "failed" and run.features and len(_ranked(run)) > 1]
    if len(usable) < FEWEST_EXAMPLES:
        raise InputError(
            f"The run database has {len(usable)} runs that compared strategies and did not fail, and training needs "
            f"{FEWEST_EXAMPLES}. Register more pairs at the standard or the exhaustive effort."
        )
    features = [{name: run.features.get(name, np.nan) for name in shipped_selector().features} for run in usable]
    fitness = np.array([_fitness_from_ranks(run) for run in usable])
    split = len(usable) * 3 // 4
    earlier = fit_selector(features[:split], fitness[:split])

    def names_winner(selector: Selector, run: Run) -> bool:
        shares, tried = selector.fitness(run.features), _ranked(run)
        return max(tried, key=lambda index: shares[STRATEGIES[index]]) == tried[0]

    rivals = {kind: replace(earlier, kind=kind) for kind in SELECTORS} | {"shipped": shipped_selector()}
    hits = {name: float(np.mean([names_winner(one, run) for run in usable[split:]])) for name, one in rivals.items()}
    return fit_selector(features, fitness, max(SELECTORS, key=hits.__getitem__)), hits, len(usable)
