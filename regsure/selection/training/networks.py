"""Fitting the selector's two networks to labels, and measuring them on subjects that they have not seen."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from regsure.selection.networks import Network, scaling_of
from regsure.selection.options import STRATEGIES
from regsure.selection.selector import Selector
from regsure.selection.training.labelling import PairLabel

_UNITS, _MEMBERS = 24, 4
_FOLDS = 5
_TIME_POWER = 0.08  # Twice the time costs 5% of the fitness.
_HOPELESS = 0.4  # This far below the best, strategies need not be told apart.
_TARGET_SCALE, _PENALTY = 10, 30.0
_STEPS = 150
_NEVER_WON = -20  # Log odds.


def fitness_of(label: PairLabel) -> np.ndarray:
    """From 0 to 1: 1 for no error and a half at the tolerance, less a little for time beyond the search's."""
    return (1 + label.seconds / label.shared_seconds) ** -_TIME_POWER / (1 + label.errors**2)


def _layers(model: MLPRegressor | MLPClassifier) -> list[np.ndarray]:
    return [np.vstack(layer) for layer in zip(model.coefs_, model.intercepts_, strict=True)]


def ensemble(fit: Callable[[int], list[np.ndarray]], members: int = _MEMBERS) -> Network:
    """Of the hidden and output layers that `fit` gives for several seeds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The iterations are few on purpose.
        return Network(*map(np.array, zip(*map(fit, range(members)), strict=True)))


def fit_regressors(
    inputs: np.ndarray, targets: np.ndarray, scale: float, penalty: float, members: int = _MEMBERS
) -> Network:
    """`scale` should bring the targets' differences to about 1, where the networks learn best."""

    # Not L-BFGS: scikit-learn averages the loss over the outputs but sums its gradient, which ends the line search.
    steps = {"learning_rate_init": 0.02, "max_iter": _STEPS, "n_iter_no_change": _STEPS, "batch_size": len(inputs)}

    def fit(seed: int) -> list[np.ndarray]:
        model = MLPRegressor(hidden_layer_sizes=(_UNITS,), alpha=penalty, random_state=seed, **steps)
        hidden, output = _layers(model.fit(inputs, scale * targets))
        return [hidden, output / scale]

    return ensemble(fit, members)


def classifier_layers(model: MLPClassifier, classes: int) -> list[np.ndarray]:
    """Of a fitted classifier, with an output for each of the classes, whether it has seen that one or not."""
    hidden, output = _layers(model)
    if output.shape[1] == 1:  # With two labels there is one logistic output.
        output = np.hstack([0 * output, output])[:, -len(model.classes_) :]
    whole = np.zeros((len(output), classes), output.dtype)
    whole[-1] = _NEVER_WON
    whole[:, model.classes_] = output
    return [hidden, whole]


def _classifier(inputs: np.ndarray, fitness: np.ndarray, seed: int) -> list[np.ndarray]:
    model = MLPClassifier((_UNITS,), alpha=3.0, solver="lbfgs", max_iter=120, random_state=seed)
    return classifier_layers(model.fit(inputs, fitness.argmax(axis=1)), len(STRATEGIES))


def fit_selector(features: Sequence[Mapping[str, float]], fitness: np.ndarray, kind: str = "fitness") -> Selector:
    """From each pair's features and its row of fitness, in the order of `STRATEGIES`."""
    scaling = scaling_of(features)
    inputs = np.array([scaling.standardised(row) for row in features])
    shortfalls = np.maximum(fitness - fitness.max(axis=1, keepdims=True), -_HOPELESS)  # Only differences decide.
    networks = {
        "fitness": fit_regressors(inputs, shortfalls, _TARGET_SCALE, _PENALTY),
        "classifier": ensemble(partial(_classifier, inputs, fitness)),
    }
    return Selector(scaling.features, scaling.centre, scaling.scale, STRATEGIES, networks, kind, None)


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
