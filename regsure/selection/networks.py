"""Multilayer perceptrons as plain arrays, which run without scikit-learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_WIDEST_FEATURE = 3.0  # In standard deviations. A network is not to be trusted further out.


@dataclass(frozen=True)
class Network:
    """Perceptrons with one hidden layer of rectifiers. Each array's first axis counts those that are averaged."""

    hidden: np.ndarray  # (members, features + 1, units), the last row being the bias
    output: np.ndarray  # (members, units + 1, outputs)

    def of_members(self, inputs: np.ndarray) -> np.ndarray:
        """Each perceptron's outputs (members, examples, outputs) for inputs (examples, features)."""
        units = np.maximum(inputs @ self.hidden[:, :-1] + self.hidden[:, -1:], 0)
        return units @ self.output[:, :-1] + self.output[:, -1:]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The mean outputs for one example."""
        return self.of_members(inputs[None]).mean(axis=0)[0]


@dataclass(frozen=True)
class FeatureScaling:
    """From features by name to a network's inputs. One that is missing counts as usual."""

    features: tuple[str, ...]
    centre: np.ndarray
    scale: np.ndarray

    def standardised(self, features: Mapping[str, float]) -> np.ndarray:
        values = (np.array([features.get(name, np.nan) for name in self.features]) - self.centre) / self.scale
        return np.clip(np.nan_to_num(values), -_WIDEST_FEATURE, _WIDEST_FEATURE)


def scaling_of(examples: Sequence[Mapping[str, float]]) -> FeatureScaling:
    names = tuple(examples[0])
    table = np.array([[row.get(name, np.nan) for name in names] for row in examples])
    scale = np.nanstd(table, axis=0)
    return FeatureScaling(names, np.nanmean(table, axis=0), np.where(scale > 1e-9, scale, np.inf))
