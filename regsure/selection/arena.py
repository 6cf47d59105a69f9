"""What all strategies on one pair share: its pyramids, their levels, and the poses that the search found."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2

import numpy as np

from regsure.edges.forest import Forest, load_forest
from regsure.engine.search import Hypotheses, Search, search_poses
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume, apply_matrix
from regsure.selection.pair import Pair
from regsure.threads import map_threads

P = dict(us_points=6, starts=96, us_starts=200, us_stiff=0.02, us_scouts=(("ssc", 2, 4000),), us_judges=(("lncc", 2, 20000), ("ngf", 1, 20000)),
         scouts=(("nmi", 4, 700), ("ssc", 4, 700)), judges=(("lncc", 4, 4000), ("nmi", 4, 3000)), props=5, us_props=16)

_COARSE_VOXELS = {2: 40, 3: 24}  # Across the smaller image, at the level of the search.
_MOST_COARSE_VOXELS = 600_000  # In the larger image.


def _around(volume: Volume, points: np.ndarray, margin_mm: float) -> Volume:
    """The part of a volume near the points, if that is much less than the whole."""
    indices, margin = apply_matrix(volume.to_index, points), margin_mm / volume.spacing + 2
    low = np.clip(indices.min(axis=0) - margin, 0, np.maximum(volume.size - 4, 0)).astype(int)
    high = np.clip(indices.max(axis=0) + margin, low + 4, volume.size).astype(int)
    part = volume.voxels[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
    if part.size > 0.5 * volume.voxels.size or np.isnan(part).all():
        return volume
    to_world = volume.to_world.copy()
    to_world[:3, 3] = apply_matrix(volume.to_world, low)
    return Volume(np.ascontiguousarray(part), to_world)


@dataclass(frozen=True)
class Arena:
    """Points are sampled in `small`, the image that shows less, and matrices lead from it to `large`."""

    small: Pyramid
    large: Pyramid
    swapped: bool  # Whether `small` is the moving image.
    modalities: tuple[str, str]  # Of small and large.
    model: str
    levels: tuple[float, ...]  # Spacings in millimetres, coarse to fine.
    stiffness: float
    seed: int
    check: Callable[[], None]
    hypotheses: Hypotheses
    forests: Callable[[], list[Forest]]  # For the edge maps of small and large.

    @property
    def dimension(self) -> int:
        return self.small.base.dimension

    @property
    def diligence(self) -> int:
        """The factor on the sample points. Ultrasound shares so little with other images that it needs many more."""
        return P["us_points"] if self.modalities.count("US") == 1 else 1

    @cached_property
    def probes(self) -> np.ndarray:
        """Points of the small image at which poses are compared: those that the best pose puts in the large one."""
        points = self.small.level(self.levels[0]).random_points(300, np.random.default_rng(0)).astype(float)
        seen = ~np.isnan(self.large.level(self.levels[0]).at(points, self.hypotheses.matrices[0]))
        return points[seen] if seen.sum() > 10 else points

    def fixed_to_moving(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.inv(matrix) if self.swapped else matrix


def _levels(small: Volume, large: Volume) -> tuple[float, list[float]]:
    """The spacing of the search, and those of the refinement."""
    d = small.dimension
    resolution = max(float(np.prod(volume.spacing[:d])) ** (1 / d) for volume in (small, large))
    box = float(np.prod((large.size * large.spacing)[:d]))
    coarse = max(small.content_extent / _COARSE_VOXELS[d], (box / _MOST_COARSE_VOXELS) ** (1 / d))
    return coarse, resolution


def enter_arena(pair: Pair, model: str, seed: int, check: Callable[[], None], edge_model=None) -> Arena:
    """Search for the pair's likely poses. `model` is linear."""
    pyramids = pair.fixed, pair.moving
    extents = map_threads(lambda pyramid: pyramid.base.content_extent, pyramids)
    echoes = [modality == "US" for modality in pair.modalities]
    swapped = echoes[1] if echoes[0] != echoes[1] else extents[1] < 0.98 * extents[0]
    small, large = pyramids[:: -1 if swapped else 1]
    d = pair.dimension
    coarse, resolution = _levels(small.base, large.base)
    map_threads(lambda pyramid: pyramid.level(coarse), pyramids)

    inside = ~np.isnan(large.level(coarse).at(small.level(coarse).random_points(200, np.random.default_rng(0))))
    tracked = any(echoes) and d == 3 and inside.mean() > 0.4
    near = tracked or (pair.initial is not None and inside.mean() > 0.1)
    unit = coarse / 4
    scale = lambda plan: tuple((name, max(unit * k, min(coarse, resolution)), n) for name, k, n in plan)
    if echoes[0] != echoes[1]:
        search = Search(scale(P["us_scouts"]), scale(P["us_judges"]), P["us_starts"], P["us_props"], near, P["us_stiff"])
    else:
        search = Search(scale(P["scouts"]), scale(P["judges"]), P["starts"], P["props"], near, 0.02)
    hypotheses = search_poses(small, large, model, search, seed, check)

    finest = max(0.9 * resolution, small.base.content_extent / (1000 if d == 2 else 110))
    levels = [coarse / 2**k for k in range(1, 8) if coarse / 2**k > 0.7 * finest] or [coarse]
    corners = apply_matrix(hypotheses.matrices[0], small.base.corners)
    if (part := _around(large.base, corners, 3 * coarse)) is not large.base:
        large = Pyramid(part)
    modalities = pair.modalities[::-1] if swapped else pair.modalities
    forests = lambda: [load_forest(m, d) for m in modalities]
    return Arena(small, large, swapped, modalities, model, tuple(levels), search.stiffness, seed, check, hypotheses, forests)
