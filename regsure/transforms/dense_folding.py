"""Making a displacement field one-to-one everywhere, with proof.

In a cell, each column of the Jacobian matrix is a weighted mean of the cell's four deformed edges along that axis. The
determinant is linear in each column, so it is never below the least of the 64 determinants of three such edges.
"""

import numpy as np

from regsure.compiled import compiled, inlined
from regsure.threads import split_rows

_PASSES_PER_WIDENING = 6  # Smoothing a few nodes cannot undo a fold that their neighbours force.


@inlined
def _least_volume(
    field: np.ndarray, axes: np.ndarray, z: int, y: int, x: int, scale: float, edges: np.ndarray
) -> float:
    """The least volume that three edges of a deformed cell span, times `scale`. `edges` is scratch."""
    up = 1 if len(field) > 1 else 0
    for corner in range(4):
        a, b = corner & 1, corner >> 1
        for i in range(3):
            edges[0, corner, i] = axes[i, 0] + field[z + b * up, y + a, x + 1, i] - field[z + b * up, y + a, x, i]
            edges[1, corner, i] = axes[i, 1] + field[z + b * up, y + 1, x + a, i] - field[z + b * up, y, x + a, i]
            edges[2, corner, i] = axes[i, 2] + field[z + up, y + b, x + a, i] - field[z, y + b, x + a, i]
    least = np.inf
    for first in range(4):
        for second in range(4):
            normal_x = edges[0, first, 1] * edges[1, second, 2] - edges[0, first, 2] * edges[1, second, 1]
            normal_y = edges[0, first, 2] * edges[1, second, 0] - edges[0, first, 0] * edges[1, second, 2]
            normal_z = edges[0, first, 0] * edges[1, second, 1] - edges[0, first, 1] * edges[1, second, 0]
            for third in range(4):
                volume = normal_x * edges[2, third, 0] + normal_y * edges[2, third, 1] + normal_z * edges[2, third, 2]
                volume *= scale
                least = volume if volume < least else least
    return least


@compiled
def _test_cells(
    start: int, stop: int, field: np.ndarray, axes: np.ndarray, volume: float, least: float, cells: np.ndarray
) -> None:
    """Leave marked those marked cells whose Jacobian may be `least` or below. `volume` is a cell's at rest."""
    edges, scale = np.empty((3, 4, 3)), 1 / volume
    for row in range(start, stop):
        z, y = divmod(row, cells.shape[1])
        for x in range(cells.shape[2]):
            if cells[z, y, x]:
                cells[z, y, x] = _least_volume(field, axes, z, y, x, scale, edges) <= least


@compiled
def _relax(field: np.ndarray, folded: np.ndarray, reach: int, quantum: float, changed: np.ndarray) -> None:
    """Move the inner nodes within `reach` of a fold half way to their neighbours' mean, and mark their cells."""
    depth, height, width = field.shape[:3]
    up = 1 if depth > 1 else 0
    done = np.zeros((depth, height, width), np.bool_)
    for cell in range(len(folded)):
        cell_z, cell_y, cell_x = folded[cell]
        for z in range(max(cell_z - reach, up), min(cell_z + reach + 2, depth - up)):
            for y in range(max(cell_y - reach, 1), min(cell_y + reach + 2, height - 1)):
                for x in range(max(cell_x - reach, 1), min(cell_x + reach + 2, width - 1)):
                    if done[z, y, x]:
                        continue
                    done[z, y, x] = True
                    for i in range(3):
                        around = field[z, y, x - 1, i] + field[z, y, x + 1, i] + field[z, y - 1, x, i]
                        around += field[z, y + 1, x, i] + field[z - up, y, x, i] + field[z + up, y, x, i]
                        field[z, y, x, i] = np.rint((field[z, y, x, i] + around / 6) / 2 / quantum) * quantum
                    changed[z - up : z + 1, y - 1 : y + 1, x - 1 : x + 1] = True


def unproved_cells(
    field: np.ndarray, to_world: np.ndarray, least: float, among: np.ndarray | None = None
) -> np.ndarray:
    """The (z, y, x) cells of a field (z, y, x, 3) in mm whose Jacobian cannot be proved to exceed `least`."""
    axes = np.ascontiguousarray(to_world[:3, :3], float)
    cells = np.ones(np.maximum(np.array(field.shape[:3]) - 1, 1), bool) if among is None else among
    field = np.ascontiguousarray(field, float)
    split_rows(
        _test_cells, cells.shape[0] * cells.shape[1], field, axes, np.linalg.det(axes), float(least), cells, grain=100
    )
    return cells


def unfold(field: np.ndarray, to_world: np.ndarray, least: float, quantum: float) -> None:
    """In place: smooth around each fold until none is left. The border stays, and values are multiples of `quantum`."""
    cells = unproved_cells(field, to_world, least)
    passes = 0
    while cells.any():
        changed = cells.copy()
        _relax(field, np.argwhere(cells), passes // _PASSES_PER_WIDENING, quantum, changed)
        cells = unproved_cells(field, to_world, least, changed)
        passes += 1
