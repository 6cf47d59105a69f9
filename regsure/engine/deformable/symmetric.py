"""Deformable registration of a pair, in both directions.

The two directions never see each other's deformation. What they agree on is the result, and how far they disagree
is evidence of its error.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from regsure.engine.deformable.bspline_motion import map_points
from regsure.engine.deformable.direction import CHANCE_SUPPORT, CLEAR_SUPPORT, PLANS, Direction, Level
from regsure.engine.overlap import Overlap, overlap_with
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.threads import map_threads
from regsure.transforms.bspline import BSpline

_LEAST_VOXELS_ACROSS = 4  # The span of one B-spline node.
# A soft fit errs mostly by noise, some of which cancels in the mean. A stiff one errs alike in both directions.
_SOFT_FIT_ERROR = 0.75
_UNRESOLVED_VOXELS = 0.4


@dataclass(frozen=True)
class DeformableFit:
    """A deformable result with its evidence. Means are over the overlap, weighted by structure."""

    spline: BSpline  # Sealed: one-to-one everywhere.
    jacobian_range: tuple[float, float]
    inverse_consistency_mm: float  # How far a point lands from itself, sent through one direction and the other.
    support: float  # The share of blocks that find their displacement by themselves.
    displacement_mm: float  # How far the result lies from the linear pose.
    error_mm: float | None  # An estimated upper bound on the mean error, or None if the images confirm nothing.


def register_deformable(
    fixed: Pyramid,
    moving: Pyramid,
    matrix: np.ndarray,
    measure: str = "lncc",
    optimizer: str = "newton",
    *,
    ultrasound: tuple[bool, bool] = (False, False),
    seed: int = 0,
    progress: Progress | None = None,
) -> DeformableFit:
    """Deform from the linear pose `matrix`. `ultrasound` tells which of the two images is ultrasound."""
    report = portion(progress)
    report(0.0, "Searching displacements")
    inverse = np.linalg.inv(matrix)
    here, there = map_threads(lambda side: overlap_with(*side), [(fixed, moving, matrix), (moving, fixed, inverse)])
    voxel = max(side.base.voxel_side for side in (fixed, moving))
    if min(here.extent, there.extent) < _LEAST_VOXELS_ACROSS * voxel:
        return _undeformed(fixed.base, matrix)
    first, second = map_threads(_working_pyramid, (here, there))
    directions = [
        Direction(first, second, matrix, here.extent, ultrasound == (False, True)),
        Direction(second, first, inverse, there.extent, ultrasound == (True, False)),
    ]
    found = map_threads(Direction.search, directions)
    if not all(len(matches.centres) for matches in found):
        return _undeformed(fixed.base, matrix)
    support = float(np.mean([matches.support for matches in found]))
    splines = map_threads(lambda side: directions[side].start(found[side], support), range(2))
    alike = directions[0].same_contrast(splines[0])

    def refine(level: Level, side: int) -> BSpline:
        return directions[side].refine(
            splines[side], level, support=support, alike=alike, measure=measure, optimizer=optimizer, seed=seed
        )

    for index, level in enumerate(directions[0].plan.levels):
        report(0.3 + 0.2 * index, "Fitting the deformation")
        splines[:] = map_threads(partial(refine, level), range(2))

    report(0.9, "Checking the deformation")
    forward, backward = splines
    spline = _agreement(forward, backward).sealed()
    centres, weights = found[0].centres, found[0].weights
    inconsistency = _mean_distance(map_points(backward, map_points(forward, centres)), centres, weights)
    displacement = _mean_distance(map_points(spline, centres), apply_matrix(matrix, centres), weights)
    error = _error_bound(inconsistency * (_SOFT_FIT_ERROR if alike else 1), support, voxel, here.extent)
    region = first.level(directions[0].search_spacing)
    jacobians = spline.volume_changes_on(region.voxels.shape, region.to_world)[region.mask]
    return DeformableFit(
        spline, (float(jacobians.min()), float(jacobians.max())), inconsistency, support, displacement, error
    )


def _working_pyramid(overlap: Overlap) -> Pyramid:
    """One that starts at the finest level in use, so that a huge image is read only once."""
    voxels = PLANS[overlap.pyramid.base.dimension].levels[-1].voxels
    return Pyramid(overlap.pyramid.level(overlap.extent / voxels))


def _agreement(forward: BSpline, backward: BSpline) -> BSpline:
    """The mean of one direction and the other's inverse, let down to the linear pose where the two contradict.

    Half their difference estimates the mean's noise, which makes this a Wiener filter.
    """
    shape = forward.coefficients.shape
    nodes = apply_matrix(forward.to_world, grid_indices(shape[:3]))
    ahead = map_points(forward, nodes)
    # To first order, backward's inverse is forward from as far behind a point as the round trip ends beyond it.
    other = map_points(forward, 2 * nodes - map_points(backward, ahead))
    noise = ((other - ahead) @ np.linalg.inv(forward.linear)[:3, :3].T / 2).reshape(shape)
    mean = forward.coefficients + noise
    noise_power, power = (filter_array((x**2).sum(axis=-1).astype(np.float32), np.ones(3)) for x in (noise, mean))
    return forward.with_coefficients(mean * np.maximum(1 - noise_power / (power + 1e-30), 0)[..., None])


def _error_bound(inconsistency: float, support: float, voxel: float, extent: float) -> float | None:
    """In mm: what the directions dispute, what voxels cannot resolve, and what both could miss for lack of support."""
    if support < CHANCE_SUPPORT:
        return None
    unconfirmed = max(0.0, 1 - support / CLEAR_SUPPORT)
    return inconsistency * (1 + 3 * unconfirmed) + _UNRESOLVED_VOXELS * voxel + unconfirmed**3 * extent / 2


def _undeformed(fixed: Volume, matrix: np.ndarray) -> DeformableFit:
    """For images that share too little to be deformed."""
    spline = BSpline.covering(fixed.voxels.shape, fixed.to_world, float(np.max(fixed.size * fixed.spacing)), matrix)
    jacobian = abs(float(np.linalg.det(matrix)))
    return DeformableFit(spline, (jacobian, jacobian), 0.0, 0.0, 0.0, None)


def _mean_distance(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sum(weights * np.linalg.norm(first - second, axis=1)))
