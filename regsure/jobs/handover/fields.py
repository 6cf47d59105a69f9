"""A transform sampled on a grid: its displacements, its Jacobian, and how closely the samples stand for it."""

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, grid_indices, translations
from regsure.imaging.limits import require_size
from regsure.imaging.resampling import Grid
from regsure.threads import map_threads
from regsure.transforms.chains.jacobian import volumes
from regsure.transforms.chains.stages import POINTS_AT_ONCE, grid_at, grid_to_world, stages_of, through
from regsure.transforms.transform import PointMapping

_DIFFERENCE_STEP = 0.01  # Of a voxel.
_PROBES = 20_000
_CORNERS = grid_indices((2, 2, 2))


def mapping_of(transform: sitk.Transform) -> PointMapping:
    stages = stages_of(transform)
    return lambda points: through(stages, points)


def on_grid(grid: Grid, values_at: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """(z, y, x, count) in float32, from a function of (n, 3) points."""
    require_size("The field", grid.size, count)
    width, height, depth = (*grid.size, 1)[:3]
    to_world = grid_to_world(grid)
    first_slice = apply_matrix(to_world, grid_indices((1, height, width)))
    values = np.empty((depth, height * width, count), np.float32)
    step = np.tile(to_world[:3, 2], (height * width, 1))  # Quicker to add than one row.

    def fill(z: int) -> None:
        for first in range(0, height * width, POINTS_AT_ONCE):
            some = slice(first, first + POINTS_AT_ONCE)
            values[z, some] = values_at(first_slice[some] + z * step[some]).reshape(-1, count)

    map_threads(fill, range(depth))
    return values.reshape(depth, height, width, count)


def displacements(mapping: PointMapping, grid: Grid) -> np.ndarray:
    return on_grid(grid, lambda points: mapping(points) - points, 3)


def volume_changes(mapping: PointMapping, grid: Grid) -> np.ndarray:
    """The Jacobian determinant at each voxel, (z, y, x), by central differences. In 2D it is a change of area."""
    steps = _DIFFERENCE_STEP * grid_to_world(grid)[:3, :3].T
    tiled, whole = np.repeat(steps[:, None], POINTS_AT_ONCE, axis=1), np.linalg.det(2 * steps)  # Quicker to add.

    def determinants(points: np.ndarray) -> np.ndarray:
        shifts = tiled[:, : len(points)]
        return volumes(*(mapping(points + shift) - mapping(points - shift) for shift in shifts)) / whole

    return on_grid(grid, determinants, 1)[..., 0]


def sampling_gap(mapping: PointMapping, grid: Grid) -> float:
    """In mm: the furthest that linear interpolation between the grid's points strays, in a sample of its cells."""
    cells = np.array([*grid.size, 1][:3]) - 1
    to_world = grid_to_world(grid)
    starts = np.floor(np.random.default_rng(0).random((_PROBES, 3)) * cells)
    offsets = _CORNERS * (cells > 0)
    corners = [mapping(apply_matrix(to_world, starts + offset)) for offset in offsets]
    centres = mapping(apply_matrix(to_world, starts + offsets.mean(axis=0)))
    return float(np.linalg.norm(np.mean(corners, axis=0) - centres, axis=1).max())


def upright(grid: Grid) -> Grid:
    """A grid over the same box whose third axis is the normal of the other two, as most DICOM objects need it."""
    to_world = grid_to_world(grid)
    normal = np.cross(to_world[:3, 0], to_world[:3, 1])
    normal /= np.linalg.norm(normal)
    square = to_world.copy()
    square[:3, 2] = normal * abs(normal @ to_world[:3, 2])
    corners = apply_matrix(np.linalg.solve(square, to_world), _CORNERS * (np.array(grid.size) - 1))
    low, high = np.floor(corners.min(axis=0) + 1e-3), np.ceil(corners.max(axis=0) - 1e-3)
    return grid_at((high - low + 1).astype(int).tolist(), square @ translations(low))


def fine_enough(mapping: PointMapping, grid: Grid, gap_mm: float, most_points: int) -> Grid:
    """The coarsest of a series of even grids over a 3D grid's voxels whose sampling gap is small, or the finest."""
    lengths = np.multiply(grid.size, grid.spacing)
    spacing = lengths.max() / 16
    while True:
        size = np.ceil(lengths / spacing).astype(int) + 1
        steps = np.diag([*(np.array(grid.size) / (size - 1)), 1.0])
        even = grid_at(size.tolist(), grid_to_world(grid) @ translations(np.full(3, -0.5)) @ steps)
        spacing /= 2 ** (1 / 3)  # Twice the points.
        if 2 * size.prod() > most_points or sampling_gap(mapping, even) <= gap_mm:
            return even
