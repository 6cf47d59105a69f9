"""Deformable registration of a pair, in both directions.

The two directions never see each other's deformation. What they agree on is the result, and how far they disagree
is evidence of its error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from regsure.engine.deformable.agreement import agreed_mean, map_quickly
from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.engine.deformable.bspline_levels import fit_spline_level, following_matches
from regsure.engine.deformable.direction import Direction, Guidance
from regsure.engine.deformable.displacement_search import CHANCE_SUPPORT, BlockMatches, search_displacements
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.deformable.unmatched import without
from regsure.engine.dense.levels import MOST_VOXELS, fit_field_levels
from regsure.engine.measures.correlation import score_signed
from regsure.engine.overlap import overlap_with
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.threads import map_threads
from regsure.transforms.bspline import BSpline
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.transform import LinearTransform

_LEAST_VOXELS_ACROSS = 4  # The span of one B-spline node.
_SEARCH_VOXELS = {2: 90, 3: 52}  # Across the overlap.
_CONTRAST_POINTS = 30_000
_SAME_CONTRAST = 0.04  # By how much the patches' mean correlation must exceed its mean square.
_MOTION_MODELS: dict[str, Callable[..., LatticeTransform]] = {"bspline": fit_spline_level, "field": fit_field_levels}

Directions = tuple[Direction, Direction]  # From the fixed image to the moving one, and back.


def _no_guidance(direction: Direction, spacing: float, node_spacing: float) -> list[PointTerm]:
    return []


def both_directions(
    fixed: Pyramid,
    moving: Pyramid,
    matrix: np.ndarray,
    *,
    ultrasound: tuple[bool, bool] = (False, False),
    guidance: Guidance = _no_guidance,
    seed: int = 0,
    check: Callable[[], None] = lambda: None,
) -> Directions | None:
    """Of the images' overlap at the linear pose `matrix`; None if that is too small to be deformed."""
    inverse = np.linalg.inv(matrix)
    here, there = map_threads(lambda side: overlap_with(*side), [(fixed, moving, matrix), (moving, fixed, inverse)])
    if min(here.extent, there.extent) < _LEAST_VOXELS_ACROSS * max(fixed.base.voxel_side, moving.base.voxel_side):
        return None
    # With one extent, the two directions of a rigid pose share their pyramid levels.
    scale = round(abs(np.linalg.det(matrix)) ** (1 / fixed.base.dimension), 1) or 1.0
    extent = max(here.extent, there.extent / scale)
    first, second = map_threads(_working_pyramid, [here.pyramid, there.pyramid])
    shared = False, guidance, seed, check
    return (
        Direction(first, second, matrix, extent, False, ultrasound == (False, True), *shared),
        Direction(second, first, inverse, extent * scale, True, ultrasound == (True, False), *shared),
    )


def _working_pyramid(pyramid: Pyramid) -> Pyramid:
    """One that starts at the finest level in use, so that a huge image is read only once."""
    if pyramid.base.voxels.size > MOST_VOXELS:
        return Pyramid(pyramid.level(pyramid.base.spacing_for(MOST_VOXELS)))
    return pyramid


