"""What a set of pairs must offer for each model, and what to add when it does not."""

from typing import NamedTuple

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.fitting.linear import FLAT, Array, residuals_of, widths
from regsure.landmarks.options import MAX_SPLINE_PAIRS

_NARROW = 0.1  # Of the widest spread. A wider one that the fit cannot explain means wrong pairs, which are named later.
_MOSTLY_NOISE = 0.25  # As a share of the squared spread.


def require_enough(fixed: Array, moving: Array, model: str) -> None:
    """Refuse pairs that do not determine the model."""
    count, dimensions = fixed.shape
    needed = dimensions + {"affine": 1, "thin-plate": 2}.get(model, 0)
    what = "A fit" if model == "auto" else f"The {model} model"
    if count < needed:
        raise InputError(
            f"Too few pairs. {what} needs {needed} in {dimensions}D and has {count}. Add {needed - count}."
        )
    if model == "thin-plate" and count > MAX_SPLINE_PAIRS:
        raise InputError(f"{what} takes at most {MAX_SPLINE_PAIRS} pairs, not {count}. Thin them out.")
    for name, points in (("fixed", fixed), ("moving", moving)):
        spread = widths(points)
        if spread[0] <= 1e-12 * max(np.abs(points).max(), 1e-12):
            raise InputError(f"The {name} landmarks are all at one place. Add landmarks that lie apart.")
        span = int(np.sum(spread > FLAT * spread[0]))
        if span == 1 and count > 2:
            raise InputError(f"The {name} landmarks are collinear. Add a pair well away from their line.")
        if span < dimensions and needed > dimensions:
            raise InputError(
                f"The {name} landmarks lie in one plane and their partners do not, which leaves the {model} model "
                "undetermined. Add a pair away from that plane, or choose the rigid or similarity model."
            )
    if (doubt := lost_in_noise(fixed, moving, model)) and doubt.certain:
        raise InputError(doubt.message)


class Doubt(NamedTuple):
    message: str
    certain: bool  # A shorter list shows too little of its error for a refusal, and gets a warning.


def lost_in_noise(fixed: Array, moving: Array, model: str) -> Doubt | None:
    """Points that were placed on a line or a plane are never exactly on it. A fit would take that scatter as shape."""
    count, dimensions = fixed.shape
    if dimensions == 3 and _only_noise_beyond(1, fixed, moving, "similarity"):
        return Doubt(
            "The landmarks are collinear to within their error, which leaves the turn about their line undetermined. "
            "Add a pair well away from that line.",
            count >= 5,
        )
    if model in ("affine", "thin-plate") and _only_noise_beyond(dimensions - 1, fixed, moving, "affine"):
        return Doubt(
            f"The landmarks lie in one {'plane' if dimensions == 3 else 'line'} to within their error, which leaves "
            f"the {model} model undetermined. Add a pair well away from it, or choose the rigid or similarity model.",
            count >= dimensions + 6,
        )
    return None


def _only_noise_beyond(span: int, fixed: Array, moving: Array, model: str) -> bool:
    """Whether the points leave their `span` widest directions by little more than their own error."""
    centred = moving - moving.mean(axis=0)
    _, spread, axes = np.linalg.svd(centred, full_matrices=False)
    if spread[span] > _NARROW * spread[0]:
        return False
    across, left = np.sum((np.array([centred, residuals_of(fixed, moving, model)]) @ axes[span:].T) ** 2, axis=2)
    # The median is deaf to a wrong pair, and the mean hears the one pair that was added away from the others.
    share = _MOSTLY_NOISE / (10 if len(fixed) < 5 else 1)  # A fit to so few pairs absorbs much of their error.
    return bool(np.median(left) > share * np.mean(across))
