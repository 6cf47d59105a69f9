"""Simulated landmarks under a known motion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

ROUND, THICK_SLICES = (1, 1, 1), (0.5, 0.5, 2)


@dataclass
class Case:
    fixed: np.ndarray
    moving: np.ndarray  # With noise.
    targets: np.ndarray
    true: np.ndarray  # Where the targets lie in the moving image,
    observed: np.ndarray  # and where they are seen there.
    motion: Callable


def make_case(
    seed=0,
    pairs=12,
    dimensions=3,
    *,
    noise=0.5,
    scale=1.0,
    strain=0.0,
    bend=0.0,
    tails=0,
    targets=4,
    reach=80,
    spread=60,
):
    """Landmarks within `spread` of a centre and targets within `reach`. `tails` is the dof of Student errors."""
    random = np.random.default_rng(seed)
    turn = stats.special_ortho_group.rvs(dimensions, random_state=random)
    matrix = scale * turn @ (np.eye(dimensions) + strain * random.normal(size=turn.shape))
    center, shift = random.uniform(-100, 100, (2, dimensions))
    waves, phases = random.normal(0, 1 / 40, (dimensions, 8)), random.uniform(0, 2 * np.pi, 8)
    heights = random.normal(0, bend / 2, (8, dimensions))  # `bend` is the root mean square along each axis.

    def motion(points):
        return (points + np.sin(points @ waves + phases) @ heights) @ matrix.T + shift

    points = center + np.vstack(
        [random.uniform(-spread, spread, (pairs, dimensions)), random.uniform(-reach, reach, (targets, dimensions))]
    )
    errors = random.normal(size=points.shape) * np.resize(noise, dimensions)
    if tails:
        errors /= np.sqrt(random.chisquare(tails, (len(points), 1)) / tails)
    true = motion(points)
    seen = true + errors
    return Case(points[:pairs], seen[:pairs], points[pairs:], true[pairs:], seen[pairs:], motion)


def coverage(cases, model="auto", *, method="analytic", confidence=0.95, **options):
    """The percentages of observed and of true positions inside their ellipsoids, and the median radii of both."""
    from regsure import fit_landmarks

    observed, true, radii, true_radii = [], [], [], []
    for case in cases:
        fit = fit_landmarks(case.fixed, case.moving, model, **options)
        regions = fit.ellipsoids(case.targets, confidence, method=method)
        observed += list(regions.contains(case.observed))
        radii += list(stats.gmean(regions.radii, axis=1))
        regions = fit.ellipsoids(case.targets, confidence, kind="position", method=method)
        true += list(regions.contains(case.true))
        true_radii += list(stats.gmean(regions.radii, axis=1))
    return 100 * np.mean(observed), 100 * np.mean(true), np.median(radii), np.median(true_radii)


def moved(transform, points):
    return np.array([transform.TransformPoint(point) for point in np.asarray(points, float).tolist()])
