"""Names the usual mistakes in a list of pairs: a mirrored list, two pairs swapped, a pair that is off."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import special

from regsure.errors import InputError
from regsure.landmarks.fitting.linear import TINY, fit_without_each, parameter_count, residual_squares, residuals_of
from regsure.landmarks.fitting.noise import squared_mahalanobis
from regsure.landmarks.fitting.posterior import Posterior
from regsure.landmarks.fitting.requirements import check_configuration
from regsure.landmarks.fitting.solution import NoiseSetting, solve
from regsure.landmarks.fitting.thin_plate import SplinePosterior
from regsure.transforms.point_fit import best_matrix

_SUSPECTS = 10  # Only the pairs with the largest residuals are tried.
_MOST_NAMED = 50
_UNRELATED = 0.2  # Lists do not match if a fit leaves more than this share of the moving points' variance.

_CONVINCING = np.log(300)  # The log likelihood ratio at which a mirroring or a swap is named.
_SWAP_RESIDUAL = 0.4  # After a true swap, both points fit to within this share of the distance between them.

_FALSE_ALARM = 0.01  # Of naming an outlier, for a whole list with Gaussian errors.
_SHORT_LIST_FALSE_ALARM = 4 * _FALSE_ALARM  # Or a short list would name none.
_FIRST_SUSPECT_P = 5 * _FALSE_ALARM  # Generous, since a suspect has still to be confirmed.
_FURTHER_SUSPECT_P = _FALSE_ALARM / 5  # Strict, since dropping the worst pairs makes the rest look too good.
_LOOK_AHEAD = 4  # Pairs that are dropped beyond the last significant one, in case they mask one another.
_SPLINE_SUSPECT = 4  # A squared studentised residual this many times the mean makes a suspect.
_DIRECTIONAL_CONFIDENCE = 0.999  # An outlier lies beyond this quantile of the good pairs' error in its direction,
_LEAST_DIRECTIONAL_DOF = 5  # taken with at least these degrees of freedom, or a short list would name none.


@dataclass(frozen=True)
class PairingDiagnosis:
    mirrored: bool
    swapped: list[tuple[int, int]]
    outliers: dict[int, float]  # How far each pair lies from the fit to the good ones.
    unrelated: bool  # No fit comes near.


def diagnose(fixed: np.ndarray, moving: np.ndarray, posterior: Posterior, noise: NoiseSetting) -> PairingDiagnosis:
    """The mistakes in (n, d) pairs, by row. `posterior` is that of the fit to all of them."""
    count, dimensions = fixed.shape
    widest = "affine" if count > 2 * dimensions else "similarity"
    mirrored = False
    swapped: list[tuple[int, int]] = []
    if count > dimensions:
        moving, mirrored, swapped = _undo_mirroring_and_swaps(fixed, moving)

    # One bad pair can pass for scale or strain, so each model names its own suspects.
    suspects = {model: _suspects(fixed, moving, model) for model in dict.fromkeys(("rigid", "similarity", widest))}
    if isinstance(posterior, SplinePosterior) and len(posterior.studentised_residuals) == count and not swapped:
        squares = np.sum(posterior.studentised_residuals**2, axis=1)
        if squares.max() > _SPLINE_SUSPECT * squares.mean():
            suspects["auto"] = [int(squares.argmax())]
    outliers = _most_outliers(fixed, moving, suspects, noise)

    good = np.delete(np.arange(count), list(outliers))
    unexplained = np.sum(residuals_of(fixed[good], moving[good], widest) ** 2)
    total = np.sum((moving[good] - moving[good].mean(axis=0)) ** 2)
    return PairingDiagnosis(mirrored, swapped, outliers, unrelated=bool(unexplained > _UNRELATED * total))


def _worst_rows(residuals: np.ndarray) -> np.ndarray:
    return np.argsort(-np.sum(residuals**2, axis=1), kind="stable")[:_SUSPECTS]


def _undo_mirroring_and_swaps(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, bool, list[tuple[int, int]]]:
    """The centred moving points after every repair that fits convincingly better, whether mirrored, and the swaps."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    model = "similarity"
    dof = x.size - parameter_count(model, x.shape[1])
    mirror = np.r_[-1.0, np.ones(x.shape[1] - 1)]
    gram = x.T @ x
    mirrored = False
    swaps = []
    for _ in range(_MOST_NAMED):
        first, second = np.array(list(combinations(_worst_rows(residuals_of(x, y, model)), 2))).T
        products = y.T @ x
        exchanged = products - (y[first] - y[second])[:, :, None] * (x[first] - x[second])[:, None, :]
        # Trial 0 changes nothing, trial 1 mirrors, and each of the others swaps two pairs.
        trials = np.concatenate([[products, mirror[:, None] * products], exchanged])
        squares = residual_squares(best_matrix(trials, gram, model), trials, gram, np.vdot(y, y))
        best = int(squares.argmin())
        if dof / 2 * np.log(squares[0] / squares[best]) < _CONVINCING:
            break
        if best == 1:
            mirrored = not mirrored
            y = y * mirror
            continue
        rows = [int(first[best - 2]), int(second[best - 2])]
        repaired = y.copy()
        repaired[rows] = y[rows[::-1]]
        distances = np.linalg.norm(residuals_of(x, repaired, model)[rows], axis=1)
        if distances.max() > _SWAP_RESIDUAL * np.linalg.norm(y[rows[0]] - y[rows[1]]):
            break
        swaps.append((min(rows), max(rows)))
        y = repaired
    return y, mirrored, swaps


