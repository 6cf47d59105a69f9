"""What all deformable recipes on one pair share: their images, their linear starts and the discrete search."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.engine.deformable.direction import Direction, Guidance
from regsure.engine.deformable.displacement_search import CHANCE_SUPPORT
from regsure.engine.deformable.guidance import LabelGuidance, LandmarkGuidance, VolumeGuidance
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.deformable.symmetric import BlockSearch, Directions, RecipeRun, both_directions
from regsure.engine.deformable.unmatched import unmatched_regions
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.measures.table import MEASURES
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.edge_maps import edge_pyramid
from regsure.pairs.linear import LinearStage
from regsure.pairs.refinement import StrategyRun
from regsure.pairs.structures import labels_on
from regsure.selection.features import deformation_features
from regsure.selection.strategies import Strategy
from regsure.threads import map_threads

if TYPE_CHECKING:
    from regsure.pairs.guides.landmarks import Landmarks
    from regsure.pairs.guides.target import Target

_EDGE_VOXELS = {2: 400, 3: 80}  # Across the smaller image.
# The race is judged at twice the detail that its fits have seen, and at other points. Noise that a soft fit followed
# does not match there.
_JUDGING_VOXELS, _JUDGING_POINTS = {2: 400, 3: 128}, 30_000
_JUDGING_MEASURES = ("lncc", "nmi")
_LEAST_SIMILARITY = 1e-3


class DeformableProblem:
    """`search` is None if the images share too little to be deformed."""

    def __init__(
        self,
        linear: LinearStage,
        options: DeformableOptions,
        check: Callable[[], None] = lambda: None,
        landmarks: "Landmarks | None" = None,
        target: "Target | None" = None,
    ) -> None:
        self.linear, self._check, self._target = linear, check, target
        self._guides: list[Guidance] = []
        directions = self._directions_of(linear.pair.fixed, linear.pair.moving)
        self.search = BlockSearch.of(directions) if directions else None
        if landmarks:
            self._guides.append(LandmarkGuidance((landmarks.fixed, landmarks.moving), landmarks.errors).terms)
        if options.fixed_labels is not None and options.moving_labels is not None:
            fixed_labels = labels_on(linear.pair, "fixed", options.fixed_labels, "fixed_labels")
            moving_labels = labels_on(linear.pair, "moving", options.moving_labels, "moving_labels")
            self._guides.append(LabelGuidance(fixed_labels, moving_labels).terms)
        if options.keep_volume is not None and self.search:
            structure = labels_on(linear.pair, "moving", options.keep_volume, "keep_volume", as_mask=True)
            self._guides.append(_volume_guidance(structure, self.search).terms)

    @property
    def guided(self) -> bool:
        return bool(self._guides)

    def _guidance(self, direction: Direction, spacing: float, node_spacing: float) -> list[PointTerm]:
        return [term for guide in self._guides for term in guide(direction, spacing, node_spacing)]

    @cached_property
    def unmatched(self) -> list[Volume | None]:
        """The regions of the fixed and of the moving image that have no partner. Only one contrast can show them."""
        search = self.search
        if not (search and search.support >= CHANCE_SUPPORT and search.same_contrast):
            return [None, None]
        sides = zip(search.directions, search.splines, search.matches, strict=True)
        return map_threads(lambda side: unmatched_regions(side[0], side[1], side[2].spacing), sides)

    @cached_property
    def _matched_search(self) -> BlockSearch:
        assert self.search
        return self.search.outside(self.unmatched) if any(self.unmatched) else self.search

    @cached_property
    def features(self) -> dict[str, float]:
        assert self.search
        evidence = self.linear.evidence
        seen_linearly = {
            "log_misfit": float(np.log(evidence.misfit / evidence.scale + 0.02)),
            "log_peak": float(np.log(max(evidence.peak, 0) + 0.05)),
            "unmatched": float(any(self.unmatched)),
            "blank": min(appearance.blank for appearance in self.linear.pair.appearances),
        }
        return self.linear.features | seen_linearly | deformation_features(self.search)

    def run_coarsely(self, recipe: Recipe) -> RecipeRun:
        assert self.search
        search = self.search if recipe.large_strain else self._matched_search
        return RecipeRun(recipe, self._directions(recipe, search.directions), search)

    def race_evidence(self, run: RecipeRun) -> list[float]:
        """Of a coarse run, as logarithms: each judging measure's similarity, and the inverse consistency."""
        similarities = [1 - measure.cost(map_quickly(run.fits[0], measure.points))[0] for measure in self._judges]
        inconsistency = run.inverse_consistency() / run.search.matches[0].spacing + 0.05
        return np.log([*np.maximum(similarities, _LEAST_SIMILARITY), inconsistency]).tolist()

    def disobedience(self, run: RecipeRun) -> float:
        """How badly a coarse run follows the user's guidance, as a logarithm; 0 without any."""
        spacing = run.search.matches[0].spacing
        terms = self._guidance(run.search.directions[0], spacing, spacing)
        costs = [term.weight * term.cost(map_quickly(run.fits[0], term.points))[0] for term in terms]
        return float(np.log(sum(costs) + _LEAST_SIMILARITY)) if terms else 0.0

    @cached_property
    def _judges(self) -> list[SampledMeasure]:
        forward = replace(self._matched_search.directions[0], seed=self.linear.problem.seed + 1)
        spacing = forward.spacing(_JUDGING_VOXELS[forward.dimension])
        if self._target:  # The recipe that suits the target wins.
            near = self._target.on_fixed(self.linear.transform).with_margin(forward.fixed.base, spacing)
            forward = replace(forward, fixed=Pyramid(near))
        return map_threads(lambda name: forward.sampled(name, spacing, _JUDGING_POINTS), _JUDGING_MEASURES)

    def _directions_of(self, fixed: Pyramid, moving: Pyramid) -> Directions | None:
        modalities = self.linear.pair.modalities
        return both_directions(
            fixed,
            moving,
            self.linear.transform.linear,
            ultrasound=(modalities[0] == "US", modalities[1] == "US"),
            guidance=self._guidance,
            seed=self.linear.problem.seed,
            check=self._check,
        )

    def _directions(self, recipe: Recipe, directions: Directions) -> Directions:
        """The recipe's own images and linear start, where they are not the usual ones."""
        if MEASURES[recipe.measure].on_edge_maps:
            directions = self._on_edge_maps or directions
        elif recipe.large_strain:
            directions = self._with_outlines or directions
        if recipe.start == "rigid" or self.linear.problem.model == "affine":
            return directions
        forward, backward = directions
        return replace(forward, matrix=self._affine), replace(backward, matrix=np.linalg.inv(self._affine))

    @cached_property
    def _affine(self) -> np.ndarray:
        """The linear stage's pose, freed to stretch on its first level."""
        problem = self.linear.problem
        pose = self.linear.transform.inverse() if problem.swapped else self.linear.transform
        hypotheses = replace(problem.hypotheses.first(1), matrices=pose.linear[None])
        run = StrategyRun(replace(problem, model="affine", hypotheses=hypotheses), Strategy("nmi", "newton"))
        run.advance()
        return problem.transform(run.matrix).linear

    @cached_property
    def _with_outlines(self) -> Directions | None:
        pair = self.linear.pair.with_surround()
        found = self._directions_of(pair.fixed, pair.moving)
        if found is None or self.search is None:
            return None
        # With the usual extents, the race stops these recipes at the same level as the others.
        forward, backward = (
            replace(one, extent=usual.extent) for one, usual in zip(found, self.search.directions, strict=True)
        )
        return forward, backward

    @cached_property
    def _on_edge_maps(self) -> Directions | None:
        pair = self.linear.pair
        spacing = min(pair.fixed.base.content_extent, pair.moving.base.content_extent) / _EDGE_VOXELS[pair.dimension]
        sides = zip((pair.fixed, pair.moving), self.linear.problem.load_forests(), strict=True)
        fixed, moving = (edge_pyramid(pyramid, forest, spacing) for pyramid, forest in sides)
        return self._directions_of(fixed, moving)


def _volume_guidance(mask: Volume, search: BlockSearch) -> VolumeGuidance:
    """For a structure of the moving image. The discrete search says where it lies in the fixed one."""
    structure = mask.with_voxels(np.where(mask.voxels != 0, 1, np.nan))
    points = VolumeGuidance.spread_through(structure)
    return VolumeGuidance(structure, (map_quickly(search.splines[1], points).astype(float), points))
