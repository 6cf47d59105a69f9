"""The inverse of a displacement field, which has a kink at every face of its cells.

A spline undoes the field's smooth part. Fields of half, a quarter or an eighth of its spacing then mend the cells
that still miss. They act last, in the field's own space, so their kinks lie where its kinks do.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import apply_matrix, translations
from regsure.threads import map_threads
from regsure.transforms.chains.sampling import Region, folded_cells, round_trip_misses, rounded, smooth_inverse, undoing
from regsure.transforms.chains.stages import POINTS_AT_ONCE, TRILINEAR, Lattice, through
from regsure.transforms.transform import PointMapping

# Of a region's tolerance. A cell is probed at 27 points, so little lies unseen between them.
_PROBED_ABOVE = 0.2  # At the centre of the cell or of a neighbour.
_MENDED_ABOVE = 1.5
_PROBED_AGAIN_ABOVE = 2.0
_GROUPED_WITHIN = 5  # Cells. Every patch costs ITK time at every point, so near ones are joined.
_MOST_PATCH_NODES = 16_000_000  # About 400 MB. A field that is rough all over may need more, and then keeps its misses.
_MOST_PATCHES_A_LEVEL = 60
_LEVELS = 5


def _halved(cells: np.ndarray, region: Region) -> np.ndarray:
    """A (z, y, x) mask of cells, as one of the cells of half their size."""
    for axis in range(3 - region.dimension, 3):
        cells = cells.repeat(2, axis)
    return cells


def _corners(cells: np.ndarray, region: Region) -> np.ndarray:
    for axis in range(3 - region.dimension, 3):
        before, after = ([(0, 0)] * axis + [pad] + [(0, 0)] * (2 - axis) for pad in ((1, 0), (0, 1)))
        cells = np.pad(cells, before) | np.pad(cells, after)
    return cells


def _at_nodes(function: PointMapping, region: Region, nodes: np.ndarray, values: np.ndarray) -> None:
    """Fill (z, y, x, ...) values with a function of the positions of a region's nodes, where `nodes` marks them."""
    marked, flat = np.flatnonzero(nodes), values.reshape(nodes.size, *values.shape[3:])

    def fill(first: int) -> None:
        some = marked[first : first + POINTS_AT_ONCE]
        indices = np.stack(np.unravel_index(some, nodes.shape)[::-1], axis=1, dtype=float)
        flat[some] = function(apply_matrix(region.to_world, indices))

    map_threads(fill, range(0, len(marked), POINTS_AT_ONCE))


def _worst_misses(misses: PointMapping, region: Region, cells: np.ndarray) -> np.ndarray:
    """In each of these cells, over its corners and the middles of its edges, of its faces and of itself."""
    probes = _corners(_halved(cells, region), region)
    worst = np.zeros(probes.shape, np.float32)
    _at_nodes(misses, region.divided(2), probes, worst)
    for axis in range(3 - region.dimension, 3):
        lines = np.moveaxis(worst, axis, 0)
        worst = np.moveaxis(np.maximum(np.maximum(lines[:-1:2], lines[1::2]), lines[2::2]), 0, axis)
    return worst * cells


def _is_faulty_all_over(misses: PointMapping, region: Region, cells: np.ndarray, limit: float) -> bool:
    """Whether so many cells miss that they would join into one group. A sample of their centres tells."""
    marked = np.flatnonzero(cells)
    sample = np.zeros(cells.shape, bool)
    sample.flat[marked[:: len(marked) // POINTS_AT_ONCE + 1]] = True
    centres = replace(region, to_world=region.to_world @ translations((region.cells > 0) / 2))
    found = np.zeros(cells.shape, np.float32)
    _at_nodes(misses, centres, sample, found)
    faulty = np.mean(found[sample] > limit) * len(marked) if len(marked) else 0
    return bool(faulty * _GROUPED_WITHIN**region.dimension > cells.size)


def _patch_nodes(region: Region) -> int:
    return int(np.prod(region.divided(2).grown(1).cells + 1))


def _faulty_parts(region: Region, worst: np.ndarray, limit: float) -> list[tuple[Region, np.ndarray]]:
    """Boxes around the groups of cells that miss by more than the limit, each with the misses of its group."""
    groups = ndimage.label(ndimage.maximum_filter(worst > limit, size=_GROUPED_WITHIN))[0] * (worst > limit)
    parts = []
    for number, box in enumerate(ndimage.find_objects(groups), 1):
        start, stop = np.transpose([(side.start, side.stop) for side in reversed(box)])
        parts.append((region.part(start, stop), worst[box] * (groups[box] == number)))
    return parts


def _patch(correction: PointMapping, region: Region, cells: np.ndarray, tolerance: float) -> Lattice:
    """The field that agrees with the correction at the corners of these cells, and is zero at all others."""
    wider = region.grown(1)
    corners = np.pad(_corners(cells, region), [(int(count > 0),) * 2 for count in region.cells[::-1]])
    values = np.zeros((*corners.shape, 3))
    _at_nodes(lambda nodes: rounded(correction(nodes) - nodes, tolerance), wider, corners, values)
    return Lattice(values, wider.to_world, TRILINEAR, region.dimension)


def field_inverse(mapping: PointMapping, region: Region) -> list[Lattice]:
    """The stages that undo a field. The region's cells are the field's own."""
    tolerance = region.tolerance
    limit = _MENDED_ABOVE * tolerance
    stages = [smooth_inverse(mapping, region, tolerance)]
    misses = partial(round_trip_misses, mapping, stages)
    correction = undoing(lambda points: through(stages, mapping(points)), tolerance)
    centres = region.points(centres=True)
    at_centres = misses(centres.reshape(-1, 3)).reshape(centres.shape[:3])
    suspects = [(region, ndimage.maximum_filter(at_centres > _PROBED_ABOVE * tolerance, size=3))]
    nodes_left, folds = _MOST_PATCH_NODES, folded_cells(mapping, region)
    for _ in range(_LEVELS):
        faulty = []
        for part, cells in suspects:
            if _patch_nodes(part) <= nodes_left or not _is_faulty_all_over(misses, part, cells, limit):
                faulty += _faulty_parts(part, _worst_misses(misses, part, cells), limit)
        faulty = [(part, worst) for part, worst in faulty if not part.holds_any(folds)]
        faulty.sort(key=lambda entry: -entry[1].max())
        suspects = []
        for part, worst in faulty[:_MOST_PATCHES_A_LEVEL]:
            finer = part.divided(2)
            if (nodes := _patch_nodes(part)) <= nodes_left:
                nodes_left -= nodes
                stages.append(_patch(correction, finer, _halved(worst > 0, part), tolerance))
                suspects.append((finer, _halved(worst > _PROBED_AGAIN_ABOVE * tolerance, part)))
    return stages
