"""The sentences in which a fit explains its model and its localisation error."""

import numpy as np

from regsure.verdict import Reason

_SMALLEST_SHOWN_P = 0.001
_ROUND = 1.001  # Deviations within this factor of one another are shown as one.

SPLINE_FITTED = Reason(
    "model_named", "A thin-plate spline was fitted, smoothed as far as the localisation error calls for."
)
SPLINE_FOLDS = Reason("spline_folds", "The spline folds space over. Look for a wrong pair, or choose the affine model.")
ERROR_OVERRULED = Reason(
    "error_overruled", "The residuals are too large for the stated localisation error, so they set its size."
)
ERROR_TAKEN_AS_ROUND = Reason(
    "error_taken_as_round", "There are too few pairs to estimate an anisotropic error, so it is taken as round."
)
HEAVY_TAILS = Reason("heavy_tails", "The errors have heavy tails, which widen the ellipsoids of observed positions.")
EXACT_PAIRS = Reason(
    "exact_pairs",
    "The pairs agree exactly, so they show no localisation error. If they were copied or computed, give "
    "the error that you expect.",
)


def _p_value(p: float) -> str:
    return f"p < {_SMALLEST_SHOWN_P}" if p < _SMALLEST_SHOWN_P else f"p = {p:.2g}"


def model_chosen(model: str, matrix: np.ndarray, scale_p: float, strain_p: float | None) -> Reason:
    """`strain_p` is None where the pairs are too few to test for stretch and shear."""
    stretches = np.linalg.svd(matrix, compute_uv=False)
    if model == "similarity":
        why = f"the moving landmarks are {stretches[0]:.4g} times as far apart ({_p_value(scale_p)})"
    elif strain_p is None:
        why = f"the landmarks show no clear scaling ({_p_value(scale_p)})"
    elif model == "affine":
        why = f"lengths change by factors from {stretches[-1]:.4g} to {stretches[0]:.4g} ({_p_value(strain_p)})"
    else:
        why = f"the landmarks show no clear scaling ({_p_value(scale_p)}), stretch or shear ({_p_value(strain_p)})"
    return Reason("model_chosen", f"The {model} model was chosen: {why}.")


def model_named(model: str) -> Reason:
    return Reason("model_named", f"The {model} model was fitted, as asked, and is trusted as far as the pairs agree.")


def model_rejected(model: str) -> Reason:
    return Reason(
        "model_rejected",
        f"The landmarks reject the {model} model, and the ellipsoids take in its misfit. "
        "Choose the model 'auto' for a closer fit.",
    )


def rigidity_unchecked(model: str, dimensions: int) -> Reason:
    return Reason(
        "rigidity_unchecked",
        f"Rigidity was not checked: a test for stretch and shear takes {dimensions + 2} pairs. The "
        f"ellipsoids assume that the {model} model is right.",
    )


def bending_not_followed(model: str) -> Reason:
    return Reason(
        "bending_not_followed",
        f"The landmarks bend in a way that the {model} model cannot follow, and the ellipsoids take in that "
        "misfit. The thin-plate model would follow it.",
    )


def error_assumed(count: int, deviation: float, unit: str) -> Reason:
    return Reason(
        "error_assumed",
        f"{count} pairs are too few to estimate the localisation error of this fit, so "
        f"{deviation:.3g} {unit} along each axis was assumed. Add pairs, or give the error.",
    )


def localization_error(deviations: np.ndarray, unit: str, *, known: bool) -> Reason:
    """`deviations` lie along the error's principal axes, largest first."""
    if deviations[0] < _ROUND * deviations[-1]:
        size = f"{deviations[0]:.3g} {unit} along each axis"
    else:
        size = f"{', '.join(f'{value:.3g}' for value in deviations)} {unit} along its principal axes"
    return Reason("localization_error", f"The localisation error is {'taken' if known else 'estimated'} as {size}.")
