"""The B-spline motion model, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regsure.engine.deformable.bspline_fit import PointTerm, distance_term, fit_spline
from regsure.engine.deformable.direction import Direction
from regsure.engine.deformable.displacement_search import BlockMatches
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.measures.correlation import score_signed, score_squared
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.transforms.bspline import BSpline


@dataclass(frozen=True)
class SplineLevel:
    """Voxels and nodes are counted across the overlap."""

    voxels: int
    nodes: int
    points: int
    iterations: int


LEVELS = {
    2: (SplineLevel(200, 8, 40_000, 30), SplineLevel(600, 16, 150_000, 30)),
    3: (SplineLevel(64, 16, 50_000, 30), SplineLevel(128, 32, 340_000, 19)),
}
_BENDING = {2: 0.1, 3: 0.012}  # The weight of the bending energy, with lengths in sixteenths of the overlap.
_TENSION, _SLIDING_TENSION = 0.4, {2: 0.4, 3: 0.15}  # That of the total variation.
_UNCONFIRMED_WEIGHT = 0.1
_MATCH_BENDING, _MATCH_TENSION = 0.05, 0.15
_LEAST_NODE_VOXELS = 3  # Between the nodes of the last level.
_USUAL_LATTICE = 1.6  # The volume of a lattice, over that of the overlap.


def following_matches(direction: Direction, matches: BlockMatches | None, resolution: float) -> BSpline:
    """The first level's B-spline through the block matches; without them, no deformation."""
    base = direction.fixed.base
    spacing = _node_spacing(direction, LEVELS[direction.dimension][0], resolution)
    spline = BSpline.covering(base.voxels.shape, base.to_world, spacing, direction.matrix)
    if matches is None:
        return spline
    unit, weights = matches.spacing, matches.weights * np.where(matches.confirmed, 1, _UNCONFIRMED_WEIGHT)
    term = distance_term(matches.centres, matches.targets, weights, unit)
    bending = _MATCH_BENDING * unit**2 / resolution**3
    return _fit(direction, spline, [term], Schedule(unit, unit / 100, 60), bending, _MATCH_TENSION, "newton")


def fit_spline_level(direction: Direction, recipe: Recipe, spline: BSpline, *, fine: bool) -> BSpline:
    """The B-spline on the coarse or the fine lattice, fitted to the recipe's measure."""
    d = direction.dimension
    level = LEVELS[d][-1 if fine else 0]
    node_spacing, spacing = _node_spacing(direction, level, recipe.resolution), direction.spacing(level.voxels)
    sampled = direction.sampled(recipe.measure, spacing, level.points * np.sqrt(recipe.resolution))
    if direction.same_contrast and sampled.kernel is score_squared and not fine:
        sampled = replace(sampled, kernel=score_signed)  # Unsquared, it pulls from further away.
    sharpness = MEASURES[recipe.measure].sharpness
    bending = _BENDING[d] * recipe.stiffness * (direction.extent / 16) ** 2
    tension = _SLIDING_TENSION[d] if recipe.sliding else _TENSION
    # What the user knows must tell against a stiff recipe too.
    guidance = [term.scaled(np.sqrt(recipe.stiffness)) for term in direction.guidance(direction, spacing, node_spacing)]
    terms = [PointTerm(sampled.points, sampled.cost, 1 / sharpness), *guidance]
    schedule = Schedule(spacing / 2, spacing / 100, level.iterations, check=direction.check)
    return _fit(direction, spline.refined(node_spacing), terms, schedule, bending, tension, recipe.optimizer)


def _node_spacing(direction: Direction, level: SplineLevel, resolution: float) -> float:
    finest = LEVELS[direction.dimension][-1]
    return direction.spacing(level.nodes * resolution, _LEAST_NODE_VOXELS * finest.nodes / level.nodes)


def _fit(
    direction: Direction,
    spline: BSpline,
    terms: Sequence[PointTerm],
    schedule: Schedule,
    bending: float,
    tension: float,
    optimizer: str,
) -> BSpline:
    # The cost is a mean over the overlap, and the penalty one over the lattice.
    share = float(np.prod((spline.counts * spline.spacing / direction.extent)[: spline.dimension])) / _USUAL_LATTICE
    return fit_spline(spline, terms, schedule, stiffness=share * bending, tension=share * tension, optimizer=optimizer)
