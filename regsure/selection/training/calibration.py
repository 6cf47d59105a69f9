"""Calibrating the verdict on registrations by selectors that had not seen their subject."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression

from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.evidence import PoseEvidence
from regsure.pairs.judging import bound_terms, lost_terms
from regsure.pairs.linear import register_linearly
from regsure.selection.selector import Calibration, Selector
from regsure.selection.training.pairs import TrainingRecipe, make_case

EFFORTS = ("fast", "standard")  # In the order of a calibration's rows.
_QUANTILE = 0.92  # A little above the 90% that the bound should hold for on other subjects.
_LOST_TOLERANCES = 4  # Further off, a result is no imprecise match but a wrong one.
_TRUTH_ALLOWANCE = 0.25  # In tolerances: a real pair's truth has an error of its own.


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
        error = np.inf if recipe.flaw == "unrelated" else error
        real = recipe.known is not None
        trials.append(
            Trial(recipe.subject, real, recipe.flaw, effort, error, case.tolerance_mm, seconds, result.evidence)
        )
    return trials


def _bound_weights(trials: Sequence[Trial]) -> np.ndarray:
    """Quantile regression without negative weights, so that worse evidence never lowers the bound."""
    tolerances, real = np.array([(trial.tolerance_mm, trial.real) for trial in trials]).T
    terms = np.array([bound_terms(trial.evidence) for trial in trials]) / tolerances[:, None]
    errors = np.maximum(np.array([trial.error_mm for trial in trials]) / tolerances - _TRUTH_ALLOWANCE * real, 0)
    # Real, simulated and misfit pairs count alike as groups, and a bound matters most where it is near the tolerance.
    groups = np.array([2 if trial.flaw == "misfit" else trial.real for trial in trials])
    weights = 1 / np.bincount(groups)[groups] / np.maximum(errors, 1)
    costs = np.r_[np.zeros(terms.shape[1]), _QUANTILE * weights, (1 - _QUANTILE) * weights]
    unit = np.eye(len(trials))
    return linprog(costs, A_eq=np.hstack([terms, unit, -unit]), b_eq=errors).x[: terms.shape[1]]


def _lost_weights(trials: Sequence[Trial]) -> np.ndarray:
    terms = np.array([lost_terms(trial.evidence)[1:] for trial in trials])
    model = LogisticRegression(C=3.0, max_iter=500).fit(terms, [trial.lost for trial in trials])
    return np.r_[model.intercept_, model.coef_[0]]


def fit_calibration(trials: Sequence[Trial]) -> Calibration:
    # Pairs with little overlap only test it. Fitting to them as well doubts more good results, and catches no more.
    groups = [[trial for trial in trials if trial.effort == effort and trial.flaw != "partial"] for effort in EFFORTS]
    return Calibration(
        np.array([_bound_weights([trial for trial in group if not trial.lost]) for group in groups]),
        np.array([_lost_weights(group) for group in groups]),
    )
