"""Fitting the choice among deformable recipes, and measuring it on pairs that it has not seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import Ridge

from regsure.selection.networks import scaling_of
from regsure.selection.recipe_selector import RecipeSelector
from regsure.selection.recipes import RECIPES
from regsure.selection.training.deformable_labelling import RecipeLabel
from regsure.selection.training.networks import fit_regressors, subject_folds
from regsure.selection.training.validation import ValidationRow, other_repeats

_UNRESOLVED_VOXELS = 0.2  # Added to each error, so that differences far below a voxel count for little.
_HOPELESS = 0.3  # Recipes that are this much worse than the best, as a logarithm, need not be told apart.
_TARGET_SCALE, _PENALTY = 5, 8.0
_MEMBERS = 8
# Features whose names hold these tell more of who the subject is than of how it moves.
_UNTELLING = ("count_", "lead", "field_ratio", "skew", "texture")
# In these families one scan in thick slices is deformed by interpolation. Both images then hold the same finest
# detail, which two real scans do not, and a dense field gains by that. So its errors there count this much higher.
_FLATTERING, _FLATTERY = ("ct-ct", "body-mr"), 0.3
_IS_FIELD = np.array([recipe.motion == "field" for recipe in RECIPES.values()])
_RACE_PENALTY = 0.02
_WHEEL_SPINS = 8

Grouping = Callable[[RecipeLabel], str]


def log_errors(label: RecipeLabel) -> np.ndarray:
    return np.log(label.errors_mm + _UNRESOLVED_VOXELS * label.voxel_mm)


def _regrets(label: RecipeLabel) -> np.ndarray:
    errors = log_errors(label) + _FLATTERY * (label.family in _FLATTERING) * _IS_FIELD
    regrets = np.minimum(errors - errors.min(), _HOPELESS)
    return regrets - regrets.mean()


def _without_race(labels: Sequence[RecipeLabel]) -> RecipeSelector:
    """A selector whose race leaves the first choice in place."""
    names = [name for name in labels[0].features if not any(part in name for part in _UNTELLING)]
    scaling = scaling_of([{name: label.features[name] for name in names} for label in labels])
    inputs = np.array([scaling.standardised(label.features) for label in labels])
    network = fit_regressors(inputs, np.array(list(map(_regrets, labels))), _TARGET_SCALE, _PENALTY, _MEMBERS)
    race_weights = np.r_[1.0, np.zeros(labels[0].race_evidence.shape[1])]
    return RecipeSelector(scaling.features, scaling.centre, scaling.scale, tuple(RECIPES), network, race_weights)


def _held_out(
    labels: Sequence[RecipeLabel], group: Grouping, fit: Callable[[Sequence[RecipeLabel]], RecipeSelector]
) -> Iterator[tuple[int, RecipeSelector]]:
    """Each label's index, with a selector that was fitted without its group."""
    folds = subject_folds([group(label) for label in labels])
    for fold in sorted(set(folds.values())):
        selector = fit([label for label in labels if folds[group(label)] != fold])
        yield from ((index, selector) for index, label in enumerate(labels) if folds[group(label)] == fold)


def _races(label: RecipeLabel, selector: RecipeSelector) -> Iterator[tuple[list[int], list[float]]]:
    """The entrants and their expected errors, for several spins of the wheel."""
    expected = selector.expected_errors(label.features, RECIPES)
    for spin in range(_WHEEL_SPINS):
        names = selector.draw(expected, np.random.default_rng([label.seed, spin]))
        yield [list(RECIPES).index(name) for name in names], [expected[name] for name in names]


def fit_recipe_selector(labels: Sequence[RecipeLabel]) -> RecipeSelector:
    """The race is fitted to expectations for unseen subjects, so that it trusts them no more than they deserve."""
    selector = _without_race(labels)
    if len({label.subject for label in labels}) < 2:
        return selector
    rows: list[np.ndarray] = []
    for index, unseen in _held_out(labels, lambda label: label.subject, _without_race):
        for entrants, expected in _races(labels[index], unseen):
            own = np.column_stack([expected, labels[index].race_evidence[entrants], _regrets(labels[index])[entrants]])
            rows.extend(own - own.mean(axis=0))
    terms, errors = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    race = Ridge(_RACE_PENALTY * _WHEEL_SPINS, fit_intercept=False).fit(terms, errors)
    return replace(selector, race_weights=race.coef_) if race.coef_.any() else selector


def recipe_gap_table(
    labels: Sequence[RecipeLabel], group: Grouping = lambda label: label.subject
) -> list[ValidationRow]:
    """A row for each way of choosing, with whole groups left out. The oracle chooses on another repeat of each pair."""
    errors, pairs = np.array(list(map(log_errors, labels))), np.arange(len(labels))
    single = int(errors.mean(axis=0).argmin())
    first, raced = np.empty((2, len(labels)))
    for index, selector in _held_out(labels, group, fit_recipe_selector):
        races = list(_races(labels[index], selector))
        evidence = labels[index].race_evidence
        winners = [
            entrants[selector.race_errors(expected, evidence[entrants]).argmin()] for entrants, expected in races
        ]
        first[index], raced[index] = errors[index, races[0][0][0]], errors[index, winners].mean()
    oracle = errors[pairs, errors[other_repeats([label.seed for label in labels])].argmin(axis=1)]
    outcomes = {
        "random": errors.mean(axis=1),
        f"best single ({list(RECIPES)[single]})": errors[:, single],
        "first choice": first,
        "race": raced,
        "oracle": oracle,
    }
    baseline = errors[:, single].mean()
    gap = baseline - oracle.mean()
    return [
        {
            "choice": name,
            "relative_error": float(np.exp(own.mean() - baseline)),
            "gap_closed": float((baseline - own.mean()) / gap) if gap > 0 else None,
        }
        for name, own in outcomes.items()
    ]
