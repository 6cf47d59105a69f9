"""Pairs two unlabelled lists by their geometry, under a similarity and a little strain.

The alignment method of Huttenlocher and Ullman (1990): a few points propose a transform, and the rest verify it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from regsure.errors import InputError
from regsure.landmarks.common.options import MAX_GEOMETRY_POINTS
from regsure.landmarks.fitting.linear import TINY, parameter_count
from regsure.transforms.point_fit import best_matrix

Indices = NDArray[np.intp]

_BASE_COUNT = 6  # Each is tried in turn, because a point of one may have no partner.
_TRIED = 3000  # Partners tried for each base triangle, best shapes first.
_REUSE_PENALTY = 0.3  # A point counts as this much nearer for each base that it is already in.
_RIGID_SCALE = 0.2  # How far a base's length may change under the rigid model, which allows for its error.
_PROBES = 12  # About this many points pick a shortlist of the proposals.
_SHORTLIST = 200
_REFINED = 8  # All points then pick this many proposals to refine.
_ROUNDS = 5  # Of assigning and fitting.
_SIMILARITY_ROUNDS = 2  # The first rounds allow no strain, since their partners are least sure.
_AFFINE_FROM = 10  # Points. Fewer would fit wrong partners by strain.
_LEAST_POINTS = 4  # A similarity fits any three well enough.
_SIGNIFICANT = 0.001  # The chance that unrelated lists match as well.
_RIVAL_SHARE = 0.9  # A rival pairing has at least this share of the best one's pairs,
_RIVAL_SCATTER = 2.5  # at most this many times its scatter,
_RIVAL_DIFFERENCE = 1 / 3  # and other partners for more than this share of its points.
_AMBIGUOUS = 2.5  # Times the scatter: a point that is no further than this behind the partner could be it.
# In gaps between neighbouring points.
_LARGEST_COST = 0.7  # So that a point without a partner does not dominate.
_NEAR = 0.5  # Pairs this close are kept, if they are within _NEAR_MEDIANS of the median distance too.
_NEAR_MEDIANS = 3
_EXACT = 1e-6  # A smaller distance counts as this, which keeps its logarithm finite.

_LEAST_SHARE = 0.6  # Of the shorter list, which must find partners.


@dataclass(frozen=True)
class _PointMatch:
    partners: dict[int, int]
    ambiguous: frozenset[int]
    scatter: float  # Root-mean-square residual, in the shorter list's unit.
    log_chance: float  # That unrelated lists would match as well somehow.

    def is_rivalled_by(self, other: "_PointMatch") -> bool:
        as_good = (
            len(other.partners) >= _RIVAL_SHARE * len(self.partners) and other.scatter < _RIVAL_SCATTER * self.scatter
        )
        differing = sum(other.partners.get(point, partner) != partner for point, partner in self.partners.items())
        return as_good and differing / len(self.partners) > _RIVAL_DIFFERENCE


@dataclass(frozen=True)
class _Assignment:
    """The pairs that one round keeps, closest first. Distances are in gaps between neighbouring points."""

    rows: Indices  # Of the shorter list.
    columns: Indices  # Their partners in the longer list.
    residuals: np.ndarray  # The distance of each pair.
    log_chance: float  # That unrelated points would lie as close under one given transform.

    @property
    def scatter(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    def ambiguous_rows(self, distances: np.ndarray) -> frozenset[int]:
        """Two points that lie within the error of each other could be paired either way."""
        radius = self.residuals + _AMBIGUOUS * self.scatter
        near_in_long = np.sum(distances[self.rows] < radius[:, None], axis=1)
        near_in_short = np.sum(distances[:, self.columns] < radius, axis=0)
        return frozenset(self.rows[(near_in_long > 1) | (near_in_short > 1)].tolist())


def match_by_geometry(fixed: np.ndarray, moving: np.ndarray, *, rigid: bool = False) -> list[tuple[int, int]]:
    """The rows that go together. Either list may have points without partners."""
    dimensions = fixed.shape[1]
    short, long = (fixed, moving) if len(fixed) <= len(moving) else (moving, fixed)
    if len(np.unique(short, axis=0)) < _LEAST_POINTS or len(np.unique(long, axis=0)) < _LEAST_POINTS:
        raise InputError("Pairing by geometry needs at least 4 points in each list. Add more, or pair by order.")
    if len(long) > MAX_GEOMETRY_POINTS:
        raise InputError(f"Pairing by geometry takes at most {MAX_GEOMETRY_POINTS} points a list. Label the points.")
    if dimensions == 3 and not np.ptp(short[:, 2]) and not np.ptp(long[:, 2]):
        short, long = short[:, :2], long[:, :2]
    search = _PairingSearch(short - short.mean(axis=0), long - long.mean(axis=0), rigid)
    matches = sorted(search.matches(), key=lambda match: match.log_chance)
    if not matches or matches[0].log_chance > np.log(_SIGNIFICANT):
        raise InputError(
            "No pairing by geometry fits better than chance. Check that neither list is mirrored, add more points, "
            "or give partners the same label."
        )
    best = matches[0]
    if any(best.is_rivalled_by(other) for other in matches[1:]):
        raise InputError(
            "Pairing by geometry is ambiguous: the points are symmetric, so several pairings fit. Add a point that "
            "breaks the symmetry, or give partners the same label."
        )
    rows = [(point, partner) for point, partner in best.partners.items() if point not in best.ambiguous]
    if len(fixed) > len(moving):
        rows = [(partner, point) for point, partner in rows]
    return sorted(rows)


class _PairingSearch:
    """Seeks partners for the points of the shorter list in the longer one. Both are centred."""

    def __init__(self, short: np.ndarray, long: np.ndarray, rigid: bool) -> None:
        self.short, self.long = short, long
        self.rigid = rigid
        self.dimensions = short.shape[1]
        self.tree = KDTree(long)
        self.distances = cdist(long, long)
        self.short_gap = self._gap(short)
        self.long_gap = self._gap(long)
        self.least_pairs = max(_LEAST_POINTS, int(np.ceil(_LEAST_SHARE * len(short))))

    @staticmethod
    def _gap(points: np.ndarray) -> float:
        """The usual distance to the nearest neighbour."""
        distinct = np.unique(points, axis=0)
        return float(np.median(KDTree(distinct).query(distinct, 2)[0][:, 1]))

    def matches(self) -> list[_PointMatch]:
        found = [self._refine(*start) for base in self._bases() for start in self._starts(base)]
        return [match for match in found if match]

    def _bases(self) -> list[list[int]]:
        """Wide segments in 2D or triangles in 3D, which share as few points as they can."""
        bases = []
        uses = np.zeros(len(self.short))
        for _ in range(_BASE_COUNT):
            base = []
            offsets = self.short
            for corner in range(self.dimensions):
                reach = np.linalg.norm(offsets, axis=1)
                base.append(int(np.argmax(reach * _REUSE_PENALTY**uses)))
                uses[base[-1]] += 1
                if corner == 0:
                    offsets = self.short - self.short[base[0]]
                else:
                    along = offsets[base[-1]] / max(reach[base[-1]], TINY)
                    offsets = offsets - np.outer(offsets @ along, along)
            bases.append(base)
        return bases

    def _partners_of(self, base: list[int]) -> Indices:
        """Tuples of the longer list that have about the shape of the base."""
        sides = cdist(self.short[base], self.short[base])
        scales = self.distances / sides[0, 1]
        allowed = (np.abs(scales - 1) < _RIGID_SCALE) if self.rigid else (scales > 0)
        first, second = np.nonzero(allowed)
        if self.dimensions == 2:
            return np.column_stack([first, second])
        scale = scales[first, second, None].astype(np.float32)
        distances = self.distances.astype(np.float32)
        mismatch = (
            np.abs(distances[first] / scale - sides[0, 2]) + np.abs(distances[second] / scale - sides[1, 2])
        ).ravel()
        tried = min(len(mismatch), max(_TRIED, len(self.long) ** 2 // 2))
        if not tried:
            return np.empty((0, 3), np.intp)
        segment, third = np.divmod(np.argpartition(mismatch, tried - 1)[:tried], len(self.long))
        return np.column_stack([first[segment], second[segment], third])

    def _starts(self, base: list[int]) -> list[tuple[np.ndarray, float]]:
        """The shorter list as the most promising partners of the base would map it, each with the scale."""
        partners = self.long[self._partners_of(base)]
        corners = self.short[base] - self.short[base].mean(axis=0)
        centers = partners.mean(axis=1, keepdims=True)
        matrices = best_matrix((partners - centers).transpose(0, 2, 1) @ corners, corners.T @ corners, "similarity")
        scales = np.maximum(np.linalg.norm(matrices[:, :, 0], axis=1), TINY)
        points = self.short - self.short[base].mean(axis=0)
        chosen = np.arange(len(matrices))
        few_points = points[:: max(1, len(points) // _PROBES)]
        for probes, keep in ((few_points, _SHORTLIST), (points, _REFINED)):
            mapped = probes @ matrices[chosen].transpose(0, 2, 1) + centers[chosen]
            gaps = np.minimum(scales[chosen] * self.short_gap, self.long_gap)[:, None]
            costs = np.minimum(self.tree.query(mapped)[0] / gaps, _LARGEST_COST).sum(axis=1)
            order = np.argsort(costs, kind="stable")[:keep]
            chosen, mapped = chosen[order], mapped[order]
        return list(zip(mapped, scales[chosen], strict=True))

    def _refine(self, mapped: np.ndarray, scale: float) -> _PointMatch | None:
        """Assign partners and fit again by turns, starting from the shorter list as `mapped` with this scale."""
        gap = min(scale * self.short_gap, self.long_gap)
        may_strain = len(self.short) >= _AFFINE_FROM and not self.rigid
        for round_number in range(_ROUNDS):
            model = "affine" if may_strain and round_number >= _SIMILARITY_ROUNDS else "similarity"
            distances = cdist(mapped, self.long) / gap
            assignment = self._assign(distances, model)
            mapped = self._map_onto_partners(assignment, model)
        if assignment.residuals[-1] >= 1:  # As far as a neighbour is.
            return None
        return _PointMatch(
            partners=dict(zip(assignment.rows.tolist(), assignment.columns.tolist(), strict=True)),
            ambiguous=assignment.ambiguous_rows(distances),
            scatter=float(assignment.scatter * gap / scale),
            log_chance=assignment.log_chance + self._log_trials(),
        )

    def _assign(self, distances: np.ndarray, model: str) -> _Assignment:
        """The best one-to-one partners, cut to the number of pairs that is least likely to be chance."""
        rows, columns = optimize.linear_sum_assignment(np.minimum(distances, 1) ** 2)
        closest_first = np.argsort(distances[rows, columns], kind="stable")
        rows, columns = rows[closest_first], columns[closest_first]
        residuals = np.maximum(distances[rows, columns], _EXACT)

        sizes = np.arange(self.least_pairs, len(self.short) + 1)
        freedom = sizes * self.dimensions - parameter_count(model, self.dimensions)
        log_chances = freedom * np.log(residuals[sizes - 1]) + np.log(special.comb(len(self.short), sizes))
        clearly_near = np.sum(residuals < min(_NEAR, _NEAR_MEDIANS * np.median(residuals)))
        size = max(sizes[log_chances.argmin()], clearly_near)
        return _Assignment(rows[:size], columns[:size], residuals[:size], float(log_chances.min()))

    def _map_onto_partners(self, assignment: _Assignment, model: str) -> np.ndarray:
        """The whole shorter list under the least-squares fit to the assigned pairs."""
        points = self.short - self.short[assignment.rows].mean(axis=0)
        paired = points[assignment.rows]
        partners = self.long[assignment.columns]
        center = partners.mean(axis=0)
        matrix = best_matrix((partners - center).T @ paired, paired.T @ paired, model)
        return points @ matrix.T + center

    def _log_trials(self) -> float:
        """The logarithm of how many transforms and numbers of pairs the search could have chosen from."""
        sizes = len(self.short) - self.least_pairs + 1
        return float(self.dimensions * np.log(len(self.long) * len(self.short)) / 2 + np.log(sizes))
