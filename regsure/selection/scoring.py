"""Scoring many transforms of one pair at the same sample points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import Sampling, scattered_points
from regsure.engine.measures.table import MEASURES
from regsure.engine.overlap import around
from regsure.errors import InputError
from regsure.imaging.pyramid import Pyramid
from regsure.selection.metrics import METRICS, Metric, level_scores, value_scores
from regsure.transforms.itk import map_points, to_matrix

# The eleven metrics look at the whole image at once, and fail on ultrasound, whose brightness changes from place to
# place. These measures of the engine look at patches.
LOCAL_METRICS = {name: measure.ranking_blur for name, measure in MEASURES.items() if measure.ranking_blur}

_VOXELS_ACROSS = {2: 200, 3: 80}
_POINTS = 10_000
_PROBES = 1500
_FEWEST_POINTS = 50
_QUICK_SHARE = 0.4  # Of the points and probes, for a quick ranking.
_MOST_PROBE_FACTOR = 50  # A small moving image in a large fixed one takes more probes to be found.
_LEAST_USUAL_OVERLAP = 0.2  # More points make up for those that miss the overlap, up to this limit.
_LEAST_RATIO = 1e-3  # Of volumes.
_CROP_MARGIN = 0.1  # Of the smaller image's extent.


@dataclass(frozen=True)
class Coverage:
    """Where a transform puts the fixed image's content."""

    inside: np.ndarray  # For each probe point, whether it lands in the moving image's content.
    stretch: float  # The mean ratio of volumes, or of areas in 2D.
    reversed: float  # The part of the overlap that is turned inside out.
    unevenness: float = 0.0  # How far the local ratios of volumes typically lie from their median, as a logarithm.


def _scoring_spacing(fixed: Pyramid, moving: Pyramid, given: float | None) -> float:
    dimension = fixed.base.dimension
    finest = [float(pyramid.base.spacing[:dimension].min()) for pyramid in (fixed, moving)]
    extent = min(fixed.base.content_extent, moving.base.content_extent)
    spacing = given or max(extent / _VOXELS_ACROSS[dimension], max(finest) / 2)
    if fixed.level(spacing).mask.any() and moving.level(spacing).mask.any():
        return spacing
    return min(finest)  # Sparse content vanishes from coarser levels.


class Scorer:
    """Scores the given transforms. Its points lie where any of them finds the moving image."""

    def __init__(
        self,
        fixed: Pyramid,
        moving: Pyramid,
        transforms: Sequence[sitk.Transform],
        moving_is_ultrasound: bool,
        own_metrics: Mapping[str, Metric],
        spacing: float | None = None,
    ) -> None:
        """With the `spacing` of levels that are made already, it uses those and fewer points, to be quick."""
        rng, dimension = np.random.default_rng(0), fixed.base.dimension
        share = 1.0 if spacing is None else _QUICK_SHARE
        spacing = _scoring_spacing(fixed, moving, spacing)
        self.size_ratio = (fixed.base.content_extent / moving.base.content_extent) ** dimension
        self._own_metrics = own_metrics
        self._moving, self._moving_equalised = moving.level(spacing), equalised(moving, spacing)
        whole = fixed.level(spacing)
        probes = whole.random_points(int(share * _PROBES * np.clip(self.size_ratio / 4, 1, _MOST_PROBE_FACTOR)), rng)
        steps = (whole.to_world[:3, :3] / whole.spacing).T[:dimension] * spacing
        self.coverages = [self._coverage(transform, probes, steps) for transform in transforms]

        inside = np.array([coverage.inside for coverage in self.coverages])
        reached = inside.any(axis=0)
        if 0 < reached.mean() < share / 2:
            margin = _CROP_MARGIN * min(fixed.base.content_extent, moving.base.content_extent)
            fixed = Pyramid(around(whole, probes[reached], margin))
        level = fixed.level(spacing)
        usual_overlap = np.median(inside.mean(axis=1)) * np.count_nonzero(whole.mask) / np.count_nonzero(level.mask)
        count = int(share * _POINTS / np.clip(usual_overlap, _LEAST_USUAL_OVERLAP, 1))
        self._points, self._values = scattered_points(Sampling(fixed, moving, spacing, count, rng), level)
        self._levels = equalised(fixed, spacing).at(self._points)
        self._measures = {
            name: MEASURES[name].sample(Sampling(fixed, moving, spacing * blur, count, rng, None, moving_is_ultrasound))
            for name, blur in LOCAL_METRICS.items()
        }
        self._score_chance(rng)

    def _score_chance(self, rng: np.random.Generator) -> None:
        """What the metrics give when the fixed points meet random voxels of the moving image."""
        self.by_chance = dict.fromkeys((*METRICS, *self._own_metrics, *LOCAL_METRICS), 0.0)
        self._chance_difference = 1.0
        if len(self._values) >= _FEWEST_POINTS:
            picks = rng.choice(np.flatnonzero(self._moving.mask), len(self._values))
            others, levels = (volume.voxels.take(picks) for volume in (self._moving, self._moving_equalised))
            self._chance_difference = float(np.sqrt(np.mean((self._values - others) ** 2, dtype=float))) or 1.0
            self.by_chance |= self._compare(slice(None), others, levels)

    def _coverage(self, transform: sitk.Transform, probes: np.ndarray, steps: np.ndarray) -> Coverage:
        here = map_points(transform, probes)
        inside = ~np.isnan(self._moving.at(here))
        if not inside.any():
            return Coverage(inside, 1.0, 0.0)
        some = np.flatnonzero(inside)[: 1 if transform.IsLinear() else None]
        beside = map_points(transform, (probes[some] + steps[:, None]).reshape(-1, 3))
        edges = beside.reshape(len(steps), -1, 3) - here[some]
        before, after = np.cross(*steps[:2]), np.cross(*edges[:2])
        if len(steps) == 3:
            ratios = np.sum(after * edges[2], axis=1) / (before @ steps[2])
        else:  # The side of a slice from which its turn is judged is the moving slice's side that faces the same way.
            normal = np.cross(*self._moving.to_world[:3, :2].T)
            ratios = after @ normal * np.copysign(1, before @ normal) / np.linalg.norm(normal) / np.linalg.norm(before)
        changes = np.log(np.abs(ratios) + _LEAST_RATIO)
        unevenness = float(np.abs(changes - np.median(changes)).mean())
        return Coverage(inside, float(np.abs(ratios).mean()), float(np.mean(ratios <= 0)), unevenness)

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
        values, levels = self._moving.at(mapped), self._moving_equalised.at(mapped)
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
