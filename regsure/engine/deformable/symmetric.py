"""Deformable registration of a pair, in both directions.

The two directions never see each other's deformation. What they agree on is the result, and how far they disagree
is evidence of its error.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from regsure.engine.deformable.bspline_motion import map_points
from regsure.engine.deformable.direction import CHANCE_SUPPORT, CLEAR_SUPPORT, PLANS, BendingRun, Level
from regsure.engine.overlap import Overlap, overlap_with
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.threads import map_threads
from regsure.transforms.bspline import BSpline

_LEAST_VOXELS_ACROSS = 4


@dataclass(frozen=True)
class Deformed:
    """A deformable result with its evidence. Means are over the overlap, weighted by structure."""

    spline: BSpline  # Sealed: one-to-one everywhere.
    jacobian_range: tuple[float, float]
    inverse_consistency_mm: float  # How far a point lands from itself, sent through one direction and the other.
    support: float  # The share of blocks that find their displacement by themselves.
    bend_mm: float  # How far the result lies from the linear pose.
    error_mm: float | None  # An estimated upper bound on the mean error, or None if the images confirm nothing.


def register_deformable(
    fixed: Pyramid,
    moving: Pyramid,
    matrix: np.ndarray,
    measure: str = "lncc",
    optimizer: str = "newton",
    *,
    echoes: tuple[bool, bool] = (False, False),
    seed: int = 0,
    progress: Progress | None = None,
) -> Deformed:
    """Deform from the linear pose `matrix`. `echoes` tells which of the two images is ultrasound."""
    report = portion(progress)
    report(0.0, "Searching displacements")
    inverse = np.linalg.inv(matrix)
    here, there = map_threads(lambda side: overlap_with(*side), [(fixed, moving, matrix), (moving, fixed, inverse)])
    voxel = max(_voxel_size(side.base) for side in (fixed, moving))
    if min(here.extent, there.extent) < _LEAST_VOXELS_ACROSS * voxel:
        return _unbent(fixed.base, matrix)
    first, second = map_threads(_working_pyramid, (here, there))
    runs = [
        BendingRun(first, second, matrix, here.extent, echoes == (False, True)),
        BendingRun(second, first, inverse, there.extent, echoes == (True, False)),
    ]
    found = map_threads(BendingRun.search, runs)
    if not all(len(matches.centres) for matches in found):
        return _unbent(fixed.base, matrix)
    support = float(np.mean([matches.support for matches in found]))
    splines = map_threads(lambda side: runs[side].start(found[side], support), range(2))
    alike = runs[0].same_contrast(splines[0])

    def refine(level: Level, side: int) -> BSpline:
        return runs[side].refine(
            splines[side], level, support=support, alike=alike, measure=measure, optimizer=optimizer, seed=seed
        )

    for index, level in enumerate(runs[0].plan.levels):
        report(0.3 + 0.2 * index, "Fitting the deformation")
        splines[:] = map_threads(partial(refine, level), range(2))

    report(0.9, "Checking the deformation")
    forward, backward = splines
    spline = _agreement(forward, backward).sealed()
    centres, weights = found[0].centres, found[0].weights
    inconsistency = _mean_distance(map_points(backward, map_points(forward, centres)), centres, weights)
    bend = _mean_distance(map_points(spline, centres), apply_matrix(matrix, centres), weights)
    # A soft fit errs mostly by noise, some of which cancels in the mean. A firm one errs alike in both directions.
    error = _error_bound(inconsistency * (0.75 if alike else 1), support, voxel, here.extent)
    region = first.level(runs[0].search_spacing)
    jacobians = spline.volume_changes_on(region.voxels.shape, region.to_world)[region.mask]
    return Deformed(spline, (float(jacobians.min()), float(jacobians.max())), inconsistency, support, bend, error)


def _working_pyramid(overlap: Overlap) -> Pyramid:
    """One that starts at the finest level in use, so that a huge image is read only once."""
    voxels = PLANS[overlap.pyramid.base.dimension].levels[-1].voxels
    return Pyramid(overlap.pyramid.level(overlap.extent / voxels))


def _agreement(forward: BSpline, backward: BSpline) -> BSpline:
    """The mean of one direction and the other's inverse, let down to the linear pose where the two contradict.

    Half their difference estimates the mean's noise, which makes this a Wiener filter.
    """
    shape = forward.coefficients.shape
    nodes = apply_matrix(forward.to_world, np.indices(shape[:3]).reshape(3, -1)[::-1].T)
    ahead = map_points(forward, nodes)
    # To first order, backward's inverse is forward from as far behind a point as the round trip ends beyond it.
    other = map_points(forward, 2 * nodes - map_points(backward, ahead))
    noise = ((other - ahead) @ np.linalg.inv(forward.linear)[:3, :3].T / 2).reshape(shape)
    mean = forward.coefficients + noise
    noise_power, power = (filter_array((x**2).sum(axis=-1).astype(np.float32), np.ones(3)) for x in (noise, mean))
    return forward.with_coefficients(mean * np.maximum(1 - noise_power / (power + 1e-30), 0)[..., None])


def _error_bound(inconsistency: float, support: float, voxel: float, extent: float) -> float | None:
    """What the directions dispute, what voxels cannot resolve, and what both could miss for lack of support."""
    if support < CHANCE_SUPPORT:
        return None
    unconfirmed = max(0.0, 1 - support / CLEAR_SUPPORT)
    return inconsistency * (1 + 3 * unconfirmed) + 0.4 * voxel + unconfirmed**3 * extent / 2


def _unbent(fixed: Volume, matrix: np.ndarray) -> Deformed:
    """For images that share too little to be bent."""
    spline = BSpline.covering(fixed.voxels.shape, fixed.to_world, float(np.max(fixed.size * fixed.spacing)), matrix)
    jacobian = abs(float(np.linalg.det(matrix)))
    return Deformed(spline, (jacobian, jacobian), 0.0, 0.0, 0.0, None)


def _voxel_size(volume: Volume) -> float:
    return float(np.prod(volume.spacing[: volume.dimension])) ** (1 / volume.dimension)


def _mean_distance(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sum(weights * np.linalg.norm(first - second, axis=1)))
