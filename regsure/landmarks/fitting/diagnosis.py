"""Names the usual mistakes in a list of pairs: a mirrored list, two pairs swapped, a pair that is off."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from regsure.errors import InputError
from regsure.landmarks.fitting.linear import Array, fit_without_each, misfit, parameter_count, residuals_of
from regsure.landmarks.fitting.noise import squared_distances
from regsure.landmarks.fitting.requirements import require_enough
from regsure.landmarks.fitting.solution import NoiseSetting, Solution, solve
from regsure.landmarks.fitting.thin_plate import SplineBelief
from regsure.transforms.point_fit import best_matrix

_FALSE_ALARM = 0.01  # For a whole list with Gaussian errors.
_CONVINCING = np.log(300)  # The log likelihood ratio at which a repair is named.
_SUSPECTS = 10  # Only the pairs with the largest residuals are tried.
_MOST_NAMED = 50


@dataclass
class Diagnosis:
    mirrored: bool = False
    swapped: list[tuple[int, int]] = field(default_factory=list)
    outliers: dict[int, float] = field(default_factory=dict)  # How far each pair lies from the fit to the good ones.
    unrelated: bool = False  # No fit comes near.


def diagnose(fixed: Array, moving: Array, solution: Solution, noise: NoiseSetting) -> Diagnosis:
    found = Diagnosis()
    count, dimensions = fixed.shape
    widest = "affine" if count > 2 * dimensions else "similarity"
    if count > dimensions:
        moving = _repair(fixed, moving, found)
    # One bad pair can pass for scale or strain, so each model names its own suspects.
    proposals = {model: _deviant(fixed, moving, model) for model in dict.fromkeys(("rigid", "similarity", widest))}
    if isinstance(solution.belief, SplineBelief) and len(solution.belief.studentised) == count and not found.swapped:
        squares = np.sum(solution.belief.studentised**2, axis=1)
        if squares.max() > 4 * squares.mean():
            proposals["auto"] = [int(squares.argmax())]
    tried: list[set[int]] = [set()]
    for model, suspects in proposals.items():
        if set(suspects) not in tried:
            confirmed = _confirm(fixed, moving, suspects, model, noise)
            tried.append(set(confirmed))
            if len(confirmed) > len(found.outliers):
                found.outliers = confirmed
    good = np.delete(np.arange(count), list(found.outliers))
    left = np.sum(residuals_of(fixed[good], moving[good], widest) ** 2)
    found.unrelated = bool(left > 0.2 * np.sum((moving[good] - moving[good].mean(axis=0)) ** 2))
    return found


def _worst(residuals: Array) -> NDArray[np.intp]:
    return np.argsort(-np.sum(residuals**2, axis=1), kind="stable")[:_SUSPECTS]


def _repair(fixed: Array, moving: Array, found: Diagnosis) -> Array:
    """The moving points after every mirroring or swap that fits convincingly better, each noted in `found`."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    model = "similarity"
    dof = x.size - parameter_count(model, x.shape[1])
    mirror = np.r_[-1.0, np.ones(x.shape[1] - 1)]
    gram = x.T @ x
    for _ in range(_MOST_NAMED):
        first, second = np.array(list(combinations(_worst(residuals_of(x, y, model)), 2))).T
        products = y.T @ x
        exchanged = products - (y[first] - y[second])[:, :, None] * (x[first] - x[second])[:, None, :]
        trials = np.concatenate([[products, mirror[:, None] * products], exchanged])
        left = misfit(best_matrix(trials, gram, model), trials, gram, np.vdot(y, y))
        best = int(left.argmin())
        if dof / 2 * np.log(left[0] / left[best]) < _CONVINCING:
            break
        if best == 1:
            found.mirrored, y = not found.mirrored, y * mirror
            continue
        pair = [int(first[best - 2]), int(second[best - 2])]
        swapped = y.copy()
        swapped[pair] = y[pair[::-1]]
        after = np.linalg.norm(residuals_of(x, swapped, model)[pair], axis=1)
        if after.max() > 0.4 * np.linalg.norm(y[pair[0]] - y[pair[1]]):
            break
        found.swapped.append((min(pair), max(pair)))
        y = swapped
    return y


def _deviant(fixed: Array, moving: Array, model: str) -> list[int]:
    """Suspects, by dropping the worst pair again and again: one outlier can hide another."""
    count, dimensions = fixed.shape
    kept, significant = np.arange(count), 0
    dropped: list[int] = []
    while len(dropped) < min(max(count // 3, 1), significant + 4, _MOST_NAMED):
        dof = (len(kept) - 1) * dimensions - parameter_count(model, dimensions)
        if dof < 1:
            break
        x, y = fixed[kept], moving[kept]
        residuals = residuals_of(x, y, model)
        suspects = _worst(residuals)
        _, left = fit_without_each(x, y, model, suspects)
        gain = max(np.vdot(residuals, residuals) - left.min(), 0.0)
        p = len(kept) * special.fdtrc(dimensions, dof, gain / dimensions / (left.min() / dof))
        worst = suspects[left.argmin()]
        dropped.append(int(kept[worst]))
        kept = np.delete(kept, worst)
        if p < (5 * _FALSE_ALARM if len(dropped) == 1 else _FALSE_ALARM / 5):
            significant = len(dropped)
    return dropped[:significant]


def _confirm(fixed: Array, moving: Array, suspects: list[int], model: str, noise: NoiseSetting) -> dict[int, float]:
    """The suspects that lie far outside their ellipsoids when the other pairs are fitted in full."""
    good = np.delete(np.arange(len(fixed)), suspects)
    try:
        require_enough(fixed[good], moving[good], model)
        belief = solve(fixed[good], moving[good], model, noise).belief
    except InputError:
        return {}
    offsets = moving[suspects] - belief.mean(fixed[suspects])
    squares = squared_distances(offsets, belief.covariance(fixed[suspects]) + belief.noise.covariance)
    alarm = _FALSE_ALARM if len(good) > fixed.shape[1] + 1 else 4 * _FALSE_ALARM  # Or a short list would name none.
    # The doubt about strain is in the covariance already; counted again as lost freedom, it would hide outliers.
    law = replace(belief.noise, dof=max(belief.noise.dof, 0.5 * fixed[good].size))
    surprising = squares > law.quantile(1 - alarm / len(fixed), tails=False)
    # An error that is merely long along one axis, as with thick slices, is so in the good pairs too.
    distances = np.linalg.norm(offsets, axis=1)
    dof = len(good) - parameter_count(model.replace("auto", "affine"), fixed.shape[1]) / fixed.shape[1]
    along = (moving[good] - belief.mean(fixed[good])) @ offsets.T / np.maximum(distances, 1e-300)
    discount = squares / np.maximum(squared_distances(offsets, belief.noise.covariance), 1e-300)  # For leverage.
    usual = np.sqrt(np.sum(along**2, axis=0) / max(dof, 1))
    apart = distances * np.sqrt(discount) > special.stdtrit(max(dof, 5), 0.999) * usual
    return {suspects[index]: float(distances[index]) for index in np.flatnonzero(surprising & apart)}
