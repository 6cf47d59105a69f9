"""The learned choice of strategy (Elkeshreu and Basir, 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from regsure.edges.model_file import open_model, write_model
from regsure.errors import InputError
from regsure.outputs import AnyPath
from regsure.selection.networks import FeatureScaling, Network
from regsure.selection.options import SELECTORS
from regsure.selection.recipe_selector import RecipeSelector, recipe_selector_in
from regsure.selection.strategies import Strategy

SHIPPED_PATH = Path(__file__).parent / "models" / "selector.npz"
_KIND, _VERSION = "selector", 2
_FITNESS_SCALE = 0.03  # A predicted fitness this much lower gets 1/e of the room on the wheel.


@dataclass(frozen=True)
class Calibration:
    """The weights of the log odds of a lost pose. Row 0 is for one strategy with a cross-check, row 1 for a race."""

    lost: np.ndarray


@dataclass(frozen=True)
class Selector(FeatureScaling):
    strategies: tuple[str, ...]
    networks: dict[str, Network]  # "fitness" predicts each strategy's; "classifier" the log odds that it is the best.
    kind: str  # The network in use.
    calibration: Calibration | None  # None in a site's own model, which takes the shipped one.
    deformable: RecipeSelector | None = None  # Likewise None in a model that has learnt no deformable pair.

    def fitness(self, features: Mapping[str, float]) -> dict[str, float]:
        """Each strategy's share of the roulette wheel, best first. The best has 1."""
        outputs = self.networks[self.kind](self.standardised(features))
        shares = np.exp((outputs - outputs.max()) / (_FITNESS_SCALE if self.kind == "fitness" else 1))
        return {self.strategies[index]: float(shares[index]) for index in np.argsort(-outputs, kind="stable")}

    def save(self, path: AnyPath) -> None:
        arrays = {name: getattr(self, name) for name in ("features", "centre", "scale", "strategies")}
        for kind, network in self.networks.items():
            arrays |= {f"{kind}_{name}": layer.astype(np.float32) for name, layer in vars(network).items()}
        if self.calibration:
            arrays |= {f"verdict_{name}": weights for name, weights in vars(self.calibration).items()}
        if self.deformable:
            arrays |= self.deformable.arrays()
        write_model(path, _KIND, _VERSION, arrays | {"preferred": self.kind})


def _read(path: AnyPath) -> Selector:
    with open_model(path, _KIND, _VERSION) as arrays:
        calibration = None
        if "verdict_lost" in arrays:
            calibration = Calibration(arrays["verdict_lost"])
        selector = Selector(
            tuple(map(str, arrays["features"])),
            arrays["centre"],
            arrays["scale"],
            tuple(Strategy.named(name).name for name in arrays["strategies"]),
            {kind: Network(arrays[f"{kind}_hidden"], arrays[f"{kind}_output"]) for kind in SELECTORS},
            str(arrays["preferred"]),
            calibration,
            recipe_selector_in(arrays),
        )
        for kind in (*SELECTORS, selector.kind):
            outputs = selector.networks[kind](selector.standardised({}))
            if outputs.shape != (len(selector.strategies),) or not np.isfinite(outputs).all():
                raise ValueError("its networks do not fit its strategies")
    return selector


@cache
def shipped_selector() -> Selector:
    return _read(SHIPPED_PATH)


def recipe_selector_of(selector: Selector) -> RecipeSelector:
    recipes = selector.deformable or shipped_selector().deformable
    assert recipes is not None
    return recipes


def load_selector(source: AnyPath | None) -> Selector:
    """The shipped model, with the network that `source` names if it does; or the model in a file."""
    if source is None:
        return shipped_selector()
    if isinstance(source, str) and source.casefold() in SELECTORS:
        return replace(shipped_selector(), kind=source.casefold())
    if not isinstance(source, str | Path):
        raise InputError(f"'selector' must be a model file or one of: {', '.join(SELECTORS)}.")
    return _read(source)


def spin_roulette(fitness: Mapping[str, float], count: int, rng: np.random.Generator) -> list[str]:
    """The strategies of fitness 1, and challengers drawn in proportion to their fitness.

    Each measure is on the wheel once, with its best optimizer, because only different measures check one another.
    """
    best_of_measure: dict[str, str] = {}
    for name in fitness:
        best_of_measure.setdefault(Strategy.named(name).measure, name)
    certain = [name for name in best_of_measure.values() if fitness[name] >= 1][:count]
    others = [name for name in best_of_measure.values() if name not in certain]
    shares = np.array([fitness[name] for name in others]) + 1e-12
    wanted = min(count - len(certain), len(others))
    drawn = rng.choice(len(others), wanted, replace=False, p=shares / shares.sum()) if wanted else range(0)
    return [*certain, *(others[index] for index in drawn)]
