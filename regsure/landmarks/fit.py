"""`fit_landmarks`: a transform from pairs of points, with error ellipsoids whose coverage holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError, require_choice
from regsure.landmarks.fitting.linear import Array
from regsure.landmarks.fitting.plane import find_planes
from regsure.landmarks.fitting.requirements import lost_in_noise, require_enough
from regsure.landmarks.fitting.solution import NoiseSetting, solve
from regsure.landmarks.options import MAX_COORDINATE, MODELS, NOISES
from regsure.landmarks.pairing import PointSource, gather_pairs
from regsure.landmarks.points import Pairs, listed
from regsure.landmarks.result import LandmarkFit


def fit_landmarks(
    fixed_points: PointSource,
    moving_points: PointSource,
    model: str = "auto",
    *,
    noise: str = "auto",
    localization_error: ArrayLike | None = None,
    assumed_error: float = 1.0,
    pairing: str = "auto",
    leave_out: Iterable[int | str] = (),
    unit: str = "mm",
) -> LandmarkFit:
    """Fit the transform that maps fixed landmarks to moving ones.

    Args:
        fixed_points, moving_points: (n, 2) or (n, 3) arrays in LPS, or point files. A row of NaN is an unplaced point.
        model: "rigid", "similarity", "affine" or "thin-plate"; "auto" takes the narrowest linear model that fits.
        noise: the shape of the estimated localisation error: "round", "anisotropic", or "auto" to follow the evidence.
        localization_error: the error of a pair in moving space, if you know it: one standard deviation, one for each
            axis, or a covariance matrix.
        assumed_error: the standard deviation that stands in when the pairs are too few for an estimate.
        pairing: "label", "order" or "geometry"; "auto" takes labels where they match, and else the order.
        leave_out: pairs to keep out of the fit, by label or by index from 0.
        unit: "mm", "um", "nm" or "px": the unit of plain numbers and of the results.
    """
    pairs = gather_pairs(fixed_points, moving_points, pairing, leave_out, unit, rigid=model == "rigid")
    return fit_pairs(pairs, model, noise, localization_error, assumed_error, unit)


def fit_pairs(
    pairs: Pairs, model: str, noise: str, localization_error: ArrayLike | None, assumed_error: float, unit: str
) -> LandmarkFit:
    require_choice("model", model, MODELS)
    require_choice("noise", noise, NOISES)
    if not 1e-12 < assumed_error < MAX_COORDINATE:
        raise InputError(f"The assumed error must be a positive length, not {assumed_error}.")
    pairs = pairs.without_repeats()
    fixed, moving = pairs.fixed[pairs.used], pairs.moving[pairs.used]
    given = None if localization_error is None else _covariance(localization_error, fixed.shape[1])
    setting = NoiseSetting(noise, given, assumed_error, unit)
    if planes := find_planes(fixed, moving):
        fixed, moving = planes[0].flatten(fixed), planes[1].flatten(moving)
        setting = replace(setting, given=None if given is None else planes[1].flatten_covariance(given))
    try:
        require_enough(fixed, moving, model)
    except InputError as error:
        lost: dict[str, Sequence[str]] = {
            "Without a partner": pairs.unpaired,
            "Repeated": [pairs.labels[row] for row in pairs.repeated],
        }
        notes = [f"{why}: {listed(names)}." for why, names in lost.items() if names]
        raise InputError(" ".join([str(error), *notes])) from None
    solution = solve(fixed, moving, model, setting)
    if doubt := lost_in_noise(fixed, moving, model):
        solution.warnings.insert(0, doubt.message)
    return LandmarkFit(pairs, fixed, moving, solution, setting, planes)


def _covariance(error: ArrayLike, dimensions: int) -> Array:
    problem = InputError(
        f"The localisation error must be one positive number, one for each of the {dimensions} axes, or a "
        f"{dimensions} by {dimensions} covariance matrix."
    )
    try:
        values = np.array(error, dtype=np.float64)
    except (TypeError, ValueError):
        raise problem from None
    if not np.all(np.abs(values) < MAX_COORDINATE):
        raise problem
    if values.shape in ((), (1,), (dimensions,)) and np.all(values > 0):
        values = np.eye(dimensions) * values**2
    elif values.shape == (dimensions**2,):
        values = values.reshape(dimensions, dimensions)
    if values.shape != (dimensions, dimensions) or not np.allclose(values, values.T, atol=1e-9 * np.abs(values).max()):
        raise problem
    variances = np.linalg.eigvalsh(values)
    if variances[0] <= max(1e-10 * variances[-1], 1e-24):
        raise problem
    return values
