"""Names the usual mistakes in a list of pairs: a mirrored list, two pairs swapped, a pair that is off."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regsure.landmarks.fitting.linear import parameter_count, residual_squares, residuals_of
from regsure.landmarks.fitting.outliers import MOST_NAMED, clear_outliers, find_suspects, worst_rows
from regsure.landmarks.fitting.posterior import Posterior
from regsure.landmarks.fitting.solution import NoiseSetting
from regsure.landmarks.fitting.thin_plate import SplinePosterior
from regsure.transforms.point_fit import best_matrix

_UNRELATED = 0.2  # Lists do not match if a fit leaves more than this share of the moving points' variance.

_CONVINCING = np.log(300)  # The log likelihood ratio at which a mirroring or a swap is named.
_SWAP_RESIDUAL = 0.4  # After a true swap, both points fit to within this share of the distance between them.


@dataclass(frozen=True)
class PairingDiagnosis:
    mirrored: bool
    swapped: list[tuple[int, int]]
    outliers: dict[int, float]  # How far each pair lies from the fit to the good ones.
    suspects: dict[int, float]  # Likewise, for pairs that disagree but may be right.
    unrelated: bool  # No fit comes near.


def diagnose(fixed: np.ndarray, moving: np.ndarray, posterior: Posterior, noise: NoiseSetting) -> PairingDiagnosis:
    """The mistakes in (n, d) pairs, by row. `posterior` is that of the fit to all of them."""
    count, dimensions = fixed.shape
    widest = "affine" if count > 2 * dimensions else "similarity"
    mirrored = False
    swapped: list[tuple[int, int]] = []
    if count > dimensions:
        moving, mirrored, swapped = _undo_mirroring_and_swaps(fixed, moving)

    spline_residuals = None
    if isinstance(posterior, SplinePosterior) and len(posterior.studentised_residuals) == count and not swapped:
        spline_residuals = posterior.studentised_residuals
    disagreeing = find_suspects(fixed, moving, widest, spline_residuals, noise)
    outliers = {row: disagreeing[row] for row in clear_outliers(fixed, moving, list(disagreeing), noise)}
    suspects = {row: distance for row, distance in disagreeing.items() if row not in outliers}

    good = np.delete(np.arange(count), list(disagreeing))
    unexplained = np.sum(residuals_of(fixed[good], moving[good], widest) ** 2)
    total = np.sum((moving[good] - moving[good].mean(axis=0)) ** 2)
    return PairingDiagnosis(mirrored, swapped, outliers, suspects, unrelated=bool(unexplained > _UNRELATED * total))


def _undo_mirroring_and_swaps(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, bool, list[tuple[int, int]]]:
    """The centred moving points after every repair that fits convincingly better, whether mirrored, and the swaps."""
    x, y = fixed - fixed.mean(axis=0), moving - moving.mean(axis=0)
    model = "similarity"
    dof = x.size - parameter_count(model, x.shape[1])
    mirror = np.r_[-1.0, np.ones(x.shape[1] - 1)]
    gram = x.T @ x
    mirrored = False
    swaps = []
    for _ in range(MOST_NAMED):
        first, second = np.array(list(combinations(worst_rows(residuals_of(x, y, model)), 2))).T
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
