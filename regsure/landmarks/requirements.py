"""What a set of pairs must offer for each model, and what to add when it does not."""

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.linear import FLAT, Array, widths
from regsure.landmarks.options import MAX_SPLINE_PAIRS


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
