"""One direction of a deformable registration: a discrete search, then B-splines from coarse to fine."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.engine.deformable.bspline_fit import PointCost, distance_cost, fit_spline
from regsure.engine.deformable.bspline_motion import map_points
from regsure.engine.deformable.displacement_search import BlockMatches, search_displacements
from regsure.engine.measures.correlation import score_signed, score_squared
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.table import MEASURES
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
class Regularisation:
    """The weights of the penalties."""

    stiffness: float  # Of the bending energy, with lengths in sixteenths of the overlap.
    tension: float  # Of the total variation.
    stiffening: float  # The stiffness grows with this power of the lattice's coarsening.


@dataclass(frozen=True)
class LevelPlan:
    search_voxels: int
    levels: tuple[Level, ...]
    same_contrast: Regularisation


PLANS = {
    2: LevelPlan(90, (Level(200, 8, 40_000, 30), Level(600, 16, 150_000, 30)), Regularisation(0.1, 0.4, 3)),
    3: LevelPlan(52, (Level(64, 16, 50_000, 30), Level(128, 32, 340_000, 19)), Regularisation(0.012, 0.15, 4)),
}
# Two contrasts draw their edges in slightly different places, which a soft B-spline would follow.
_OTHER_CONTRAST = Regularisation(0.4, 0.4, 2)
CLEAR_SUPPORT = 0.55  # From here on the images say enough for the finest and softest B-spline.
CHANCE_SUPPORT = 0.2  # Unrelated images can reach this much, so the matches are not believed below it.
_MOST_COARSENING = 6.0
_UNCONFIRMED_WEIGHT = 0.1
_MATCH_STIFFNESS, _MATCH_TENSION = 0.05, 0.15
_MOST_VALUES = 8_400_000  # Of an image of several channels, for its memory's sake.
_SAME_CONTRAST = 0.04  # By how much the patches' mean correlation must exceed its mean square.
_USUAL_LATTICE = 1.6  # The volume of a lattice, over that of the overlap.


@dataclass(frozen=True)
class Direction:
    """Every length follows from `extent`, so that a brain, a chest and a slide are treated alike.

    The `support` of the search tells how much the images say about local motion. The less it is, the coarser and
    stiffer the B-spline, so that speckle or noise cannot pull a good start apart.
    """

    fixed: Pyramid
    moving: Pyramid
    matrix: np.ndarray  # The linear pose, from fixed to moving points.
    extent: float  # Of the overlap, in the fixed image's millimetres.
    moving_is_ultrasound: bool

    @property
    def plan(self) -> LevelPlan:
        return PLANS[self.fixed.base.dimension]

    @property
    def search_spacing(self) -> float:
        return self._spacing(self.plan.search_voxels)

    def search(self) -> BlockMatches:
        return search_displacements(self.fixed, self.moving, self.matrix, self.search_spacing)

    def start(self, matches: BlockMatches, support: float) -> BSpline:
        """The coarsest B-spline, following the matches if they can be believed."""
        base, unit = self.fixed.base, self.search_spacing
        node_spacing = self._node_spacing(self.plan.levels[0], support)
        spline = BSpline.covering(base.voxels.shape, base.to_world, node_spacing, self.matrix)
        if support < CHANCE_SUPPORT:
            return spline
        targets = apply_matrix(self.matrix, matches.centres + matches.displacements)
        cost = distance_cost(targets, matches.weights * np.where(matches.confirmed, 1, _UNCONFIRMED_WEIGHT), unit)
        stiffness = _MATCH_STIFFNESS * unit**2 * _coarsening(support) ** 3
        schedule = Schedule(unit, unit / 100, 60)
        return self._fit(spline, matches.centres, cost, schedule, stiffness, _MATCH_TENSION, "newton")

    def same_contrast(self, spline: BSpline) -> bool:
        """Whether patches correlate positively throughout; their mean correlation then exceeds its mean square."""
        sampling = Sampling(self.fixed, self.moving, self.search_spacing, 30_000, np.random.default_rng(0))
        squared = MEASURES["lncc"].sample(sampling)
        signed = replace(squared, kernel=score_signed)
        mapped = map_points(spline, squared.points)
        return squared.cost(mapped)[0] - signed.cost(mapped)[0] > _SAME_CONTRAST

    def refine(
        self, spline: BSpline, level: Level, *, support: float, alike: bool, measure: str, optimizer: str, seed: int
    ) -> BSpline:
        """The B-spline on the level's lattice, fitted to the measure. Images of one contrast are `alike`."""
        entry, coarsening = MEASURES[measure], _coarsening(support)
        spline = spline.refined(self._node_spacing(level, support))
        spacing = self._spacing(level.voxels)
        if entry.channels > 1:
            spacing = max(spacing, self._spacing_for(_MOST_VALUES / entry.channels))
        count, rng = self._point_count(level, spacing, coarsening), np.random.default_rng([seed, level.voxels])
        sampled = entry.sample(
            Sampling(self.fixed, self.moving, spacing, count, rng, self.matrix, self.moving_is_ultrasound)
        )
        if alike and sampled.kernel is score_squared and level is self.plan.levels[0]:
            sampled = replace(sampled, kernel=score_signed)  # Unsquared, it pulls from further away.
        weights = self.plan.same_contrast if alike else _OTHER_CONTRAST
        stiffness = entry.sharpness * weights.stiffness * (self.extent / 16) ** 2 * coarsening**weights.stiffening
        tension = entry.sharpness * weights.tension
        schedule = Schedule(spacing / 2, spacing / 100, level.iterations)
        return self._fit(spline, sampled.points, sampled.cost, schedule, stiffness, tension, optimizer)

    def _point_count(self, level: Level, spacing: float, coarsening: float) -> int:
        """Points outside the overlap are wasted, and more than a few in a voxel say nothing new."""
        base = self.fixed.base
        beyond_overlap = np.clip((base.content_extent / self.extent) ** base.dimension, 1, 2)
        return int(min(level.points / np.sqrt(coarsening) * beyond_overlap, 3 * self.fixed.level(spacing).voxels.size))

    def _spacing(self, across: float, least_voxels: float = 1.0) -> float:
        base = self.fixed.base
        return max(self.extent / across, least_voxels * float(base.spacing[: base.dimension].min()))

    def _spacing_for(self, voxels: float) -> float:
        """The spacing at which the larger image has this many voxels."""
        dimension = self.fixed.base.dimension
        box = max(np.prod((side.base.size * side.base.spacing)[:dimension]) for side in (self.fixed, self.moving))
        return float(box / voxels) ** (1 / dimension)

    def _node_spacing(self, level: Level, support: float) -> float:
        return self._spacing(level.nodes / _coarsening(support), 3 * self.plan.levels[-1].nodes / level.nodes)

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
        # The cost is a mean over the overlap, and the penalty one over the lattice.
        share = float(np.prod((spline.counts * spline.spacing / self.extent)[: spline.dimension])) / _USUAL_LATTICE
        return fit_spline(
            spline, points, cost, schedule, stiffness=share * stiffness, tension=share * tension, optimizer=optimizer
        )


def _coarsening(support: float) -> float:
    """The factor on the node spacing: 1 at clear support, and more as the support falls."""
    return CLEAR_SUPPORT / float(np.clip(support, CLEAR_SUPPORT / _MOST_COARSENING, CLEAR_SUPPORT))
