"""Scoring many transforms of one pair at the same sample points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.engine.measures.table import MEASURES, Sampling, toned
from regsure.engine.overlap import around
from regsure.errors import InputError
from regsure.imaging.pyramid import Pyramid
from regsure.selection.metrics import METRICS, Metric, level_scores, value_scores
from regsure.transforms.itk import map_points, to_matrix

# The eleven metrics look at the whole image at once, and fail on ultrasound, whose brightness changes from place to
# place. These measures of the engine look at patches. Each has the coarseness at which it best followed true error.
LOCAL_METRICS = {"lncc": 1, "lc2": 2, "ngf": 1}

_VOXELS_ACROSS = {2: 200, 3: 80}
_POINTS = 10_000
_PROBES = 1500
_FEWEST_POINTS = 50


@dataclass(frozen=True)
class Placement:
    """Where a transform puts the fixed image's content."""

    inside: np.ndarray  # For each probe point, whether it lands in the moving image's content.
    stretch: float  # The mean ratio of volumes, or of areas in 2D.
    reversed: float  # The part of the overlap that is turned inside out.


class Scoreboard:
    """Scores the given transforms. Its points lie where any of them finds the moving image."""

    def __init__(
        self,
        fixed: Pyramid,
        moving: Pyramid,
        transforms: Sequence[sitk.Transform],
        moving_is_echo: bool,
        own_metrics: Mapping[str, Metric],
        spacing: float | None = None,
    ) -> None:
        """With the `spacing` of levels that are made already, it uses those and fewer points, to be quick."""
        rng, dimension = np.random.default_rng(0), fixed.base.dimension
        extents, thrift = (fixed.base.content_extent, moving.base.content_extent), 1.0 if spacing is None else 0.4
        finest = [float(pyramid.base.spacing[:dimension].min()) for pyramid in (fixed, moving)]
        spacing = spacing or max(min(extents) / _VOXELS_ACROSS[dimension], max(finest) / 2)
        if not (fixed.level(spacing).mask.any() and moving.level(spacing).mask.any()):
            spacing = min(finest)  # Sparse content vanishes from coarser levels.
        self.size_ratio = (extents[0] / extents[1]) ** dimension
        self._own_metrics, self._moving, self._moving_toned = own_metrics, moving.level(spacing), toned(moving, spacing)
        whole = level = fixed.level(spacing)
        probes = level.random_points(int(thrift * _PROBES * np.clip(self.size_ratio / 4, 1, 50)), rng)
        steps = (level.to_world[:3, :3] / level.spacing).T[:dimension] * spacing
        self.placements = [self._place(transform, probes, steps) for transform in transforms]

        inside = np.array([placement.inside for placement in self.placements])
        reached = inside.any(axis=0)
        if 0 < reached.mean() < 0.5 * thrift:
            fixed = Pyramid(around(level, probes[reached], 0.1 * min(extents)))
            level = fixed.level(spacing)
        usual = np.median(inside.mean(axis=1)) * np.count_nonzero(whole.mask) / np.count_nonzero(level.mask)
        count = int(thrift * _POINTS / np.clip(usual, 0.2, 1))
        points = level.random_points(count, rng)
        values = level.at(points)
        self._points, self._values = points[values == values], values[values == values]
        self._levels = toned(fixed, spacing).at(self._points)
        self._measures = {
            name: MEASURES[name](Sampling(fixed, moving, spacing * coarser, count, rng, moving_is_echo=moving_is_echo))
            for name, coarser in LOCAL_METRICS.items()
        }

        self.by_chance = dict.fromkeys((*METRICS, *own_metrics, *LOCAL_METRICS), 0.0)
        self._chance_difference = 1.0
        if len(self._values) >= _FEWEST_POINTS:
            picks = rng.choice(np.flatnonzero(self._moving.mask), len(self._values))
            others, levels = (volume.voxels.take(picks) for volume in (self._moving, self._moving_toned))
            self._chance_difference = float(np.sqrt(np.mean((self._values - others) ** 2, dtype=float))) or 1.0
            self.by_chance |= self._compare(slice(None), others, levels)

    def _place(self, transform: sitk.Transform, probes: np.ndarray, steps: np.ndarray) -> Placement:
        here = map_points(transform, probes)
        inside = ~np.isnan(self._moving.at(here))
        if not inside.any():
            return Placement(inside, 1.0, 0.0)
        some = np.flatnonzero(inside)[: 1 if transform.IsLinear() else None]
        beside = map_points(transform, (probes[some] + steps[:, None]).reshape(-1, 3))
        edges = beside.reshape(len(steps), -1, 3) - here[some]
        before, after = np.cross(*steps[:2]), np.cross(*edges[:2])
        if len(steps) == 3:
            ratios = np.sum(after * edges[2], axis=1) / (before @ steps[2])
        else:  # The side of a slice from which its turn is judged is the moving slice's side that faces the same way.
            normal = np.cross(*self._moving.to_world[:3, :2].T)
            ratios = after @ normal * np.copysign(1, before @ normal) / np.linalg.norm(normal) / np.linalg.norm(before)
        return Placement(inside, float(np.abs(ratios).mean()), float(np.mean(ratios <= 0)))

    def _compare(self, seen: np.ndarray | slice, values: np.ndarray, levels: np.ndarray) -> dict[str, float]:
        found = level_scores(self._levels[seen], levels) | value_scores(
            self._values[seen], values, self._chance_difference
        )
        scores = {name: float(np.clip(found[name], 0, 1)) for name in METRICS}
        for name, metric in self._own_metrics.items():
            score = metric(self._values[seen].copy(), values.copy())
            if not isinstance(score, int | float | np.number) or not 0 <= score <= 1:
                raise InputError(f"The metric '{name}' returned {score!r}. It must return a number from 0 to 1 (best).")
            scores[name] = float(score)
        return scores

    def scores(self, transform: sitk.Transform) -> dict[str, float]:
        """Every metric over the overlap; all 0 if there is next to none."""
        mapped = map_points(transform, self._points).astype(np.float32)
        values, levels = self._moving.at(mapped), self._moving_toned.at(mapped)
        seen = ~np.isnan(values + levels)
        if seen.sum() < _FEWEST_POINTS:
            return dict.fromkeys(self.by_chance, 0.0)
        scores = self._compare(seen, values[seen], levels[seen])
        for name, measure in self._measures.items():
            if transform.IsLinear():
                similarity = measure.of_matrices(to_matrix(transform)[None])[0][0]
            else:
                similarity = 1 - measure.cost(map_points(transform, measure.points))[0]
            scores[name] = float(np.clip(similarity, 0, 1))
        return scores
