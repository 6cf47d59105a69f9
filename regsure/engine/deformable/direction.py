"""One direction of a deformable registration: a discrete search, then B-splines from coarse to fine."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.engine.deformable.bspline_fit import PointCost, distance_cost, fit_spline
from regsure.engine.deformable.bspline_motion import map_points
from regsure.engine.deformable.displacement_search import Matches, search_displacements
from regsure.engine.measures import scoring
from regsure.engine.measures.table import MEASURES, Sampling
from regsure.engine.optimizers import Schedule
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.transforms.bspline import BSpline


@dataclass(frozen=True)
class Level:
    """Voxels and nodes are counted across the overlap."""

    voxels: int
    nodes: int
    points: int
    iterations: int


@dataclass(frozen=True)
class Prior:
    """The weights of the penalties."""

    stiffness: float  # Of the bending energy, with lengths in sixteenths of the overlap.
    tension: float  # Of the total variation.
    caution: float  # The power of the doubt that multiplies the stiffness.


@dataclass(frozen=True)
class Plan:
    search_voxels: int
    levels: tuple[Level, ...]
    soft: Prior  # For images of one contrast.


PLANS = {
    2: Plan(90, (Level(200, 8, 40_000, 30), Level(600, 16, 150_000, 30)), Prior(0.1, 0.4, 3)),
    3: Plan(52, (Level(64, 16, 50_000, 30), Level(128, 32, 340_000, 19)), Prior(0.012, 0.15, 4)),
}
# Two contrasts draw their edges in slightly different places, which a soft B-spline would follow.
_FIRM = Prior(0.4, 0.4, 2)
CLEAR_SUPPORT = 0.55  # From here on the images say enough for the finest and softest B-spline.
CHANCE_SUPPORT = 0.2  # Unrelated images can reach this much, so the matches are not believed below it.
_MOST_DOUBT = 6.0
_UNCONFIRMED_WEIGHT = 0.1
_MATCH_STIFFNESS, _MATCH_TENSION = 0.05, 0.15
# How sharply a measure's cost rises with misalignment, beside local correlation's.
_SHARPNESS = {"nmi": 0.3, "local_nmi": 0.3, "ngf": 0.3, "mse": 0.5, "gradient": 0.7}
_MOST_DESCRIBED_VOXELS = 700_000  # Descriptors hold twelve numbers a voxel.


@dataclass(frozen=True)
class BendingRun:
    """Every length follows from `extent`, so that a brain, a chest and a slide are treated alike.

    The `support` of the search tells how much the images say about local motion. The less it is, the coarser and
    stiffer the B-spline, so that speckle or noise cannot pull a good start apart.
    """

    fixed: Pyramid
    moving: Pyramid
    matrix: np.ndarray  # The linear pose, from fixed to moving points.
    extent: float  # Of the overlap, in the fixed image's millimetres.
    moving_is_echo: bool

    @property
    def plan(self) -> Plan:
        return PLANS[self.fixed.base.dimension]

    @property
    def search_spacing(self) -> float:
        return self._spacing(self.plan.search_voxels)

    def search(self) -> Matches:
        return search_displacements(self.fixed, self.moving, self.matrix, self.search_spacing)

    def start(self, matches: Matches, support: float) -> BSpline:
        """The coarsest B-spline, following the matches if they can be believed."""
        base, unit = self.fixed.base, self.search_spacing
        node_spacing = self._node_spacing(self.plan.levels[0], support)
        spline = BSpline.covering(base.voxels.shape, base.to_world, node_spacing, self.matrix)
        if support < CHANCE_SUPPORT:
            return spline
        targets = apply_matrix(self.matrix, matches.centres + matches.displacements)
        cost = distance_cost(targets, matches.weights * np.where(matches.confirmed, 1, _UNCONFIRMED_WEIGHT), unit)
        stiffness = _MATCH_STIFFNESS * unit**2 * _doubt(support) ** 3
        schedule = Schedule(unit, unit / 100, 60)
        return self._fit(spline, matches.centres, cost, schedule, stiffness, _MATCH_TENSION, "newton")

    def same_contrast(self, spline: BSpline) -> bool:
        """Whether patches correlate positively throughout; their mean correlation then exceeds its mean square."""
        sampling = Sampling(self.fixed, self.moving, self.search_spacing, 30_000, np.random.default_rng(0))
        squared = MEASURES["lncc"](sampling)
        mapped = map_points(spline, squared.points)
        return squared.cost(mapped)[0] - replace(squared, kind=scoring.CORRELATION).cost(mapped)[0] > 0.04

    def refine(
        self, spline: BSpline, level: Level, *, support: float, alike: bool, measure: str, optimizer: str, seed: int
    ) -> BSpline:
        """The B-spline on the level's lattice, fitted to the measure. Images of one contrast are `alike`."""
        base, doubt = self.fixed.base, _doubt(support)
        spline = spline.refined(self._node_spacing(level, support))
        spacing = self._spacing(level.voxels)
        if measure == "ssc":
            box = max(
                np.prod((side.base.size * side.base.spacing)[: base.dimension]) for side in (self.fixed, self.moving)
            )
            spacing = max(spacing, float(box / _MOST_DESCRIBED_VOXELS) ** (1 / base.dimension))
        # Points outside the overlap are wasted, and more than a few in a voxel say nothing new.
        count = level.points / np.sqrt(doubt) * np.clip((base.content_extent / self.extent) ** base.dimension, 1, 2)
        count = min(count, 3 * self.fixed.level(spacing).voxels.size)
        rng = np.random.default_rng([seed, level.voxels])
        scored = MEASURES[measure](
            Sampling(self.fixed, self.moving, spacing, int(count), rng, self.matrix, self.moving_is_echo)
        )
        if alike and measure == "lncc" and level is self.plan.levels[0]:
            scored = replace(scored, kind=scoring.CORRELATION)  # Unsquared, it pulls from further away.
        weight, prior = _SHARPNESS.get(measure, 1.0), self.plan.soft if alike else _FIRM
        stiffness = weight * prior.stiffness * (self.extent / 16) ** 2 * doubt**prior.caution
        schedule = Schedule(spacing / 2, spacing / 100, level.iterations)
        return self._fit(spline, scored.points, scored.cost, schedule, stiffness, weight * prior.tension, optimizer)

    def _spacing(self, across: float, least_voxels: float = 1.0) -> float:
        base = self.fixed.base
        return max(self.extent / across, least_voxels * float(base.spacing[: base.dimension].min()))

    def _node_spacing(self, level: Level, support: float) -> float:
        return self._spacing(level.nodes / _doubt(support), 3 * self.plan.levels[-1].nodes / level.nodes)

    def _fit(
        self,
        spline: BSpline,
        points: np.ndarray,
        cost: PointCost,
        schedule: Schedule,
        stiffness: float,
        tension: float,
        optimizer: str,
    ) -> BSpline:
        # The cost is a mean over the overlap and the penalty one over the lattice, which is often 1.6 times as large.
        share = float(np.prod((spline.counts * spline.spacing / self.extent)[: spline.dimension])) / 1.6
        return fit_spline(
            spline, points, cost, schedule, stiffness=share * stiffness, tension=share * tension, optimizer=optimizer
        )


def _doubt(support: float) -> float:
    return CLEAR_SUPPORT / float(np.clip(support, CLEAR_SUPPORT / _MOST_DOUBT, CLEAR_SUPPORT))
