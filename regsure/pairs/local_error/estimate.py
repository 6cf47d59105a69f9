"""From local evidence to the error map of a transform, the bound on its mean error, and its worst place."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regsure.engine.measures.images import fine_detail
from regsure.engine.overlap import around
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.pairs.error_map import ErrorMap, error_map_of, nodes_over, nothing_known
from regsure.pairs.local_error.displaced_regions import displaced_regions
from regsure.pairs.local_error.evidence import LocalEvidence, Witnesses, gather_local_evidence
from regsure.pairs.local_error.model import CLEAR_MISMATCH, ErrorDistributions, shipped_error_model
from regsure.pairs.prepare import Pair
from regsure.selection.profiles import PICTURES, profile_of
from regsure.transforms.transform import PointMapping

SIZEABLE = 0.015  # No more of the body, or of a target, may be far off in a reliable result.
# In steps of the wide search.
_NODE_SPACING = 2
_REACH = 7  # A place that may be further off than the search has looked is unknown.
# The part of a place's surround that both images must show, for it to have a bound and to count in the verdict.
_LEAST_SHOWN, _WELL_SHOWN = 0.12, 0.5
# The chance from which a place counts as far off, by the pair's usual mismatch. Noise alone raises the chance in a pair
# that matches loosely. In one that matches sharply, a smaller chance stands out already.
_USUAL_MISMATCHES, _LIKELY = (np.log(0.07), CLEAR_MISMATCH), (0.1, 1 / 3)
_TARGET_POINTS, _TARGET_MARGIN = 1000, 0.15  # The margin is a part of the target's extent.
_DETAIL_PIXELS = 120  # Across a picture, as in its search.
_ONE_DEVIATION_OUT = 0.16  # What a Gaussian blur leaves of an edge there.


@dataclass(frozen=True)
class ErrorEstimate:
    """Of the body, or of the target if there is one. Lengths are in mm."""

    map: ErrorMap
    mean_mm: float | None = None  # A bound on the mean error; None if the images are left apart.
    far_share: float = 0.0  # The part that may well be off by more than twice the tolerance.
    worst_point: tuple[float, ...] | None = None  # In the fixed image.
    worst_mm: float = np.inf  # The bound there.
    matches_clearly: bool = False  # Whether the images are usually alike, place by place.
    displaced: bool = False  # Whether the region at the worst point plainly lies more than twice the tolerance off.


def far_share(errors: ErrorDistributions, tolerance: float, usual_mismatch: float) -> float:
    return float(np.mean(errors.chance_beyond(2 * tolerance) > np.interp(usual_mismatch, _USUAL_MISMATCHES, _LIKELY)))


def _errors_at(evidence: LocalEvidence, points: np.ndarray) -> ErrorDistributions:
    return shipped_error_model().distributions(evidence.at(points), evidence.spacing)


def _bounds(evidence: LocalEvidence, errors: ErrorDistributions) -> np.ndarray:
    bounds = errors.quantile(shipped_error_model().levels_for(evidence.witnesses.source)[0])
    return np.where(bounds < _REACH * evidence.spacing, bounds, np.inf)


class _NodeBounds:
    """The bound at the nodes of a map. `nodes` (z, y, x, 3) lie in the fixed pyramid."""

    def __init__(self, pair: Pair, evidence: LocalEvidence) -> None:
        self._usual_mismatch = evidence.of_pair["pair_wide_mismatch"]
        self._dimension = len(pair.fixed_grid.size)
        self._to_image = pair.planes.fixed if pair.planes else np.eye(4)
        corners = apply_matrix(self._to_image, evidence.blocks.voxels.corners)
        shape, self._to_world = nodes_over(pair.fixed_grid, corners, _NODE_SPACING * evidence.spacing)
        nodes = apply_matrix(np.linalg.solve(self._to_image, self._to_world), grid_indices(shape))
        self.nodes, self.shown = nodes.reshape(*shape, 3), evidence.shown_at(nodes).reshape(shape)
        self.bounds = np.full(shape, np.inf, np.float32)

    def fill(self, where: np.ndarray, evidence: LocalEvidence) -> ErrorDistributions:
        errors = _errors_at(evidence, self.nodes[where])
        self.bounds[where] = _bounds(evidence, errors)
        return errors

    def map(self) -> ErrorMap:
        return error_map_of(self.bounds, self._to_world, self._dimension)

    def summary(
        self,
        evidence: LocalEvidence,
        judged: Volume,
        errors: ErrorDistributions,
        points: np.ndarray,
        worst: int,
        tolerance: float,
    ) -> ErrorEstimate:
        """Of the content of `judged`, from the errors at some of its points."""
        at_point, on_mean = map(errors.quantile, shipped_error_model().levels_for(evidence.witnesses.source))
        mean, far = float(on_mean.mean()), far_share(errors, tolerance, self._usual_mismatch)
        regions = displaced_regions(evidence, judged, 2 * tolerance) if far <= SIZEABLE else []
        for region in regions:
            inside = np.linalg.norm(self.nodes - region.centre, axis=-1) < region.radius_mm
            self.bounds[inside] = np.maximum(self.bounds[inside], region.error_mm)
        point, bound = (regions[0].centre, regions[0].error_mm) if regions else (points[worst], at_point[worst])
        place = tuple(apply_matrix(self._to_image, point)[: self._dimension].tolist())
        matches_clearly = self._usual_mismatch < CLEAR_MISMATCH
        return ErrorEstimate(self.map(), mean, far, place, float(bound), matches_clearly, bool(regions))


def _around_target(fixed: Pyramid, target: Volume) -> tuple[Pyramid, Volume]:
    """The fixed image with content only near the target, and the target with content only inside."""
    inside = target.with_voxels(np.where(np.nan_to_num(target.voxels) != 0, 1, np.nan))
    margin = max(_TARGET_MARGIN * inside.content_extent, fixed.base.voxel_side)
    blurred = filter_array(inside.mask.astype(np.float32), margin / target.spacing)
    near = target.with_voxels(blurred > _ONE_DEVIATION_OUT * blurred.max())
    part = around(fixed.base, apply_matrix(target.to_world, np.argwhere(near.voxels)[:, ::-1]), margin)
    kept = near.resampled(part.voxels.shape, part.to_world).voxels > 0.5
    return Pyramid(part.with_voxels(np.where(kept, part.voxels, np.nan))), inside


def _estimate(
    pair: Pair,
    mapping: PointMapping,
    witnesses: Witnesses,
    tolerance: float,
    *,
    deforms: bool,
    target: Volume | None,
) -> ErrorEstimate:
    profile = profile_of(pair.modalities, pair.dimension)
    gather = partial(gather_local_evidence, deforms=deforms, weak_match=profile.weak_match)
    evidence = gather(pair.fixed, pair.moving, mapping, witnesses if target is None or deforms else Witnesses())
    if evidence is None:
        return ErrorEstimate(nothing_known(pair.fixed_grid))
    grid = _NodeBounds(pair, evidence)
    known = grid.shown > _LEAST_SHOWN
    if not known.any():
        return ErrorEstimate(grid.map())
    errors = grid.fill(known, evidence)

    if target is None:
        points, body = grid.nodes[known], evidence.body
        counted = (body.with_voxels(body.mask).nearest(points) > 0) & (grid.shown[known] > _WELL_SHOWN)
        counted |= not counted.any()
        typical = np.zeros(known.shape, np.float32)
        typical[known] = errors.quantile(0.5) * counted
        # The worst place is that of a whole region, and one where there is something to see.
        badness = filter_array(typical, np.ones(3))[known] * evidence.tissue.nearest(points) ** 2
        worst = int(badness[counted].argmax())
        return grid.summary(evidence, body, errors[counted], points[counted], worst, tolerance)

    near, inside = _around_target(pair.fixed, target)
    # A deformation lets nothing go for a target, and can make any small region match: the whole evidence holds for it.
    local = evidence if deforms else gather(near, pair.moving, mapping, witnesses)
    points = inside.random_points(_TARGET_POINTS, np.random.default_rng(0))
    if local is None or np.mean(local.shown_at(points) > _LEAST_SHOWN) < _WELL_SHOWN:
        return ErrorEstimate(grid.map())
    if local is not evidence and (at_target := ~np.isnan(near.base.at(grid.nodes))).any():
        grid.fill(at_target, local)
    errors = _errors_at(local, points)
    return grid.summary(local, inside, errors, points, int(errors.quantile(0.5).argmax()), tolerance)


def in_fine_detail(pair: Pair) -> Pair:
    spacing = min(pair.fixed.base.content_extent, pair.moving.base.content_extent) / _DETAIL_PIXELS
    fixed, moving = (Pyramid(fine_detail(side, spacing)) for side in (pair.fixed, pair.moving))
    return replace(pair, fixed=fixed, moving=moving)


def estimate_errors(
    pair: Pair,
    mapping: PointMapping,
    witnesses: Witnesses,
    tolerance: float,
    *,
    deforms: bool,
    target: Volume | None = None,
) -> ErrorEstimate:
    """Of any mapping from the pair's fixed pyramid to its moving one. `target` is a mask on the fixed pyramid.

    Under a linear mapping a target is judged by its own surround, as the rest may have been let go for its sake.
    """
    estimate = partial(
        _estimate, mapping=mapping, witnesses=witnesses, tolerance=tolerance, deforms=deforms, target=target
    )
    estimates = [estimate(pair)]
    # Faint vessels under uneven light may confirm a pose only as fine detail.
    if not (deforms or estimates[0].matches_clearly) and profile_of(pair.modalities, pair.dimension) is PICTURES:
        estimates.append(estimate(in_fine_detail(pair)))
    return min(estimates, key=lambda one: np.inf if one.mean_mm is None else one.mean_mm)
