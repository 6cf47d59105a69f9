"""The learned distribution of the error at a place, given the evidence there."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from regsure.edges.model_file import open_model, write_model
from regsure.outputs import AnyPath
from regsure.selection.networks import FeatureScaling, Network
from regsure.selection.selector import SHIPPED_PATH as SELECTOR_PATH

SHIPPED_PATH = SELECTOR_PATH.with_name("local_error.npz")
_KIND, _VERSION = "local error", 1
# The classes of error, by the logarithms of their edges in voxels of the search: half octaves from 1/45 to 16.
LOG_EDGES = np.log(2) * np.arange(-11, 9) / 2
SOURCES = ("linear", "deformable", "foreign")  # RegSure's own results, and transforms without witnesses.
# Beside that of unrelated places: the mismatch of a pair that clearly matches, and of a place that does not at all.
CLEAR_MISMATCH, _CHANCE_MISMATCH = np.log(0.25), np.log(0.8)
_WHOLLY_SHOWN = 0.8
_WIDEST_FEATURE = 4.0  # In standard deviations.


@dataclass(frozen=True)
class ErrorDistributions:
    """One for each of some places."""

    cumulative: np.ndarray  # (places, edges): the probability of an error below each edge.
    unit_mm: float

    def __getitem__(self, places: np.ndarray) -> "ErrorDistributions":
        return ErrorDistributions(self.cumulative[places], self.unit_mm)

    def quantile(self, level: float) -> np.ndarray:
        upper = np.clip(np.sum(self.cumulative < level, axis=1), 1, len(LOG_EDGES) - 1)
        below, above = (np.take_along_axis(self.cumulative, at[:, None], 1)[:, 0] for at in (upper - 1, upper))
        part = (level - below) / np.maximum(above - below, 1e-9)
        return self.unit_mm * np.exp(np.interp(upper - 1 + part, np.arange(len(LOG_EDGES)), LOG_EDGES))

    def chance_beyond(self, error_mm: float) -> np.ndarray:
        position = float(np.interp(np.log(error_mm / self.unit_mm), LOG_EDGES, np.arange(len(LOG_EDGES))))
        lower = min(int(position), len(LOG_EDGES) - 2)
        return 1 - self.cumulative[:, lower : lower + 2] @ [lower + 1 - position, position - lower]


@dataclass(frozen=True)
class ErrorModel(FeatureScaling):
    """The levels are calibrated on subjects that were left out."""

    network: Network  # The log odds of each class.
    # For each of SOURCES: the quantile that bounds the error at a point, and that whose mean bounds the mean error.
    levels: np.ndarray

    def inputs(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """(places, inputs). A feature that is missing counts as usual."""
        values = (np.column_stack([features[name] for name in self.features]) - self.centre) / self.scale
        return np.nan_to_num(values.astype(np.float32)).clip(-_WIDEST_FEATURE, _WIDEST_FEATURE)

    def distributions(self, features: Mapping[str, np.ndarray], unit_mm: float) -> ErrorDistributions:
        odds = np.exp(self.network.of_members(self.inputs(features)).clip(-60, 60))
        chances = np.mean(odds / odds.sum(axis=-1, keepdims=True), axis=0)
        cumulative = np.pad(np.cumsum(chances, axis=1), [(0, 0), (1, 0)])
        # Whatever was learnt: of two directions that contradict each other, one is off by half their distance.
        least = np.minimum(features["round_trip"] - np.log(2), LOG_EDGES[-2])
        # And a place that matches nothing, in a pair that usually matches, may be anywhere.
        unmatched = (features["wide_mismatch"] > _CHANCE_MISMATCH) & (features["pair_wide_mismatch"] < CLEAR_MISMATCH)
        least[unmatched & (features["shown"] > _WHOLLY_SHOWN)] = LOG_EDGES[-2]
        cumulative[least[:, None] > LOG_EDGES] = 0
        return ErrorDistributions(cumulative, unit_mm)

    def levels_for(self, source: str) -> tuple[float, float]:
        at_point, on_mean = self.levels[SOURCES.index(source)]
        return float(at_point), float(on_mean)

    def save(self, path: AnyPath) -> None:
        arrays = {name: getattr(self, name) for name in ("features", "centre", "scale", "levels")}
        write_model(path, _KIND, _VERSION, arrays | vars(self.network))


@cache
def shipped_error_model() -> ErrorModel:
    with open_model(SHIPPED_PATH, _KIND, _VERSION) as arrays:
        scaling = tuple(map(str, arrays["features"])), arrays["centre"], arrays["scale"]
        network = Network(arrays["hidden"], arrays["output"])
        return ErrorModel(*scaling, network, arrays["levels"])
