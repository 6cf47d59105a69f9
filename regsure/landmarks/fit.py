"""`fit_landmarks`: a transform from pairs of points, with error ellipsoids whose coverage holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError, require_choice
from regsure.imaging.points.lists import Pairs, listed
from regsure.imaging.points.options import ASSUMED_ERROR, MAX_COORDINATE
from regsure.imaging.points.pairing import PointSource
from regsure.landmarks.common.options import MODELS, NOISES
from regsure.landmarks.fitting.plane import find_planes
from regsure.landmarks.fitting.requirements import check_configuration
from regsure.landmarks.fitting.solution import NoiseSetting, solve
from regsure.landmarks.pairing import gather_pairs
from regsure.landmarks.result import LandmarkFit

_LEAST_ERROR = 1e-12  # A smaller standard deviation is none, in any unit.
_LEAST_VARIANCE = 1e-10  # Of the largest. A flatter covariance cannot be inverted reliably.
_ASYMMETRY = 1e-9  # Of a covariance's largest entry: what rounding may leave.


def fit_landmarks(
    fixed_points: PointSource,
    moving_points: PointSource,
    model: str = "auto",
    *,
    noise: str = "auto",
    localization_error: ArrayLike | None = None,
    assumed_error: float = ASSUMED_ERROR,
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
    if not _LEAST_ERROR < assumed_error < MAX_COORDINATE:
        raise InputError(f"The assumed error must be a positive length, not {assumed_error}.")
    pairs = pairs.without_repeats()
    fixed, moving = pairs.fixed[pairs.used], pairs.moving[pairs.used]
    given = None if localization_error is None else _covariance(localization_error, fixed.shape[1])
    setting = NoiseSetting(noise, given, assumed_error, unit)
    planes = find_planes(fixed, moving)
    if planes:
        fixed_plane, moving_plane = planes
        fixed, moving = fixed_plane.flatten(fixed), moving_plane.flatten(moving)
        if given is not None:
            setting = replace(setting, given=moving_plane.flatten_covariance(given))
    try:
        warnings = check_configuration(fixed, moving, model)
    except InputError as error:
        lost: dict[str, Sequence[str]] = {
            "Without a partner": pairs.unpaired,
            "Repeated": [pairs.labels[row] for row in pairs.repeated],
        }
        notes = [f"{why}: {listed(names)}." for why, names in lost.items() if names]
        raise InputError(" ".join([str(error), *notes])) from None
    solution = solve(fixed, moving, model, setting, warnings)
    return LandmarkFit(pairs, fixed, moving, solution, setting, planes)


def _covariance(error: ArrayLike, dimensions: int) -> np.ndarray:
    """The (d, d) covariance from one standard deviation, one for each axis, or a matrix, which may be flat."""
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
    if values.shape != (dimensions, dimensions) or not np.allclose(
        values, values.T, atol=_ASYMMETRY * np.abs(values).max()
    ):
        raise problem
    variances = np.linalg.eigvalsh(values)
    if variances[0] <= max(_LEAST_VARIANCE * variances[-1], _LEAST_ERROR**2):
        raise problem
    return values
