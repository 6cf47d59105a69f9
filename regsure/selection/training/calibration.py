"""Calibrating the verdict on registrations by selectors that had not seen their subject."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.evidence import PoseEvidence
from regsure.pairs.judging import lost_terms
from regsure.pairs.linear import register_linearly
from regsure.selection.selector import Calibration, Selector
from regsure.selection.training.pairs import TrainingRecipe, make_case

EFFORTS = ("fast", "standard")  # In the order of a calibration's rows.
_LOST_TOLERANCES = 4  # Further off, a result is no imprecise match but a wrong one.


@dataclass(frozen=True)
class Trial:
    """One registration with a known error."""

    subject: str
    real: bool
    flaw: str
    effort: str
    error_mm: float  # Infinite for unrelated images.
    tolerance_mm: float
    seconds: float
    evidence: PoseEvidence

    @property
    def lost(self) -> bool:
        return self.error_mm > _LOST_TOLERANCES * self.tolerance_mm and self.flaw != "misfit"


def try_pair(recipe: TrainingRecipe, selector: Selector) -> list[Trial]:
    """Register one training pair at each effort."""
    case, trials = make_case(recipe), []
    for effort in EFFORTS:
        pair, began = case.fresh_pair(), time.process_time()
        result = register_linearly(pair, case.model, selector, forest_loader(pair), effort=effort, seed=recipe.seed)
        seconds = time.process_time() - began
        error = case.error(result.transform)
        error = np.inf if recipe.flaw in ("unrelated", "look-alike") else error
        real = recipe.known is not None
        trials.append(
            Trial(recipe.subject, real, recipe.flaw, effort, error, case.tolerance_mm, seconds, result.evidence)
        )
    return trials


def _lost_weights(trials: Sequence[Trial]) -> np.ndarray:
    terms = np.array([lost_terms(trial.evidence)[1:] for trial in trials])
    model = LogisticRegression(C=3.0, max_iter=500).fit(terms, [trial.lost for trial in trials])
    return np.r_[model.intercept_, model.coef_[0]]


def fit_calibration(trials: Sequence[Trial]) -> Calibration:
    # Pairs with little overlap only test it. Fitting to them as well doubts more good results, and catches no more.
    groups = [[trial for trial in trials if trial.effort == effort and trial.flaw != "partial"] for effort in EFFORTS]
    return Calibration(np.array([_lost_weights(group) for group in groups]))
