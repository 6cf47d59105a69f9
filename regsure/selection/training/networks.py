"""Fitting the selector's two networks to labels, and measuring them on subjects that they have not seen."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from regsure.selection.options import STRATEGIES
from regsure.selection.selector import Network, Selector
from regsure.selection.training.labelling import PairLabel

_UNITS, _MEMBERS = 24, 4
_FOLDS = 5
_TIME_POWER = 0.08  # Twice the time costs 5% of the fitness.
_HOPELESS = 0.4  # This far below the best, strategies need not be told apart.
_TARGET_SCALE = 10  # Brings the differences in fitness to about 1, where the networks learn best.
_NEVER_WON = -20  # Log odds.


def fitness_of(label: PairLabel) -> np.ndarray:
    """From 0 to 1: 1 for no error and a half at the tolerance, less a little for time beyond the search's."""
    return (1 + label.seconds / label.shared_seconds) ** -_TIME_POWER / (1 + label.errors**2)


def _layers(model: MLPRegressor | MLPClassifier) -> list[np.ndarray]:
    return [np.vstack(layer) for layer in zip(model.coefs_, model.intercepts_, strict=True)]


def _regressor(inputs: np.ndarray, fitness: np.ndarray, seed: int) -> list[np.ndarray]:
    # Only differences within a pair decide.
    targets = _TARGET_SCALE * np.maximum(fitness - fitness.max(axis=1, keepdims=True), -_HOPELESS)
    model = MLPRegressor(hidden_layer_sizes=(_UNITS,), alpha=30.0, solver="lbfgs", max_iter=120, random_state=seed)
    hidden, output = _layers(model.fit(inputs, targets))
    return [hidden, output / _TARGET_SCALE]


def _classifier(inputs: np.ndarray, fitness: np.ndarray, seed: int) -> list[np.ndarray]:
    model = MLPClassifier((_UNITS,), alpha=3.0, solver="lbfgs", max_iter=120, random_state=seed)
    hidden, output = _layers(model.fit(inputs, fitness.argmax(axis=1)))
    if output.shape[1] == 1:  # With two labels there is one logistic output.
        output = np.hstack([0 * output, output])[:, -len(model.classes_) :]
    whole = np.zeros((len(output), len(STRATEGIES)))
    whole[-1] = _NEVER_WON
    whole[:, model.classes_] = output
    return [hidden, whole]


def fit_selector(features: Sequence[Mapping[str, float]], fitness: np.ndarray, kind: str = "fitness") -> Selector:
    """From each pair's features and its row of fitness, in the order of `STRATEGIES`."""
    names = tuple(features[0])
    table = np.array([[row.get(name, np.nan) for name in names] for row in features])
    scale = np.nanstd(table, axis=0)
    selector = Selector(
        names, np.nanmean(table, axis=0), np.where(scale > 1e-9, scale, np.inf), STRATEGIES, {}, kind, None
    )
    inputs, networks = np.array([selector.standardised(row) for row in features]), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The iterations are few on purpose.
        for name, fit in ("fitness", _regressor), ("classifier", _classifier):
            members = [fit(inputs, fitness, seed) for seed in range(_MEMBERS)]
            networks[name] = Network(*map(np.array, zip(*members, strict=True)))
    return replace(selector, networks=networks)


def subject_folds(subjects: Sequence[str]) -> dict[str, int]:
    """A fold for each subject, with the larger subjects dealt out first."""
    counts = Counter(subjects)
    return {name: index % _FOLDS for index, name in enumerate(sorted(counts, key=lambda name: (-counts[name], name)))}


def held_out_selectors(labels: Sequence[PairLabel]) -> Iterator[tuple[np.ndarray, Selector]]:
    """Which labels each fold holds, and a selector that was fitted to the other subjects."""
    folds = subject_folds([label.subject for label in labels])
    fitness, own = np.array([fitness_of(label) for label in labels]), np.array([folds[one.subject] for one in labels])
    for fold in np.unique(own):
        yield (
            own == fold,
            fit_selector([labels[i].features for i in np.flatnonzero(own != fold).tolist()], fitness[own != fold]),
        )
