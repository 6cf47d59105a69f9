"""A smooth mapping, or its inverse, as lattices that ITK can store.

One lattice covers the whole region. Where it misses the mapping, finer patches correct it, level by level. So a tight
fold or a landmark's cusp costs nodes only where it lies.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import apply_matrix, grid_indices, translations
from regsure.threads import map_threads
from regsure.transforms.chains.solving import lengths, solve
from regsure.transforms.chains.stages import CUBIC, POINTS_AT_ONCE, Lattice, through
from regsure.transforms.transform import PointMapping

# Half of the 0.1 mm that is promised, since the worst miss lies between the points at which it is measured.
_TOLERANCE_MM = 0.05
_TOLERANCE_RANGE = (1e-3, 0.05)  # In cells. It takes over where the unit is far from a millimetre.
_SOLVED_WITHIN = 0.1  # Of the tolerance.
_ROUNDED_TO = 0.1  # Of the tolerance. Values with few binary digits make a small file.
_MOST_FIRST_NODES = 1_500_000  # Below this, the first lattice has two nodes to a cell.
_MOST_PATCH_NODES = 4_000_000  # About 100 MB.
_MOST_PATCHES_A_LEVEL = 40
_LEVELS = 6
_MARGIN = 3  # Nodes around a patch, over which it fades out.
_NO_POINTS = np.zeros((0, 3))


@dataclass(frozen=True, eq=False)
class Region:
    """A box of cells that are about as large as the details of a mapping."""

    cells: np.ndarray  # Their number along x, y and z. It is 0 along z in 2D.
    to_world: np.ndarray  # 4x4, from coordinates that count cells from a corner.
    cusps: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # Points at which the mapping is not smooth.

    @property
    def dimension(self) -> int:
        return int(np.count_nonzero(self.cells))

    @property
    def tolerance(self) -> float:
        side = np.linalg.norm(self.to_world[:3, : self.dimension], axis=0).min()
        return float(np.clip(_TOLERANCE_MM, *np.multiply(_TOLERANCE_RANGE, side)))

    def part(self, start: np.ndarray, stop: np.ndarray) -> "Region":
        """The box between two corners, which may lie outside this one."""
        used = self.cells > 0
        return replace(self, cells=(stop - start) * used, to_world=self.to_world @ translations(start * used))

    def grown(self, cells: int | np.ndarray) -> "Region":
        return self.part(np.zeros(3, int) - cells, self.cells + cells)

    def divided(self, parts: int) -> "Region":
        return replace(
            self, cells=self.cells * parts, to_world=self.to_world @ np.diag([1 / parts, 1 / parts, 1 / parts, 1])
        )

    def holds_any(self, points: np.ndarray) -> bool:
        indices = apply_matrix(np.linalg.inv(self.to_world), points)[:, : self.dimension]
        return bool(np.all((indices >= 0) & (indices <= self.cells[: self.dimension]), axis=1).any())

    def points(self, *, centres: bool = False) -> np.ndarray:
        """The cells' corners or centres, (z, y, x, 3)."""
        shape = (np.maximum(self.cells, 1) if centres else self.cells + 1)[::-1]
        offset = (self.cells > 0) / 2 if centres else 0
        return apply_matrix(self.to_world, grid_indices(shape.tolist()) + offset).reshape(*shape, 3)


def rounded(values: np.ndarray, tolerance: float) -> np.ndarray:
    quantum = 2.0 ** np.floor(np.log2(_ROUNDED_TO * tolerance))
    return np.round(values / quantum) * quantum + 0.0  # Adding 0 turns -0 into 0.


def _spline(mapping: PointMapping, region: Region, tolerance: float, *, fade: bool = False) -> Lattice:
    """The spline that agrees with a mapping at the corners of the cells, and reaches a little beyond them."""
    region = region.grown(_MARGIN)
    nodes = region.points()
    values = mapping(nodes.reshape(-1, 3)).reshape(nodes.shape) - nodes
    for axis in range(3 - region.dimension, 3):
        if fade:  # To nothing at the second node, where a spline's domain ends.
            steps = np.arange(values.shape[axis])
            ramp = np.clip((np.minimum(steps, steps[::-1]) - 1) / (_MARGIN - 1), 0, 1)
            np.moveaxis(values, axis, -1)[...] *= ramp
        values = ndimage.spline_filter1d(values, CUBIC, axis)
    return Lattice(rounded(values, tolerance), region.to_world, CUBIC, region.dimension)


def _faulty_parts(region: Region, misses: PointMapping, tolerance: float) -> list[tuple[float, Region]]:
    """Boxes around the groups of cells that miss by more than the tolerance, each with its worst miss."""
    centres = region.points(centres=True)
    distances = misses(centres.reshape(-1, 3)).reshape(centres.shape[:3])
    cells = np.floor(apply_matrix(np.linalg.inv(region.to_world), region.cusps)).astype(int)
    within = np.all((cells >= 0) & (cells < region.cells), axis=1)
    np.maximum.at(distances, tuple(cells[within].T[::-1]), misses(region.cusps[within]))
    groups, _ = ndimage.label(ndimage.maximum_filter(distances > tolerance, size=3))
    parts = []
    for box in ndimage.find_objects(groups):
        start, stop = np.transpose([(side.start, side.stop) for side in reversed(box)])
        parts.append((float(distances[box].max()), region.part(start, stop)))
    return parts


