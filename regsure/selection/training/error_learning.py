"""Fitting the distribution of the local error, and calibrating its bounds on subjects that were left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.neural_network import MLPClassifier

from regsure.pairs.local_error.model import LOG_EDGES, SOURCES, ErrorDistributions, ErrorModel
from regsure.selection.networks import Network
from regsure.selection.training.error_trials import ErrorTrial
from regsure.selection.training.networks import classifier_layers, ensemble, subject_folds

_COVERAGES = 0.93, 0.91  # At a point, and of the mean: a little above the 90% that should hold on other subjects.
_LEVELS = np.arange(0.5, 0.995, 0.005)
_UNITS, _EPOCHS, _PENALTY = 48, 12, 0.05
# The features that each perceptron is denied, by how their names begin. One that knows that a pair is good as a whole
# tends to excuse a bad region in it.
_BLINDNESS = ((), ("pair_", "pose_"), ("pair_", "pose_"), ("pair_", "pose_", "far_", "largest_", "deformation"))
_UNRESOLVED_VOXELS = 0.2  # No truth is better than this, so no bound should be.
_POINTS = 160  # Of each trial, for each member.
# In standard deviations. A feature of a whole pair could tell the few subjects apart, so it is blurred.
_PAIR_NOISE = 0.3


def _examples(trials: Sequence[ErrorTrial], rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The features and the errors in the features' unit, at as many points of each trial."""
    draws = [(trial, rng.integers(len(trial.errors), size=_POINTS)) for trial in trials]
    features = {name: np.concatenate([one.features[name][at] for one, at in draws]) for name in trials[0].features}
    errors = np.concatenate([one.errors[at] / one.spacing for one, at in draws])
    return features, np.hypot(errors, _UNRESOLVED_VOXELS * np.exp(features["voxel"]))


def _uncalibrated(trials: Sequence[ErrorTrial]) -> ErrorModel:
    features, _ = _examples(trials, np.random.default_rng(0))
    table = np.column_stack(list(features.values()))
    centre, scale = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    blank = ErrorModel(tuple(features), centre, np.where(scale > 0, scale, np.inf), Network(table, table), np.empty(0))
    of_pair = np.array([all(np.ptp(np.nan_to_num(one.features[name])) == 0 for one in trials) for name in features])

    def fit(seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)
        own, errors = _examples(trials, rng)
        inputs = blank.inputs(own)
        inputs[:, of_pair] += _PAIR_NOISE * rng.standard_normal((len(inputs), of_pair.sum()), np.float32)
        classes = np.digitize(np.log(errors + 1e-9), LOG_EDGES[1:-1])
        model = MLPClassifier(
            (_UNITS,), alpha=_PENALTY, batch_size=512, learning_rate_init=0.004, max_iter=_EPOCHS, random_state=seed
        )
        seen = np.array([not name.startswith(_BLINDNESS[seed]) for name in features])
        hidden, output = classifier_layers(model.fit(inputs * seen, classes), len(LOG_EDGES) - 1)
        hidden[:-1] *= seen[:, None]
        return [hidden, output]

    return replace(blank, network=ensemble(fit, len(_BLINDNESS)))


def held_out_distributions(trials: Sequence[ErrorTrial]) -> list[ErrorDistributions]:
    """For each trial, by a model that has not seen its subject."""
    folds = subject_folds([trial.subject for trial in trials])
    models = {
        fold: _uncalibrated([trial for trial in trials if folds[trial.subject] != fold]) for fold in set(folds.values())
    }
    return [models[folds[trial.subject]].distributions(trial.features, trial.spacing) for trial in trials]


def calibrated_levels(trials: Sequence[ErrorTrial], unseen: Sequence[ErrorDistributions]) -> np.ndarray:
    """For each of `SOURCES`, the lowest quantiles at which the bounds at a point and on the mean hold often enough."""
    held: dict[str, list[np.ndarray]] = defaultdict(list)
    for trial, distributions in zip(trials, unseen, strict=True):
        bounds = np.array([distributions.quantile(level) for level in _LEVELS])
        at_points, on_mean = np.mean(trial.errors <= bounds, axis=1), trial.errors.mean() <= bounds.mean(axis=1)
        held[trial.kind].append(np.column_stack([at_points, on_mean]))
    too_low = np.array([np.sum(np.mean(held[source], axis=0) < _COVERAGES, axis=0) for source in SOURCES])
    return _LEVELS[np.minimum(too_low, len(_LEVELS) - 1)]


def fit_error_model(trials: Sequence[ErrorTrial]) -> ErrorModel:
    return replace(_uncalibrated(trials), levels=calibrated_levels(trials, held_out_distributions(trials)))
