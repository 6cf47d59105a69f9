"""Where one more pair of landmarks would shrink the targets' ellipsoids most."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from regsure.errors import InputError
from regsure.imaging.points.lists import as_points
from regsure.landmarks.result import LandmarkFit

_MOST_TARGETS = 64  # More are thinned to this.
_MOST_CANDIDATES = 20_000
_GRID_POINTS = 4000  # Over the hull's bounding box.
_NO_EXTENT = 1e-3  # Of the widest spread: the hull is flat along such an axis.
_HULL_POINTS = 1000  # A list of over twice as many is thinned to about this.


@dataclass(frozen=True)
class Suggestion:
    position: np.ndarray  # In the fixed image.
    reduction: float  # The expected shrinking of the targets' root-mean-square position error, from 0 to 1.


def suggest_fiducial(fit: LandmarkFit, targets: ArrayLike, candidates: ArrayLike | None = None) -> Suggestion:
    """The best of the `candidates` for these fixed targets.

    By default they fill the hull of the landmarks and the targets, which is all that is known to lie in the subject.
    """
    points = as_points(targets, "targets", fit.dimensions)
    points = points[~np.isnan(points[:, 0])]
    if not len(points):
        raise InputError("There is no target to improve. Place one.")
    points = points[:: math.ceil(len(points) / _MOST_TARGETS)]
    places = _fill_hull(fit, points) if candidates is None else as_points(candidates, "candidates", fit.dimensions)
    if not 0 < len(places) <= _MOST_CANDIDATES or np.isnan(places).any():
        raise InputError(f"Give from 1 to {_MOST_CANDIDATES} candidates, each with a position.")
    posterior = fit.posterior
    # Observing a candidate lowers each target's covariance by C S^-1 C^T, as in a Kalman update.
    cross_covariances = posterior.cross_covariance(points, places)
    precisions = np.linalg.inv(posterior.covariance(places) + posterior.noise.covariance)
    gains = np.einsum("tcij,tcij->c", cross_covariances @ precisions, cross_covariances)
    variances = posterior.covariance(points) + posterior.noise.bending_share * posterior.noise.covariance
    remaining_share = 1 - gains.max() / np.einsum("tii->", variances)
    return Suggestion(places[gains.argmax()], float(1 - np.sqrt(max(remaining_share, 0.0))))


def _fill_hull(fit: LandmarkFit, targets: np.ndarray) -> np.ndarray:
    corners = np.vstack([fit.pairs.fixed[fit.used], targets])
    center = corners.mean(axis=0)
    _, spread, axes = np.linalg.svd(corners - center, full_matrices=False)
    axes = axes[spread > _NO_EXTENT * spread[0]]
    local = (corners - center) @ axes.T
    lines = np.linspace(local.min(axis=0), local.max(axis=0), round(_GRID_POINTS ** (1 / len(axes)))).T
    grid = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, len(axes))
    if len(axes) > 1:
        step = len(local) // _HULL_POINTS + 1 if len(local) > 2 * _HULL_POINTS else 1
        faces = ConvexHull(local[::step], qhull_options="QJ").equations
        grid = grid[np.all(grid @ faces[:, :-1].T + faces[:, -1] <= 0, axis=1)]
    places = np.vstack([grid @ axes + center, targets])
    return fit.planes[0].lift(fit.planes[0].flatten(places)) if fit.planes else places
