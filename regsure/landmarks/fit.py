"""`fit_landmarks`: a transform from pairs of points, with error ellipsoids whose coverage holds."""

import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regsure.errors import InputError, require_choice
from regsure.landmarks.linear import Array
from regsure.landmarks.options import MAX_COORDINATE, MODELS, NOISES, UNITS
from regsure.landmarks.pairing import label_key, pair_points
from regsure.landmarks.plane import find_planes
from regsure.landmarks.point_files import read_points
from regsure.landmarks.points import Pairs, PointList, as_points, listed
from regsure.landmarks.requirements import require_enough
from regsure.landmarks.result import LandmarkFit
from regsure.landmarks.solution import NoiseSetting, solve

PointSource = ArrayLike | PointList | str | os.PathLike[str]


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
    require_choice("model", model, MODELS)
    require_choice("noise", noise, NOISES)
    require_choice("unit", unit, UNITS)
    if not 1e-12 < assumed_error < MAX_COORDINATE:
        raise InputError(f"The assumed error must be a positive length, not {assumed_error}.")
    fixed_list, moving_list = point_list(fixed_points, "fixed", unit), point_list(moving_points, "moving", unit)
    pairs = pair_points(fixed_list, moving_list, pairing, rigid=model == "rigid")
    used = ~np.isnan(pairs.fixed[:, 0] + pairs.moving[:, 0]) & ~_left_out(pairs, leave_out)
    fixed, moving = pairs.fixed[used], pairs.moving[used]
    given = None if localization_error is None else _covariance(localization_error, fixed.shape[1])
    setting = NoiseSetting(noise, given, assumed_error, unit)
    if planes := find_planes(fixed, moving):
        fixed, moving = planes[0].flatten(fixed), planes[1].flatten(moving)
        setting = replace(setting, given=None if given is None else planes[1].flatten_covariance(given))
    try:
        require_enough(fixed, moving, model)
    except InputError as error:
        if not pairs.unpaired:
            raise
        raise InputError(f"{error} Without a partner: {listed(pairs.unpaired)}.") from None
    return LandmarkFit(pairs, used, fixed, moving, solve(fixed, moving, model, setting), setting, planes)


def point_list(source: PointSource, side: str, unit: str) -> PointList:
    """The "fixed" or "moving" points of an array, a list or a file, in this unit."""
    if isinstance(source, str | os.PathLike):
        source = read_points(source, side=side)
    if not isinstance(source, PointList):
        return PointList(as_points(source, f"{side} landmarks"))
    if source.unit == "px" and unit != "px":
        raise InputError(f"The {side} points are pixel indices. Choose the unit px, or give the {side} image.")
    points = source.in_unit(unit)
    points = replace(points, positions=as_points(points.positions, f"{side} landmarks"))
    if points.labels and len(points.labels) != len(points.positions):
        raise InputError(f"There are {len(points.labels)} labels for {len(points.positions)} {side} landmarks.")
    return points


def _left_out(pairs: Pairs, names: Iterable[int | str]) -> NDArray[np.bool_]:
    left_out = np.zeros(len(pairs.labels), bool)
    wanted = [names] if isinstance(names, str | Integral) else list(names)
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(pairs.labels if wanted else ()):
        rows.setdefault(label_key(label), []).append(row)
    for name in wanted:
        if isinstance(name, str):
            found = rows.get(label_key(name), [])
        else:
            found = [name] if isinstance(name, Integral) and 0 <= name < len(left_out) else []
        if len(found) != 1:
            raise InputError(
                f"{'Several pairs are' if found else 'No pair is'} called {name!r}, so it cannot be left out. The "
                f"pairs are: {listed(pairs.labels)}."
            )
        left_out[found[0]] = True
    return left_out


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
    if values.shape != (dimensions, dimensions) or not np.allclose(values, values.T, atol=1e-9 * np.abs(values).max()):
        raise problem
    variances = np.linalg.eigvalsh(values)
    if variances[0] <= max(1e-10 * variances[-1], 1e-24):
        raise problem
    return values
