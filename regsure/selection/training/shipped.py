"""What the shipped selector and the verdict's calibration are made from: open data and simulations alone."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from regsure.outputs import write_text
from regsure.pairs.evidence import PoseEvidence
from regsure.selection.selector import Selector
from regsure.selection.training.calibration import Trial, fit_calibration, try_pair
from regsure.selection.training.labelling import PairLabel
from regsure.selection.training.manifest import KnownPair, read_known_pairs
from regsure.selection.training.networks import fit_selector, fitness_of, held_out_selectors
from regsure.selection.training.pairs import TrainingRecipe, recipes_for
from regsure.selection.training.site import label_pairs
from regsure.selection.training.validation import better_network, gap_table
from regsure.threads import Mapper

_VARIANTS, _SIMULATED, _MISFITS, _UNRELATED, _PARTIAL = 6, 208, 52, 26, 78


def subject_of(path: Path) -> str:
    """The collection and the number of a file's folder. A letter after the number marks a visit."""
    return f"{path.parent.parent.name} {path.parent.name.rstrip('ab')}"


def open_pairs(data: Path) -> list[KnownPair]:
    """The pairs of the data folder whose licence allows a model to ship."""
    return [
        replace(pair, subject=subject_of(pair.fixed))
        for pair in read_known_pairs(data / "pairs.csv")
        if all(path.is_relative_to(data / "open") for path in (pair.fixed, pair.moving))
    ]


def shipped_recipes(data: Path) -> list[TrainingRecipe]:
    return recipes_for(open_pairs(data), _VARIANTS, _SIMULATED)


def flawed_recipes(data: Path) -> list[TrainingRecipe]:
    """Pairs that are hard or impossible to get right: the verdict has to see those too."""
    known = open_pairs(data)
    rng, recipes = np.random.default_rng(0), recipes_for(known, 2, _MISFITS + _UNRELATED, seed=1)
    for index, recipe in enumerate(recipes):
        if own := recipe.known:
            others = [pair for pair in known if pair.subject != own.subject]
            if index % 2 == 0:  # Half of them show the same anatomy of another person.
                others = [pair for pair in others if pair.family == own.family]
            recipes[index] = replace(recipe, flaw="unrelated", other_subject=others[rng.integers(len(others))].moving)
        else:
            recipes[index] = replace(recipe, flaw="misfit" if index >= len(recipes) - _MISFITS else "unrelated")
    return recipes + [replace(recipe, flaw="partial") for recipe in recipes_for([], 0, _PARTIAL, seed=2)]


def _kept(path: Path, make: Callable[[], Sequence[Any]]) -> list[Any]:
    if not path.exists():
        write_text(path, json.dumps([asdict(item) for item in make()], default=lambda value: value.tolist()))
    return list(json.loads(path.read_text()))


def examples(data: Path, work: Path, mapper: Mapper) -> tuple[list[PairLabel], list[Trial]]:
    """The labels, and the trials by selectors that had not seen each subject; from `work` if they are there."""
    recipes = shipped_recipes(data)
    labels = [
        PairLabel(**row | {name: np.array(row[name]) for name in ("errors", "seconds")})
        for row in _kept(work / "labels.json", lambda: label_pairs(recipes, mapper, None))
    ]

    def run_trials() -> list[Trial]:
        unseen = {
            labels[i].subject: one
            for members, one in held_out_selectors(labels)
            for i in np.flatnonzero(members).tolist()
        }
        any_selector = next(iter(unseen.values()))
        tasks = [(recipe, unseen.get(recipe.subject, any_selector)) for recipe in recipes + flawed_recipes(data)]
        return [trial for trials in mapper(try_pair, tasks) for trial in trials]

    rows = _kept(work / "trials.json", run_trials)
    return labels, [Trial(**row | {"evidence": PoseEvidence(**row["evidence"])}) for row in rows]


def build(labels: Sequence[PairLabel], trials: Sequence[Trial], kind: str | None = None) -> Selector:
    """The model, which prefers the network `kind`, or else the one that does better on unseen subjects."""
    kind = kind or better_network(gap_table(labels, list(held_out_selectors(labels))))
    selector = fit_selector([label.features for label in labels], np.array(list(map(fitness_of, labels))), kind)
    return replace(selector, calibration=fit_calibration(trials))
