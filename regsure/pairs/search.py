"""What all strategies on one pair share: its pyramids, their levels, and the poses that the search found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from regsure.edges.forest import Forest, load_forest
from regsure.engine.linear.search import Hypotheses, Search, search_poses
from regsure.engine.overlap import around
from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.outputs import AnyPath
from regsure.pairs.prepare import Pair
from regsure.threads import map_threads

EdgeModel = AnyPath | Sequence[AnyPath] | None

_COARSE_VOXELS = {2: 40, 3: 24}  # Across the smaller image, at the level of the search.
_FINE_VOXELS = {2: 1000, 3: 110}  # Across it at the last level, at most.
_MOST_COARSE_VOXELS = 600_000  # In the larger image.
_ECHO_POINTS = 6
_ECHO_STIFFNESS = 0.08


@dataclass(frozen=True)
class Arena:
    """Points are sampled in `small`, the image that shows less, and matrices lead from it to `large`."""

    small: Pyramid
    large: Pyramid  # Cropped to around the best pose, if that leaves out much.
    searched_large: Pyramid  # Whole.
    swapped: bool  # Whether `small` is the moving image.
    modalities: tuple[str, str]  # Of small and large.
    model: str  # A linear one.
    coarse: float  # The spacing, in millimetres, at which the smaller image shows its broad shapes.
    levels: tuple[float, ...]  # The finer spacings of the refinement.
    search: Search
    hypotheses: Hypotheses
    forests: Callable[[], list[Forest]]  # For the edge maps of small and large.
    seed: int
    check: Callable[[], None]

    @property
    def dimension(self) -> int:
        return self.small.base.dimension

    @property
    def diligence(self) -> int:
        """The factor on the sample points. Ultrasound shares so little with other images that it needs many more."""
        return _ECHO_POINTS if self.modalities.count("US") == 1 else 1

    @cached_property
    def probes(self) -> np.ndarray:
        """Points of the small image at which poses are compared: those that the best pose puts in the large one."""
        points = self.small.level(self.levels[0]).random_points(300, np.random.default_rng(0)).astype(float)
        seen = ~np.isnan(self.large.level(self.levels[0]).at(points, self.hypotheses.matrices[0]))
        return points[seen] if seen.sum() > 10 else points

    def fixed_to_moving(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.inv(matrix) if self.swapped else matrix


def forests_for(pair: Pair, edge_model: EdgeModel) -> Callable[[], list[Forest]]:
    """A loader of the fixed and the moving image's forests. A user's own are loaded, and so checked, at once."""
    sources: list[AnyPath] = list(pair.modalities)
    if edge_model is not None:
        sources = list(edge_model) if isinstance(edge_model, list | tuple) else [edge_model] * 2  # type: ignore[list-item]
        if len(sources) != 2:
            raise InputError("'edge_model' takes one forest for both images, or one for each.")
    load = cache(lambda: [load_forest(source, pair.dimension) for source in sources])
    if edge_model is not None:
        load()
    return load


def _search_plan(coarse: float, finest: float, across_echo: bool, near: bool) -> Search:
    if not across_echo:
        scouts, judges = (("nmi", coarse, 700), ("ssc", coarse, 700)), (("lncc", coarse, 4000), ("nmi", coarse, 3000))
        return Search(scouts, judges, starts=96, proposals=5, near=near, stiffness=0.01)
    # Ultrasound has fine structure in common with other images, and nothing of their broad shading.
    half = max(coarse / 2, min(coarse, finest))
    judges = (("ssc", half, 8000), ("lncc", half, 20_000))
    return Search((("ssc", half, 4000),), judges, starts=200, proposals=12, near=near, stiffness=_ECHO_STIFFNESS)


def enter_arena(
    pair: Pair, model: str, forests: Callable[[], list[Forest]], seed: int, check: Callable[[], None]
) -> Arena:
    """Search for the pair's likely poses under a linear model."""
    d, pyramids, echoes = pair.dimension, (pair.fixed, pair.moving), pair.modalities.count("US")
    extents = map_threads(lambda pyramid: pyramid.base.content_extent, pyramids)
    swapped = pair.modalities[1] == "US" if echoes == 1 else extents[1] < 0.98 * extents[0]
    order = slice(None, None, -1 if swapped else 1)
    small, large = pyramids[swapped], pyramids[not swapped]

    resolutions = [float(np.prod(pyramid.base.spacing[:d])) ** (1 / d) for pyramid in pyramids]
    extent, box = small.base.content_extent, float(np.prod((large.base.size * large.base.spacing)[:d]))
    finest = max(0.9 * (min if echoes == 1 else max)(resolutions), extent / _FINE_VOXELS[d])
    coarse = max(extent / _COARSE_VOXELS[d], (box / _MOST_COARSE_VOXELS) ** (1 / d), 0.7 * finest)
    levels = [coarse / 2**halvings for halvings in range(1, 12) if coarse / 2**halvings > 0.7 * finest] or [coarse]

    small_level, large_level = map_threads(lambda pyramid: pyramid.level(coarse), (small, large))
    overlap = np.mean(~np.isnan(large_level.at(small_level.random_points(200, np.random.default_rng(0)))))
    # A 3D ultrasound that lies in the other image was tracked there.
    near = bool((echoes and d == 3 and overlap > 0.4) or (pair.initial is not None and overlap > 0.1))
    search = _search_plan(coarse, finest, echoes == 1, near)
    hypotheses = search_poses(small, large, model, search, seed, check)

    part = around(large.base, apply_matrix(hypotheses.matrices[0], small.base.corners), 3 * coarse)
    return Arena(
        small=small,
        large=large if part is large.base else Pyramid(part),
        searched_large=large,
        swapped=swapped,
        modalities=(pair.modalities[swapped], pair.modalities[not swapped]),
        model=model,
        coarse=coarse,
        levels=tuple(levels),
        search=search,
        hypotheses=hypotheses,
        forests=lambda: forests()[order],
        seed=seed,
        check=check,
    )