def _suspects(fixed: np.ndarray, moving: np.ndarray, model: str) -> list[int]:
    """Drops the worst pair again and again, since one outlier can mask another, as Rosner's (1983) test does."""
    count, dimensions = fixed.shape
    most_dropped = min(max(count // 3, 1), _MOST_NAMED)
    kept = np.arange(count)
    dropped: list[int] = []
    significant = 0
    while len(dropped) < min(most_dropped, significant + _LOOK_AHEAD):
        dof = (len(kept) - 1) * dimensions - parameter_count(model, dimensions)
        if dof < 1:
            break
        x, y = fixed[kept], moving[kept]
        residuals = residuals_of(x, y, model)
        candidates = _worst_rows(residuals)
        _, squares_without = fit_without_each(x, y, model, candidates)
        gain = max(np.vdot(residuals, residuals) - squares_without.min(), 0.0)
        f_statistic = gain / dimensions / (squares_without.min() / dof)
        p = len(kept) * special.fdtrc(dimensions, dof, f_statistic)  # With Bonferroni's correction.
        worst = candidates[squares_without.argmin()]
        dropped.append(int(kept[worst]))
        kept = np.delete(kept, worst)
        if p < (_FIRST_SUSPECT_P if len(dropped) == 1 else _FURTHER_SUSPECT_P):
            significant = len(dropped)
    return dropped[:significant]


def _most_outliers(
    fixed: np.ndarray, moving: np.ndarray, suspects: dict[str, list[int]], noise: NoiseSetting
) -> dict[int, float]:
    """The largest set of outliers that any model confirms among its suspects."""
    outliers: dict[int, float] = {}
    settled: list[set[int]] = [set()]
    for model, rows in suspects.items():
        if set(rows) not in settled:
            confirmed = _confirmed(fixed, moving, rows, model, noise)
            settled.append(set(confirmed))
            if len(confirmed) > len(outliers):
                outliers = confirmed
    return outliers


def _confirmed(
    fixed: np.ndarray, moving: np.ndarray, suspects: list[int], model: str, noise: NoiseSetting
) -> dict[int, float]:
    """The suspects that lie far outside their ellipsoids when the other pairs are fitted in full, and how far."""
    count, dimensions = fixed.shape
    good = np.delete(np.arange(count), suspects)
    try:
        warnings = check_configuration(fixed[good], moving[good], model)
        posterior = solve(fixed[good], moving[good], model, noise, warnings).posterior
    except InputError:
        return {}
    offsets = moving[suspects] - posterior.mean(fixed[suspects])
    squares = squared_mahalanobis(offsets, posterior.covariance(fixed[suspects]) + posterior.noise.covariance)
    false_alarm = _FALSE_ALARM if len(good) > dimensions + 1 else _SHORT_LIST_FALSE_ALARM
    # The uncertain strain is in the covariance already; counted again as lost freedom, it would hide outliers.
    reference = replace(posterior.noise, dof=max(posterior.noise.dof, 0.5 * fixed[good].size))
    outside = squares > reference.quantile(1 - false_alarm / count, tails=False)

    # An error that is merely long along one axis, as with thick slices, is so in the good pairs too.
    distances = np.linalg.norm(offsets, axis=1)
    dof = len(good) - parameter_count("affine" if model == "auto" else model, dimensions) / dimensions
    along_offsets = (moving[good] - posterior.mean(fixed[good])) @ offsets.T / np.maximum(distances, TINY)
    usual = np.sqrt(np.sum(along_offsets**2, axis=0) / max(dof, 1))
    leverage_factor = squares / np.maximum(squared_mahalanobis(offsets, posterior.noise.covariance), TINY)
    limit = special.stdtrit(max(dof, _LEAST_DIRECTIONAL_DOF), _DIRECTIONAL_CONFIDENCE) * usual
    unusual = distances * np.sqrt(leverage_factor) > limit
    return {suspects[index]: float(distances[index]) for index in np.flatnonzero(outside & unusual)}
