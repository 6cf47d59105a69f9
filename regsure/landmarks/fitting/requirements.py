"""What a set of pairs must offer for each model, and what to add when it does not."""

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.common.options import MAX_SPLINE_PAIRS
from regsure.landmarks.fitting.linear import FLAT, principal_spreads, residuals_of
from regsure.verdict import Reason

_EXTRA_PAIRS = {"affine": 1, "thin-plate": 2}  # Beyond one for each dimension.
_COINCIDENT = 1e-12  # A spread this far below the coordinates is only rounding.
_NARROW = 0.1  # Of the widest spread. A wider one that the fit cannot explain means wrong pairs, which are named later.
_MOSTLY_NOISE = 0.25  # As a share of the squared spread.

# A short list shows too little of its error for a refusal, and gets a warning.
_SHORT_LIST = 5
_SHORT_LIST_FACTOR = 10  # A fit to so few pairs absorbs much of their error, so its residuals count this much more.
_SHORT_AFFINE_LIST = 6  # Pairs beyond one for each dimension.


def check_configuration(fixed: np.ndarray, moving: np.ndarray, model: str) -> list[Reason]:
    """Refuse (n, d) pairs that do not determine the model, and return warnings for those that may not."""
    count, dimensions = fixed.shape
    needed = dimensions + _EXTRA_PAIRS.get(model, 0)
    what = "A fit" if model == "auto" else f"The {model} model"
    if count < needed:
        raise InputError(
            f"Too few pairs. {what} needs {needed} in {dimensions}D and has {count}. Add {needed - count}."
        )
    if model == "thin-plate" and count > MAX_SPLINE_PAIRS:
        raise InputError(f"{what} takes at most {MAX_SPLINE_PAIRS} pairs, not {count}. Thin them out.")
    _require_spread(fixed, "fixed", model)
    _require_spread(moving, "moving", model)
    return _check_spread_against_noise(fixed, moving, model)


def _require_spread(points: np.ndarray, side: str, model: str) -> None:
    count, dimensions = points.shape
    spreads = principal_spreads(points)
    if spreads[0] <= _COINCIDENT * max(np.abs(points).max(), _COINCIDENT):
        raise InputError(f"The {side} landmarks are all at one place. Add landmarks that lie apart.")
    rank = int(np.sum(spreads > FLAT * spreads[0]))
    if rank == 1 and count > 2:
        raise InputError(f"The {side} landmarks are collinear. Add a pair well away from their line.")
    if rank < dimensions and model in _EXTRA_PAIRS:
        raise InputError(
            f"The {side} landmarks lie in one plane and their partners do not, which leaves the {model} model "
            "undetermined. Add a pair away from that plane, or choose the rigid or similarity model."
        )


def _check_spread_against_noise(fixed: np.ndarray, moving: np.ndarray, model: str) -> list[Reason]:
    """Points that were placed on a line or a plane are never exactly on it. A fit would take that scatter as shape."""
    count, dimensions = fixed.shape
    if dimensions == 3 and _only_noise_beyond(1, fixed, moving, "similarity"):
        refused_from = _SHORT_LIST
        problem = Reason(
            "nearly_collinear",
            "The landmarks are collinear to within their error, which leaves the turn about their line undetermined. "
            "Add a pair well away from that line.",
        )
    elif model in _EXTRA_PAIRS and _only_noise_beyond(dimensions - 1, fixed, moving, "affine"):
        refused_from = dimensions + _SHORT_AFFINE_LIST
        problem = Reason(
            "nearly_coplanar" if dimensions == 3 else "nearly_collinear",
            f"The landmarks lie in one {'plane' if dimensions == 3 else 'line'} to within their error, which leaves "
            f"the {model} model undetermined. Add a pair well away from it, or choose the rigid or similarity model.",
        )
    else:
        return []
    if count >= refused_from:
        raise InputError(str(problem))
    return [problem]


def _only_noise_beyond(rank: int, fixed: np.ndarray, moving: np.ndarray, model: str) -> bool:
    """Whether the points leave their `rank` widest directions by little more than their own error."""
    centred = moving - moving.mean(axis=0)
    _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
    if spreads[rank] > _NARROW * spreads[0]:
        return False
    narrow_axes = axes[rank:].T
    squared_offsets = np.sum((centred @ narrow_axes) ** 2, axis=1)
    squared_residuals = np.sum((residuals_of(fixed, moving, model) @ narrow_axes) ** 2, axis=1)
    share = _MOSTLY_NOISE / _SHORT_LIST_FACTOR if len(fixed) < _SHORT_LIST else _MOSTLY_NOISE
    # The median ignores a wrong pair, and the mean counts the one pair that was added away from the others.
    return bool(np.median(squared_residuals) > share * np.mean(squared_offsets))
