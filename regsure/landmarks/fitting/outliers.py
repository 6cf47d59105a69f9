"""Pairs that disagree with the others, in two grades.

A suspect disagrees with the others under some model. That deserves a look, but in a short list the others may agree
by luck, or the suspect may be the one pair that shows a real strain; leaving it out then does harm. So a suspect is
called an outlier only if it passes a stricter test, and no strain explains it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from regsure.errors import InputError
from regsure.landmarks.fitting.linear import TINY, fit_without_each, parameter_count, residuals_of, rounding_error
from regsure.landmarks.fitting.noise import LocalizationNoise, squared_mahalanobis
from regsure.landmarks.fitting.requirements import check_configuration
from regsure.landmarks.fitting.solution import NoiseSetting, solve
from regsure.landmarks.fitting.thin_plate import SplinePosterior

MOST_NAMED = 50
_MOST_TRIED = 10  # Only the pairs with the largest residuals are tried.

# Candidates, by least squares alone.
_FIRST_CANDIDATE_P = 0.05  # Generous, since a candidate has still to be confirmed.
_FURTHER_CANDIDATE_P = 0.002  # Strict, since dropping the worst pairs makes the rest look too good.
_LOOK_AHEAD = 4  # Pairs that are dropped beyond the last significant one, in case they mask one another.
_SPLINE_CANDIDATE = 4  # A squared studentised residual this many times the mean makes a candidate.

# Testing/Benchmarks/landmark_mistakes.py measures what the following give. A false alarm is that of a whole list.
_SUSPECT_FALSE_ALARM = 0.01
_SHORT_LIST_FALSE_ALARM = 0.04  # Or the shortest lists would have no suspect.
_SUSPECT_DIRECTION_P = 0.001  # Of an offset against the other pairs' error in its direction,
_SUSPECT_DIRECTION_DOF = 5  # taken with at least these degrees of freedom.
_OUTLIER_FALSE_ALARM = 0.02  # Stricter in effect, since it counts only the freedom that the list really has.
_OUTLIER_DIRECTION_P = 0.0005
_OUTLIER_DIRECTION_DOF = 4
_STRAIN_P = 0.02  # Below this, a strain does not explain a suspect.

_LEAST_SLICES = 3  # Fewer do not show their spacing.
_MOST_SLICES_SKIPPED = 3  # Between the two closest slices that hold a landmark.
_ON_SLICE = 0.01  # Of the spacing.


@dataclass(frozen=True)
class _Departures:
    """How some pairs depart from the full fit to all the others. Each array has one value for each of them."""

    model: str  # Of that fit.
    bends: bool  # Whether it predicts by a spline, as it does when the pairs prove a bending.
    noise: LocalizationNoise
    distances: np.ndarray
    squares: np.ndarray  # Squared Mahalanobis distances, under the error of the fit and of a landmark.
    directional: np.ndarray  # The distances over the others' scatter in the same direction: Student's t.
    directional_dof: float

    def beyond_directional(self, p: float, least_dof: float) -> np.ndarray:
        """An error that is merely long along one axis, as with thick slices, is so in the other pairs too."""
        return np.asarray(self.directional > special.stdtrit(max(self.directional_dof, least_dof), 1 - p))


def worst_rows(residuals: np.ndarray) -> np.ndarray:
    return np.argsort(-np.sum(residuals**2, axis=1), kind="stable")[:_MOST_TRIED]


def find_suspects(
    fixed: np.ndarray, moving: np.ndarray, widest: str, spline_residuals: np.ndarray | None, noise: NoiseSetting
) -> dict[int, float]:
    """The rows of the suspects among (n, d) pairs, and how far each lies from where the others put it.

    One bad pair can pass for scale or strain, so each model up to `widest` has its own candidates, and so has a
    spline with its studentised residuals. The largest set that any of them confirms counts.
    """
    candidates = {model: _candidates(fixed, moving, model) for model in dict.fromkeys(("rigid", "similarity", widest))}
    if spline_residuals is not None:
        squares = np.sum(spline_residuals**2, axis=1)
        if squares.max() > _SPLINE_CANDIDATE * squares.mean():
            candidates["auto"] = [int(squares.argmax())]

    suspects: dict[int, float] = {}
    settled: list[set[int]] = [set()]
    for model, rows in candidates.items():
        if set(rows) not in settled:
            confirmed = _confirmed(fixed, moving, rows, model, noise)
            settled.append(set(confirmed))
            if len(confirmed) > len(suspects):
                suspects = confirmed
    return suspects


def clear_outliers(fixed: np.ndarray, moving: np.ndarray, suspects: list[int], noise: NoiseSetting) -> list[int]:
    """The suspects that neither chance nor any linear model explains."""
    found = _departures(fixed, moving, suspects, "auto", noise) if suspects else None
    if found is None:
        return []
    outside = found.squares > found.noise.quantile(1 - _OUTLIER_FALSE_ALARM / len(fixed), tails=False)
    unusual = found.beyond_directional(_OUTLIER_DIRECTION_P, _OUTLIER_DIRECTION_DOF)
    clear = outside & unusual
    if not found.bends:  # A spline has allowed for every strain already.
        clear &= _strain_p_values(fixed, moving, suspects, found.model) < _STRAIN_P
    return [suspects[index] for index in np.flatnonzero(clear)]


def _candidates(fixed: np.ndarray, moving: np.ndarray, model: str) -> list[int]:
    """Drops the worst pair again and again, since one outlier can mask another, as Rosner's (1983) test does."""
    count, dimensions = fixed.shape
    most_dropped = min(max(count // 3, 1), MOST_NAMED)
    kept = np.arange(count)
    dropped: list[int] = []
    significant = 0
    while len(dropped) < min(most_dropped, significant + _LOOK_AHEAD):
        dof = (len(kept) - 1) * dimensions - parameter_count(model, dimensions)
        if dof < 1:
            break
        x, y = fixed[kept], moving[kept]
        residuals = residuals_of(x, y, model)
        rows = worst_rows(residuals)
        _, squares_without = fit_without_each(x, y, model, rows)
        gain = max(np.vdot(residuals, residuals) - squares_without.min(), 0.0)
        f_statistic = gain / dimensions / (squares_without.min() / dof)
        p = len(kept) * special.fdtrc(dimensions, dof, f_statistic)  # With Bonferroni's correction.
        worst = rows[squares_without.argmin()]
        dropped.append(int(kept[worst]))
        kept = np.delete(kept, worst)
        if p < (_FIRST_CANDIDATE_P if len(dropped) == 1 else _FURTHER_CANDIDATE_P):
            significant = len(dropped)
    return dropped[:significant]


def _confirmed(
    fixed: np.ndarray, moving: np.ndarray, candidates: list[int], model: str, noise: NoiseSetting
) -> dict[int, float]:
    """The candidates that lie far outside their ellipsoids when the other pairs are fitted in full, and how far."""
    found = _departures(fixed, moving, candidates, model, noise)
    if found is None:
        return {}
    count, dimensions = fixed.shape
    others = count - len(candidates)
    false_alarm = _SUSPECT_FALSE_ALARM if others > dimensions + 1 else _SHORT_LIST_FALSE_ALARM
    # The uncertain strain is in the covariance already; counted again as lost freedom, it would hide suspects.
    reference = replace(found.noise, dof=max(found.noise.dof, others * dimensions / 2))
    outside = found.squares > reference.quantile(1 - false_alarm / count, tails=False)
    unusual = found.beyond_directional(_SUSPECT_DIRECTION_P, _SUSPECT_DIRECTION_DOF)
    return {candidates[index]: float(found.distances[index]) for index in np.flatnonzero(outside & unusual)}


def _departures(
    fixed: np.ndarray, moving: np.ndarray, rows: list[int], model: str, noise: NoiseSetting
) -> _Departures | None:
    """None if the other pairs allow no fit."""
    count, dimensions = fixed.shape
    others = np.delete(np.arange(count), rows)
    try:
        warnings = check_configuration(fixed[others], moving[others], model)
        solution = solve(fixed[others], moving[others], model, noise, warnings)
    except InputError:
        return None
    posterior = solution.posterior
    whole_offsets = moving[rows] - posterior.mean(fixed[rows])
    # Where landmarks are placed on slices, one slice up or down is no mistake.
    slack = _slice_spacings(moving)
    offsets = whole_offsets - np.clip(whole_offsets, -slack, slack)
    squares = squared_mahalanobis(offsets, posterior.covariance(fixed[rows]) + posterior.noise.covariance)

    lengths = np.linalg.norm(offsets, axis=1)
    dof = len(others) - parameter_count(solution.model, dimensions) / dimensions
    along_offsets = (moving[others] - posterior.mean(fixed[others])) @ offsets.T / np.maximum(lengths, TINY)
    usual = np.sqrt(np.sum(along_offsets**2, axis=0) / max(dof, 1))
    leverage_factor = squares / np.maximum(squared_mahalanobis(offsets, posterior.noise.covariance), TINY)
    directional = lengths * np.sqrt(leverage_factor) / np.maximum(usual, rounding_error(moving))
    distances = np.linalg.norm(whole_offsets, axis=1)
    bends = isinstance(posterior, SplinePosterior)
    return _Departures(solution.model, bends, posterior.noise, distances, squares, directional, dof)


def _strain_p_values(fixed: np.ndarray, moving: np.ndarray, suspects: list[int], model: str) -> np.ndarray:
    """For each suspect, the chance that a good pair would spoil the others' affine fit as much as it does.

    An F test. The noise is taken from the others' own `model`, since a short list's affine fit leaves none to see.
    """
    count, dimensions = fixed.shape
    others = np.delete(np.arange(count), suspects)

    def squares(rows: np.ndarray, model: str) -> float:
        return float(np.sum(residuals_of(fixed[rows], moving[rows], model) ** 2))

    dof = len(others) * dimensions - parameter_count(model, dimensions)
    if dof < 1:
        return np.ones(len(suspects))
    variance = max(squares(others, model) / dof, rounding_error(moving) ** 2)
    with_each = np.array([squares(np.append(others, row), "affine") for row in suspects])
    added = np.maximum(with_each - squares(others, "affine"), 0)
    return special.fdtrc(dimensions, dof, added / dimensions / variance)


def _slice_spacings(points: np.ndarray) -> np.ndarray:
    """For each axis 0, or the spacing if the 3D points lie on evenly spaced slices across that axis alone."""
    steps = np.array([_lattice_step(coordinates) for coordinates in points.T])
    finer, coarsest = np.sort(steps)[-2:]
    if len(steps) == 2 or coarsest < 2 * finer:
        return np.zeros_like(steps)
    return np.where(steps == coarsest, steps, 0.0)


def _lattice_step(coordinates: np.ndarray) -> float:
    """The step of which all differences between the coordinates are multiples, or 0."""
    gaps = np.diff(np.unique(coordinates))
    if len(gaps) < _LEAST_SLICES - 1:
        return 0.0
    for slices_apart in range(1, _MOST_SLICES_SKIPPED + 1):
        step = gaps.min() / slices_apart
        if np.all(np.abs(gaps / step - np.round(gaps / step)) < _ON_SLICE):
            return float(step)
    return 0.0