@dataclass(frozen=True)
class BlockSearch:
    """What the discrete search found in both directions. Every recipe shares it."""

    directions: Directions
    matches: tuple[BlockMatches, BlockMatches]

    @classmethod
    def of(cls, directions: Directions) -> "BlockSearch | None":
        """None if the images have no structure in common."""

        def search(one: Direction) -> BlockMatches:
            mapping = partial(map_quickly, LinearTransform(one.matrix))
            return search_displacements(one.fixed, one.moving, mapping, one.spacing(_SEARCH_VOXELS[one.dimension]))

        forward, backward = map_threads(search, directions)
        return cls(directions, (forward, backward)) if len(forward.centres) and len(backward.centres) else None

    def outside(self, unmatched: Sequence[Volume | None]) -> "BlockSearch":
        """Without the regions of the fixed and the moving image that have no partner, and their blocks' matches."""
        forward, backward = self.directions
        sides = zip((forward.fixed, backward.fixed), unmatched, strict=True)
        fixed, moving = map_threads(lambda side: without(side[0], side[1]) if side[1] else side[0], sides)
        directions = replace(forward, fixed=fixed, moving=moving), replace(backward, fixed=moving, moving=fixed)
        kept = []
        for direction, matches, (own, other) in zip(
            directions, self.matches, (unmatched, unmatched[::-1]), strict=True
        ):
            # A block that stands on such a region of the other image has been pushed aside by it.
            standing = apply_matrix(direction.matrix, matches.centres)
            places = (own, matches.centres), (other, standing), (other, matches.targets)
            inside = np.any([regions.nearest(points) > 0 for regions, points in places if regions], axis=0)
            if inside.all():
                return self
            kept.append(matches.among(~inside))
        return BlockSearch(directions, (kept[0], kept[1]))

    @property
    def support(self) -> float:
        """The share of blocks that find their displacement by themselves."""
        return float(np.mean([matches.support for matches in self.matches]))

    @cached_property
    def splines(self) -> list[BSpline]:
        """The usual start of both directions."""
        return map_threads(lambda one: self._through_matches(one, 1.0), self.directions)

    @cached_property
    def correlations(self) -> tuple[float, float]:
        """The patches' mean correlation and its mean square, where the search puts them."""
        squared = self.directions[0].sampled("lncc", self.matches[0].spacing, _CONTRAST_POINTS)
        mapped = map_quickly(self.splines[0], squared.points)
        return 1 - replace(squared, kernel=score_signed).cost(mapped)[0], 1 - squared.cost(mapped)[0]

    @property
    def same_contrast(self) -> bool:
        """Whether patches correlate positively throughout; their mean correlation then exceeds its mean square."""
        return self.correlations[0] - self.correlations[1] > _SAME_CONTRAST

    def start(self, direction: Direction, recipe: Recipe) -> BSpline:
        resolution = recipe.resolution if recipe.motion == "bspline" else 1.0
        if not recipe.block_search:
            return following_matches(direction, None, resolution)
        own = self.directions[direction.backward]
        if resolution == 1 and direction.matrix is own.matrix and direction.fixed is own.fixed:
            return self.splines[direction.backward]
        return self._through_matches(direction, resolution)

    def mean_distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between two positions of the forward blocks, weighted by their structure."""
        return float(self.matches[0].weights @ np.linalg.norm(first - second, axis=1))

    def _through_matches(self, direction: Direction, resolution: float) -> BSpline:
        believed = self.support >= CHANCE_SUPPORT
        return following_matches(direction, self.matches[direction.backward] if believed else None, resolution)


class RecipeRun:
    """One recipe in both directions, first on its coarse levels and then, if it is wanted, on its fine ones."""

    def __init__(self, recipe: Recipe, directions: Directions, search: BlockSearch) -> None:
        self.recipe, self.search = recipe, search
        self.directions = [replace(one, same_contrast=search.same_contrast) for one in directions]
        self.fits: list[LatticeTransform] = map_threads(self._fit_coarsely, self.directions)
        self.finished = False

    def _fit_coarsely(self, direction: Direction) -> LatticeTransform:
        return self._fit(direction, self.search.start(direction, self.recipe), fine=False)

    def _fit(self, direction: Direction, start: LatticeTransform, *, fine: bool) -> LatticeTransform:
        return _MOTION_MODELS[self.recipe.motion](direction, self.recipe, start, fine=fine)

    def finish(self) -> None:
        self.fits = map_threads(lambda side: self._fit(self.directions[side], self.fits[side], fine=True), range(2))
        self.finished = True

    def transform(self) -> LatticeTransform:
        """The result so far, one-to-one everywhere."""
        return (self.fits[0] if self.recipe.large_strain else agreed_mean(*self.fits)).sealed()

    def inverse_consistency(self) -> float:
        """How far in mm a point lands from itself, sent through one direction and the other."""
        centres = self.search.matches[0].centres
        return self.search.mean_distance(map_quickly(self.fits[1], map_quickly(self.fits[0], centres)), centres)
