"""The learned choice among deformable recipes, and the rule that settles their race."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regsure.selection.networks import FeatureScaling, Network

_PREFIX = "deformable_"
_CHALLENGERS = 2
_WHEEL_SCALE = 0.02  # A recipe whose expected error is this much higher, as a logarithm, gets 1/e of the room.
_HOPELESS = 0.15  # Beyond this, a challenger would win too seldom to be worth its time.


@dataclass(frozen=True)
class RecipeSelector(FeatureScaling):
    """Errors are logarithms, and only their differences within one pair mean anything."""

    recipes: tuple[str, ...]
    network: Network
    race_weights: np.ndarray  # Of the expected error, and then of each term of the race's evidence.

    def expected_errors(self, features: Mapping[str, float], among: Collection[str]) -> dict[str, float]:
        """Of those recipes, best first. One that the model has not learnt comes last."""
        errors = dict(zip(self.recipes, self.network(self.standardised(features)).tolist(), strict=True))
        unknown = max(errors.values()) + _HOPELESS
        return dict(sorted(((name, errors.get(name, unknown)) for name in among), key=lambda item: item[1]))

    @staticmethod
    def draw(expected: Mapping[str, float], rng: np.random.Generator) -> list[str]:
        """The first choice, and challengers from the roulette wheel."""
        first, *others = expected
        others = [name for name in others if expected[name] < expected[first] + _HOPELESS]
        if not others:
            return [first]
        shares = np.exp([(expected[first] - expected[name]) / _WHEEL_SCALE for name in others])
        drawn = rng.choice(len(others), min(_CHALLENGERS, len(others)), replace=False, p=shares / shares.sum())
        return [first, *(others[index] for index in drawn)]

    def race_errors(self, expected: Sequence[float], evidence: ArrayLike) -> np.ndarray:
        """The errors that are expected once each entrant's coarse run has been seen."""
        return np.column_stack([expected, evidence]) @ self.race_weights

    def arrays(self) -> dict[str, Any]:
        """For a model file."""
        arrays = {name: getattr(self, name) for name in ("features", "centre", "scale", "recipes", "race_weights")}
        arrays |= {name: layer.astype(np.float32) for name, layer in vars(self.network).items()}
        return {_PREFIX + name: array for name, array in arrays.items()}


def recipe_selector_in(arrays: Mapping[str, np.ndarray]) -> RecipeSelector | None:
    """Of a model file; None if it has none. Raises ValueError if its parts do not fit together."""
    if f"{_PREFIX}recipes" not in arrays:
        return None
    own = {name.removeprefix(_PREFIX): arrays[name] for name in arrays if name.startswith(_PREFIX)}
    selector = RecipeSelector(
        tuple(map(str, own["features"])),
        own["centre"],
        own["scale"],
        tuple(map(str, own["recipes"])),
        Network(own["hidden"], own["output"]),
        own["race_weights"],
    )
    if not np.isfinite([*selector.expected_errors({}, selector.recipes).values(), *selector.race_weights]).all():
        raise ValueError("its deformable network is not finite")
    return selector
