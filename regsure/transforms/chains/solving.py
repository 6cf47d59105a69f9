"""The points that a smooth mapping sends to given targets."""

from typing import Any

import numpy as np

from regsure.threads import map_threads
from regsure.transforms.chains.stages import POINTS_AT_ONCE
from regsure.transforms.transform import PointMapping

_MOST_STEPS = 60
_GOOD_PROGRESS = 0.3  # A step that leaves more of the miss than this calls for a new Jacobian.
_DIFFERENCE_STEP = 0.1  # In tolerances: finer than any detail of the mapping, and far above rounding.
_LEAST_DAMPING = 1e-4  # A point that needs shorter steps than this is caught in a fold.
_RESTARTS = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, -1], [-1, 1, -1]] * 2) * np.repeat([0.5, -1.5], 4)[:, None]
_MOST_CAUGHT = POINTS_AT_ONCE // 8  # More than so many are caught only by a fold.


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))


def _inverse_jacobians(mapping: PointMapping, points: np.ndarray, mapped: np.ndarray, step: float) -> np.ndarray:
    """(n, 3, 3), by forward differences and Cramer's rule. The identity stands in where there is no inverse."""
    x, y, z = ((mapping(points + move) - mapped) / step for move in step * np.eye(3))
    adjugates = np.stack([np.cross(y, z), np.cross(z, x), np.cross(x, y)], axis=1)
    determinants = np.einsum("ni,ni->n", adjugates[:, 0], x)
    singular = np.abs(determinants) < 1e-9
    adjugates[singular], determinants[singular] = np.eye(3), 1
    return adjugates / determinants[:, None, None]


def _newton(
    mapping: PointMapping, targets: np.ndarray, starts: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The points, and by how much each still misses."""
    found, final = starts.copy(), np.zeros(len(starts))
    # The points that are still on their way, in arrays of their own. `take` is several times faster than indexing.
    rows, points, misses = np.arange(len(starts)), found, mapping(starts) - targets
    distances, damping = lengths(misses), np.ones(len(starts))
    inverses = np.broadcast_to(np.eye(3), (len(starts), 3, 3))
    for step in range(_MOST_STEPS + 1):
        goes_on = (distances > tolerance) & (damping > _LEAST_DAMPING) & (step < _MOST_STEPS)
        done, active = np.flatnonzero(~goes_on), np.flatnonzero(goes_on)
        found[rows[done]], final[rows[done]] = points.take(done, 0), distances[done]
        if not len(active):
            break
        state: list[Any] = [rows, points, targets, misses, distances, damping, inverses]
        rows, points, targets, misses, distances, damping, inverses = (array.take(active, 0) for array in state)
        trials = points - (np.einsum("nij,nj,n->ni", inverses, misses, damping) if step else misses)
        trial_misses = mapping(trials) - targets
        trial_distances = lengths(trial_misses)
        better = trial_distances < distances
        slow = np.flatnonzero(trial_distances > np.maximum(_GOOD_PROGRESS * distances, tolerance))
        worse = np.flatnonzero(~better)
        trials[worse], trial_misses[worse], trial_distances[worse] = points[worse], misses[worse], distances[worse]
        points, misses, distances = trials, trial_misses, trial_distances
        damping = np.minimum(damping * np.where(better, 2, 0.5), 1)
        if len(slow):
            mapped = misses[slow] + targets[slow]
            inverses[slow] = _inverse_jacobians(mapping, points[slow], mapped, _DIFFERENCE_STEP * tolerance)
    return found, final


def _solve_some(mapping: PointMapping, targets: np.ndarray, starts: np.ndarray, tolerance: float) -> np.ndarray:
    """A point can be caught at the kink between two cells of a field. It starts again, as far off as it misses."""
    found, distances = _newton(mapping, targets, starts, tolerance)
    for direction in _RESTARTS:
        caught = np.flatnonzero(distances > tolerance)
        if not 0 < len(caught) <= _MOST_CAUGHT:
            break
        shifts = distances[caught, None] * direction
        shifts[:, 2] *= starts[caught, 2] != 0  # A 2D point stays in its plane.
        again, missed = _newton(mapping, targets[caught], found[caught] + shifts, tolerance)
        better = missed < distances[caught]
        found[caught[better]], distances[caught[better]] = again[better], missed[better]
    return found


def solve(mapping: PointMapping, targets: np.ndarray, starts: np.ndarray, tolerance: float) -> np.ndarray:
    """The points (n, 3) that `mapping` sends to within `tolerance` mm of `targets`, or as near as it comes.

    By a damped Newton's method from `starts`. It begins with the identity for a Jacobian, as a deformation is near
    that in most places, and computes a true one only for the points that make slow progress.
    """

    def solve_from(first: int) -> np.ndarray:
        some = slice(first, first + POINTS_AT_ONCE)
        return _solve_some(mapping, targets[some], starts[some], tolerance)

    return np.concatenate([starts[:0], *map_threads(solve_from, range(0, len(targets), POINTS_AT_ONCE))])
