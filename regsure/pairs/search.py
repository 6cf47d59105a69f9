"""Setting a pair up for linear registration: its pyramid levels, and the search for its likely poses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.linalg import inv

from regsure.edges.forest import Forest
from regsure.engine.linear.search import Hypotheses, MeasureLevel, SearchPlan, search_poses
from regsure.engine.overlap import around
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.pairs.edge_maps import ForestLoader
from regsure.pairs.prepare import Pair
from regsure.selection.profiles import ModalityProfile, profile_of
from regsure.threads import map_threads
from regsure.transforms.transform import LinearTransform

_COARSE_VOXELS = {2: 40, 3: 24}  # Across the smaller image, at the level of its broad shapes.
_FINE_VOXELS = {2: 1000, 3: 110}  # Across it at the last level, at most.
_MOST_COARSE_VOXELS = 600_000  # In the larger image.
_FINEST_VOXELS = 0.9  # No level needs to be finer than this part of the images' voxel.
_LEVEL_LEEWAY = 0.7  # Levels go by octaves, so the last may be this much finer than is wanted.
_CLEARLY_SMALLER = 0.98  # Between images of one size, the fixed one is sampled.
_TRACKED_OVERLAP = 0.4  # A 3D ultrasound that lies this far in the other image was tracked there.
_INITIAL_OVERLAP = 0.1  # An initial transform that gives less is no guide.
_CROP_MARGIN = 3  # In coarse voxels.
_PROBES, _FEWEST_PROBES = 300, 10


@dataclass(frozen=True)
class LinearProblem:
    """What all strategies on one pair share.

    Points are sampled in `small`, the image that shows less, and matrices lead from it to `large`.
    """

    small: Pyramid
    large: Pyramid  # Cropped to around the best pose, if that leaves out much.
    whole_large: Pyramid
    swapped: bool  # Whether `small` is the moving image.
    profile: ModalityProfile
    one_modality: bool
    model: str  # A linear one.
    coarse: float  # The spacing, in millimetres, at which the smaller image shows its broad shapes.
    levels: tuple[float, ...]  # The finer spacings of the refinement.
    plan: SearchPlan
    hypotheses: Hypotheses
    load_forests: ForestLoader
    seed: int
    check: Callable[[], None]  # It may raise to cancel.

    @property
    def dimension(self) -> int:
        return self.small.base.dimension

    @property
    def fine(self) -> float:
        """The spacing at which results are checked and ranked: fine enough to tell them apart, and made already."""
        return self.levels[min(2, len(self.levels) - 1)]

    @property
    def fixed_and_moving(self) -> tuple[Pyramid, Pyramid]:
        return (self.large, self.small) if self.swapped else (self.small, self.large)

    def forests(self) -> list[Forest]:
        """For the edge maps of small and large."""
        return self.load_forests()[::-1] if self.swapped else self.load_forests()

    @cached_property
    def probes(self) -> np.ndarray:
        """Points of the small image at which poses are compared: those that the best pose puts in the large one."""
        points = self.small.level(self.levels[0]).random_points(_PROBES, np.random.default_rng(0)).astype(float)
        seen = ~np.isnan(self.large.level(self.levels[0]).at(points, self.hypotheses.matrices[0]))
        return points[seen] if seen.sum() > _FEWEST_PROBES else points

    def transform(self, matrix: np.ndarray) -> LinearTransform:
        """From the pair's fixed to its moving pyramid, given a matrix from small to large."""
        forward = LinearTransform(matrix, self.dimension)
        return forward.inverse() if self.swapped else forward


def _samples_moving(pair: Pair, profile: ModalityProfile) -> bool:
    fixed_extent, moving_extent = map_threads(lambda pyramid: pyramid.base.content_extent, (pair.fixed, pair.moving))
    if profile.sampled_modality:
        return pair.modalities[1] == profile.sampled_modality
    return moving_extent < _CLEARLY_SMALLER * fixed_extent


def _spacings(small: Pyramid, large: Pyramid, profile: ModalityProfile) -> tuple[float, float]:
    """The coarse spacing and the finest that is wanted, in mm."""
    d, extent = small.base.dimension, small.base.content_extent
    voxels = [pyramid.base.voxel_side for pyramid in (small, large)]
    voxel = min(voxels) if profile.sampled_modality else max(voxels)
    finest = max(_FINEST_VOXELS * voxel, extent / _FINE_VOXELS[d])
    return max(extent / _COARSE_VOXELS[d], large.base.spacing_for(_MOST_COARSE_VOXELS), _LEVEL_LEEWAY * finest), finest


def _stands_near(pair: Pair, small: Pyramid, large: Pyramid, spacing: float) -> bool:
    """Whether the images' present places are roughly right."""
    small_level, large_level = map_threads(lambda pyramid: pyramid.level(spacing), (small, large))
    overlap = np.mean(~np.isnan(large_level.at(small_level.random_points(200, np.random.default_rng(0)))))
    tracked = "US" in pair.modalities and pair.dimension == 3 and overlap > _TRACKED_OVERLAP
    return bool(tracked or (pair.initial is not None and overlap > _INITIAL_OVERLAP))


def _search_plan(profile: ModalityProfile, spacing: float, near: bool) -> SearchPlan:
    return SearchPlan(
        proposing=tuple(MeasureLevel(name, spacing, points) for name, points in profile.proposing),
        verifying=tuple(MeasureLevel(name, spacing, points) for name, points in profile.verifying),
        starts=profile.starts,
        proposals=profile.proposals,
        near=near,
        stiffness=profile.search_stiffness,
        sweeps=profile.sweeps,
    )


def search_pair(
    pair: Pair, model: str, load_forests: ForestLoader, seed: int, check: Callable[[], None]
) -> LinearProblem:
    """Search for the pair's likely poses under a linear model."""
    profile = profile_of(pair.modalities, pair.dimension)
    swapped = _samples_moving(pair, profile)
    small, large = (pair.moving, pair.fixed) if swapped else (pair.fixed, pair.moving)
    coarse, finest = _spacings(small, large, profile)
    octaves = (coarse / 2**halvings for halvings in range(1, 12))
    levels = tuple(spacing for spacing in octaves if spacing > _LEVEL_LEEWAY * finest) or (coarse,)

    search_spacing = max(coarse / profile.search_detail, min(coarse, finest))
    plan = _search_plan(profile, search_spacing, _stands_near(pair, small, large, coarse))
    if prior := pair.prior:
        plan = replace(plan, near=prior.near, prior=lambda poses: prior.penalties(inv(poses) if swapped else poses))
    hypotheses = search_poses(small, large, model, plan, seed, check)

    part = around(large.base, apply_matrix(hypotheses.matrices[0], small.base.corners), _CROP_MARGIN * coarse)
    return LinearProblem(
        small=small,
        large=large if part is large.base else Pyramid(part),
        whole_large=large,
        swapped=swapped,
        profile=profile,
        one_modality=pair.modalities[0] == pair.modalities[1],
        model=model,
        coarse=coarse,
        levels=levels,
        plan=plan,
        hypotheses=hypotheses,
        load_forests=load_forests,
        seed=seed,
        check=check,
    )