def folded_cells(mapping: PointMapping, region: Region) -> np.ndarray:
    """The (n, 3) centres of the cells that a mapping turns inside out. No patch mends the inverse around them."""
    d, corners = region.dimension, region.points()
    mapped = apply_matrix(np.linalg.inv(region.to_world), mapping(corners.reshape(-1, 3))).reshape(corners.shape)
    cells = tuple(slice(max(count, 1)) for count in region.cells[::-1])
    x, y, *z = (np.diff(mapped, axis=2 - axis)[cells] for axis in range(d))
    volumes = np.einsum("...i,...i", np.cross(x, y), z[0] if z else np.array([0, 0, 1]))
    return region.points(centres=True)[volumes <= 0]


def _patch(
    region: Region,
    misses: PointMapping,
    mend: Callable[[Region], None],
    tolerance: float,
    hopeless: np.ndarray = _NO_POINTS,
) -> None:
    """Call `mend` on ever finer parts of the region, the worst first, until nothing misses by the tolerance.

    Parts that hold a `hopeless` point are left as they are.
    """
    suspects, nodes_left = [region], _MOST_PATCH_NODES
    for _ in range(_LEVELS):
        faulty = [part for suspect in suspects for part in _faulty_parts(suspect, misses, tolerance)]
        faulty = [(miss, part) for miss, part in faulty if not part.holds_any(hopeless)]
        faulty.sort(key=lambda entry: -entry[0])
        suspects = []
        for _, part in faulty[:_MOST_PATCHES_A_LEVEL]:
            nodes = np.prod(part.grown(_MARGIN).cells + 1)
            if nodes <= nodes_left:
                nodes_left -= nodes
                mend(part)
                suspects.append(part.divided(2))


def _first_level(region: Region) -> Region:
    finer = region.divided(2)
    return finer if np.prod(finer.cells + 1) < _MOST_FIRST_NODES else region


def sampled(mapping: PointMapping, region: Region) -> list[Lattice]:
    """The stages that stand for a mapping within the region."""
    tolerance, region = region.tolerance, _first_level(region)
    stages = [_spline(mapping, region, tolerance)]

    def misses(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(through(stages, points) - mapping(points), axis=1)

    def correction(points: np.ndarray) -> np.ndarray:
        return solve(lambda moved: through(stages, moved), mapping(points), points, _SOLVED_WITHIN * tolerance)

    def mend(part: Region) -> None:
        stages.insert(0, _spline(correction, part.divided(2), tolerance, fade=True))

    _patch(region, misses, mend, tolerance)
    return stages


def undoing(mapping: PointMapping, tolerance: float) -> PointMapping:
    return lambda points: solve(mapping, points, points, _SOLVED_WITHIN * tolerance)


def smooth_inverse(mapping: PointMapping, region: Region, tolerance: float) -> Lattice:
    """The spline with the region's spacing that undoes a mapping at its nodes, over all that the region is sent to."""
    corners = region.points()
    inside = np.zeros(corners.shape[:3], bool)
    inside[(slice(None),) * (3 - region.dimension) + (slice(1, -1),) * region.dimension] = True
    shifts = (mapping(corners[~inside]) - corners[~inside]) @ np.linalg.inv(region.to_world)[:3, :3].T
    furthest = region.cells.max() // 2  # Only a mapping that folds wildly reaches beyond.
    reached = region.grown(np.round(np.abs(shifts).max(axis=0).clip(0, furthest)).astype(int))
    return _spline(undoing(mapping, tolerance), reached, tolerance)


def round_trip_misses(mapping: PointMapping, stages: list[Lattice], points: np.ndarray) -> np.ndarray:
    """There and back, from either side."""

    def misses_from(first: int) -> np.ndarray:
        some = points[first : first + POINTS_AT_ONCE]
        there = mapping(some)
        back = through(stages, there)
        return np.maximum(lengths(back - some), lengths(mapping(back) - there))

    return np.concatenate([np.zeros(0), *map_threads(misses_from, range(0, len(points), POINTS_AT_ONCE))])


def sampled_inverse(mapping: PointMapping, region: Region) -> list[Lattice]:
    """The stages that undo a smooth mapping, which moves the points of the region only a little.

    The patches act last, so they lie where the mapping starts from. There a place that it squeezes has its full size.
    """
    tolerance, fine = region.tolerance, _first_level(region)
    stages = [smooth_inverse(mapping, fine, tolerance)]
    correction = undoing(lambda points: through(stages, mapping(points)), tolerance)

    def mend(part: Region) -> None:
        stages.append(_spline(correction, part, tolerance, fade=True))

    _patch(fine, partial(round_trip_misses, mapping, stages), mend, tolerance, folded_cells(mapping, fine))
    return stages
