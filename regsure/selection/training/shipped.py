"""What the shipped selector and the model of the local error are made from: open data and simulations alone.

Each finished label is kept in a work folder, so that a rebuild that was stopped goes on where it was.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regsure.outputs import write_text
from regsure.pairs.evidence import PoseEvidence
from regsure.selection.selector import Selector
from regsure.selection.training.calibration import Trial, fit_calibration, try_pair
from regsure.selection.training.deformable_labelling import RecipeLabel, label_deformable_pair
from regsure.selection.training.error_trials import ErrorTrial, error_recipes, error_trials
from regsure.selection.training.labelling import PairLabel, label_pair
from regsure.selection.training.manifest import KnownPair
from regsure.selection.training.networks import fit_selector, fitness_of, held_out_selectors
from regsure.selection.training.pairs import TrainingRecipe, drawn, recipes_for, repeated
from regsure.selection.training.validation import better_network, gap_table
from regsure.threads import Mapper

_SIMULATED, _MISFITS, _UNRELATED, _PARTIAL = 39, 26, 13, 13
_PICTURES = 16
_CUTOFF_SECONDS = 1.0
_PART_VARIANTS = {"ct-ct": 4, "body-mr": 1, "one-contrast": 1, "mr-mr": 1}
_DEFORMED_SIMULATED = 39
# How often each real pair of a family is drawn, where that is not once. It evens out the families' sizes.
# No rigid motion fits a beating heart or two people.
_LINEAR_VARIANTS = {"ct-mr": 2, "us-mr": 2, "head": 2, "cardiac": 0, "atlas": 0}
_DEFORMED_VARIANTS = {
    "ct-ct": 3,
    "us-us": 2,
    "one-contrast": 4,
    "body-mr": 0,
    "tumour": 0,
}  # A tumour's truth is rigid.
# Further draws of what deformable registration is most used for, and the open data has least of.
_DEFORMED_AGAIN = {"atlas": 2, "body-mr": 2, "ct-ct": 2}


def _pictures(seed: int, flaw: str = "") -> list[TrainingRecipe]:
    return [replace(recipe, picture=True, flaw=flaw) for recipe in recipes_for([], 0, _PICTURES, seed)]


def _parts(known: Sequence[KnownPair]) -> list[TrainingRecipe]:
    """Small parts of real scans, each with its partner and with only what resembles it."""
    return [
        replace(recipe, flaw=flaw, repeat=repeat)
        for recipe in recipes_for(drawn(known, _PART_VARIANTS, 0), 1, 0, seed=12)
        for repeat, flaw in enumerate(("part", "look-alike"))
    ]


def linear_recipes(known: Sequence[KnownPair]) -> list[TrainingRecipe]:
    return repeated(recipes_for(drawn(known, _LINEAR_VARIANTS), 1, _SIMULATED) + _pictures(10))


def deformable_recipes(known: Sequence[KnownPair]) -> list[TrainingRecipe]:
    recipes = recipes_for(drawn(known, _DEFORMED_VARIANTS), 1, _DEFORMED_SIMULATED, seed=3)
    return repeated(recipes + recipes_for(drawn(known, _DEFORMED_AGAIN, 0), 1, 0, seed=4))


def flawed_recipes(known: Sequence[KnownPair]) -> list[TrainingRecipe]:
    """Pairs that are hard or impossible to get right: the verdict has to see those too."""
    further = _parts(known) + _pictures(11, "unrelated")
    subjects = Counter(family for family, _ in {(pair.family, pair.subject) for pair in known})
    known = [
        pair for pair in known if pair.family.count("-") and pair.fixed != pair.moving and subjects[pair.family] > 1
    ]
    rng, recipes = np.random.default_rng(0), recipes_for(known, 1, _MISFITS + _UNRELATED, seed=1)
    for index, recipe in enumerate(recipes):
        if own := recipe.known:
            others = [pair for pair in known if pair.subject != own.subject]
            if index % 2 == 0:  # Half of them show the same anatomy of another person.
                others = [pair for pair in others if pair.family == own.family]
            recipes[index] = replace(recipe, flaw="unrelated", other_subject=others[rng.integers(len(others))].moving)
        else:
            recipes[index] = replace(recipe, flaw="misfit" if index >= len(recipes) - _MISFITS else "unrelated")
    return recipes + further + [replace(recipe, flaw="partial") for recipe in recipes_for([], 0, _PARTIAL, seed=2)]


def _kept(folder: Path, make: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    """What `make(*task)` gives, as JSON values. The task starts with a TrainingRecipe."""
    path = folder / f"{task[0].seed}-{task[0].repeat}.json"
    if not path.exists():
        text = json.dumps(
            make(*task), default=lambda value: value.tolist() if hasattr(value, "tolist") else asdict(value)
        )
        write_text(path, text)
    return json.loads(path.read_text())


def _with_arrays(row: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in row.items()}


def deformable_examples(known: Sequence[KnownPair], work: Path, mapper: Mapper) -> list[RecipeLabel]:
    rows = mapper(partial(_kept, work / "deformable", label_deformable_pair), zip(deformable_recipes(known)))
    return [RecipeLabel(**_with_arrays(row)) for row in rows if row]


def error_examples(known: Sequence[KnownPair], work: Path, mapper: Mapper) -> list[ErrorTrial]:
    rows = [row for rows in mapper(partial(_kept, work / "errors", error_trials), error_recipes(known)) for row in rows]
    return [ErrorTrial(**_with_arrays(row | {"features": _with_arrays(row["features"])})) for row in rows]


def linear_examples(known: Sequence[KnownPair], work: Path, mapper: Mapper) -> tuple[list[PairLabel], list[Trial]]:
    """The labels, and the trials by selectors that had not seen each subject."""
    recipes = linear_recipes(known)
    label = partial(_kept, work / "linear", partial(label_pair, cutoff=_CUTOFF_SECONDS))
    labels = [PairLabel(**_with_arrays(row)) for row in mapper(label, zip(recipes))]
    unseen = {
        labels[i].subject: one for members, one in held_out_selectors(labels) for i in np.flatnonzero(members).tolist()
    }
    any_selector = next(iter(unseen.values()))
    tasks = [(recipe, unseen.get(recipe.subject, any_selector)) for recipe in recipes + flawed_recipes(known)]
    rows = [row for rows in mapper(partial(_kept, work / "trials", try_pair), tasks) for row in rows]
    return labels, [Trial(**row | {"evidence": PoseEvidence(**row["evidence"])}) for row in rows]


def build(labels: Sequence[PairLabel], trials: Sequence[Trial], kind: str | None = None) -> Selector:
    """The linear model, which prefers the network `kind`, or else the one that does better on unseen subjects."""
    kind = kind or better_network(gap_table(labels, list(held_out_selectors(labels))))
    selector = fit_selector([label.features for label in labels], np.array(list(map(fitness_of, labels))), kind)
    return replace(selector, calibration=fit_calibration(trials))
