"""Local correlation over every voxel, and its derivative by the field (Cachier and Pennec, 2000).

Each node of the field owns a cell of up to 2x2x2 voxels. Sums over the cells, blurred, give the moments of Gaussian
windows at an eighth of the cost of blurring the voxels.
"""

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled, inlined
from regsure.engine.dense.field_kernels import blur_rows, gaussian_taps, over_rows
from regsure.imaging.interpolation import blend, cell_strides, locate

_MOMENTS = 6  # The count, and the sums of f, m, f², m² and fm, for the fixed value f and the moving value m.
_WINDOW_SIGMA = 1.5  # In voxels.
_VARIANCE_FLOOR = float32(1e-4)  # A window that varies by less than 1% of the range shows only noise.
_ZERO, _ONE = float32(0), float32(1)


@inlined
def _between_nodes(voxel: int, cell: int, count: int) -> tuple[int, int, float32]:
    """The nodes on both sides of a voxel along one axis, and the weight of the second."""
    position = min(max((voxel - (cell - 1) / 2) / cell, 0.0), count - 1.0)
    first = int(position)
    return first, min(first + 1, count - 1), float32(position - first)


@compiled
def _warp_and_sum(
    start: int,
    stop: int,
    field: np.ndarray,
    cell: np.ndarray,
    fixed: np.ndarray,
    moving: np.ndarray,
    to_moving: np.ndarray,
    warped: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill `warped` with the moving image seen through the field, and `moments` with each cell's sums."""
    depth, height, width = field.shape[:3]
    length, cell_width = fixed.shape[2], cell[0]
    rows, flat, strides = field.reshape(depth, height, -1), moving.reshape(-1), cell_strides(moving.shape, 1)
    line, points = np.empty(3 * width + 6, float32), np.empty((length, 3), float32)
    cells, fractions = np.empty(length, uint32), np.empty((3, length), float32)
    sums, coordinates = np.empty((_MOMENTS, length), float32), points.reshape(-1)
    for row in range(start, stop):
        node_z, node_y = divmod(row, height)
        sums[:] = 0
        for z in range(node_z * cell[2], (node_z + 1) * cell[2]):
            z0, z1, along_z = _between_nodes(z, cell[2], depth)
            for y in range(node_y * cell[1], (node_y + 1) * cell[1]):
                y0, y1, along_y = _between_nodes(y, cell[1], height)
                a, b, c, d, inner = rows[z0, y0], rows[z0, y1], rows[z1, y0], rows[z1, y1], line[3:]
                for i in range(3 * width):
                    near, far = a[i] + along_y * (b[i] - a[i]), c[i] + along_y * (d[i] - c[i])
                    inner[i] = near + along_z * (far - near)
                for axis in range(3):
                    line[axis], inner[3 * width + axis] = inner[axis], inner[3 * width - 3 + axis]
                node_y_at, node_z_at = (
                    float32((y - (cell[1] - 1) / 2) / cell[1]),
                    float32((z - (cell[2] - 1) / 2) / cell[2]),
                )
                if cell_width == 2:
                    for x in range(width):
                        for side in range(2):
                            at, other, offset = 6 * x + 3 * side, 3 * x + 6 * side, float32(0.5 * side - 0.25)
                            coordinates[at] = (
                                float32(x) + offset + float32(0.75) * inner[3 * x] + float32(0.25) * line[other]
                            )
                            coordinates[at + 1] = (
                                node_y_at + float32(0.75) * inner[3 * x + 1] + float32(0.25) * line[other + 1]
                            )
                            coordinates[at + 2] = (
                                node_z_at + float32(0.75) * inner[3 * x + 2] + float32(0.25) * line[other + 2]
                            )
                else:
                    for x in range(width):
                        coordinates[3 * x] = float32(x) + inner[3 * x]
                        coordinates[3 * x + 1] = node_y_at + inner[3 * x + 1]
                        coordinates[3 * x + 2] = node_z_at + inner[3 * x + 2]
                locate(to_moving, points, moving.shape, cells, fractions)
                own, seen = fixed[z, y], warped[z, y]
                for x in range(length):
                    seen[x] = blend(flat, uint64(cells[x]), strides, fractions[0, x], fractions[1, x], fractions[2, x])[
                        0
                    ]
                for x in range(length):
                    both = not np.isnan(own[x] + seen[x])
                    f, m = own[x] if both else _ZERO, seen[x] if both else _ZERO
                    sums[0, x] += _ONE if both else _ZERO
                    sums[1, x] += f
                    sums[2, x] += m
                    sums[3, x] += f * f
                    sums[4, x] += m * m
                    sums[5, x] += f * m
        out = moments[node_z, node_y]
        for x in range(width):
            for moment in range(_MOMENTS):
                out[x, moment] = sums[moment, 2 * x] + sums[moment, 2 * x + 1] if cell_width == 2 else sums[moment, x]


@compiled
def _window_slopes(
    start: int, stop: int, moments: np.ndarray, floor: float32, signed: bool, slopes: np.ndarray
) -> None:
    """A window's similarity changes with a moving value m in it by a f + b m + c. Fill `slopes` with a, b and c."""
    for row in range(start, stop):
        z, y = divmod(row, moments.shape[1])
        windows, out = moments[z, y], slopes[z, y]
        for x in range(len(windows)):
            share = _ONE / max(windows[x, 0], float32(1e-3))
            mean_f, mean_m = windows[x, 1] * share, windows[x, 2] * share
            variance_f = max(windows[x, 3] * share - mean_f * mean_f, _ZERO) + floor
            variance_m = max(windows[x, 4] * share - mean_m * mean_m, _ZERO) + floor
            covariance = windows[x, 5] * share - mean_f * mean_m
            norm = _ONE / np.sqrt(variance_f * variance_m)
            a = norm if signed else float32(2) * covariance * norm * norm
            b = -a * covariance / variance_m
            out[x, 0], out[x, 1], out[x, 2] = a, b, -a * mean_f - b * mean_m


@compiled
def _cell_forces(
    start: int,
    stop: int,
    slopes: np.ndarray,
    cell: np.ndarray,
    fixed: np.ndarray,
    warped: np.ndarray,
    scales: np.ndarray,
    forces: np.ndarray,
) -> None:
    """The derivative of the similarity by a step of each cell: that by each warped value, times the image's slope."""
    height, width = slopes.shape[1:3]
    last_z, last_y, length = fixed.shape[0] - 1, fixed.shape[1] - 1, fixed.shape[2]
    terms, sums, padded = np.empty((3, length), float32), np.empty((3, length), float32), np.empty(length + 2, float32)
    for row in range(start, stop):
        node_z, node_y = divmod(row, height)
        for x in range(width):
            for term in range(3):
                terms[term, cell[0] * x] = terms[term, cell[0] * x + cell[0] - 1] = slopes[node_z, node_y, x, term]
        sums[:] = 0
        for z in range(node_z * cell[2], (node_z + 1) * cell[2]):
            for y in range(node_y * cell[1], (node_y + 1) * cell[1]):
                own, seen = fixed[z, y], warped[z, y]
                before, after = warped[z, max(y - 1, 0)], warped[z, min(y + 1, last_y)]
                below, above = warped[max(z - 1, 0), y], warped[min(z + 1, last_z), y]
                for x in range(length):
                    padded[x + 1] = seen[x]
                padded[0], padded[length + 1] = seen[0], seen[length - 1]
                for x in range(length):
                    pull = terms[0, x] * own[x] + terms[1, x] * seen[x] + terms[2, x]
                    by_x, by_y, by_z = (
                        pull * (padded[x + 2] - padded[x]),
                        pull * (after[x] - before[x]),
                        pull * (above[x] - below[x]),
                    )
                    sums[0, x] += _ZERO if np.isnan(by_x) else by_x
                    sums[1, x] += _ZERO if np.isnan(by_y) else by_y
                    sums[2, x] += _ZERO if np.isnan(by_z) else by_z
        out = forces[node_z, node_y]
        for x in range(width):
            for axis in range(3):
                total = sums[axis, 2 * x] + sums[axis, 2 * x + 1] if cell[0] == 2 else sums[axis, x]
                out[x, axis] = total * scales[axis]


class WindowedCorrelation:
    """Between two images (z, y, x) from 0 to 1. The 4x4 `to_moving` leads from node indices to the moving voxels.

    `voxel` is the level's spacing in nodes along x, y and z. Unless the correlation is `signed`, its square counts.
    """

    def __init__(
        self,
        fixed: np.ndarray,
        moving: np.ndarray,
        to_moving: np.ndarray,
        cell: np.ndarray,
        voxel: np.ndarray,
        signed: bool,
    ) -> None:
        whole_cells = [(0, -size % side) for size, side in zip(fixed.shape, cell[::-1], strict=True)]
        self._fixed, self._moving = np.pad(fixed, whole_cells, constant_values=np.nan), moving
        self._to_moving, self._cell, self._signed = to_moving.astype(np.float32), cell, signed
        self._taps = [gaussian_taps(sigma) for sigma in _WINDOW_SIGMA * voxel]
        shape = tuple(np.array(self._fixed.shape) // cell[::-1])
        self._warped = np.empty_like(self._fixed)
        self._cells, self._windows = np.empty((2, *shape, _MOMENTS), np.float32)
        self._slopes, self._summed_slopes = np.empty((2, *shape, 3), np.float32)
        # A central difference spans two voxels, and the similarity is a mean.
        self._scales = (cell / (2 * max(int(np.count_nonzero(~np.isnan(fixed))), 1))).astype(np.float32)

    def fill(self, forces: np.ndarray, field: np.ndarray) -> None:
        """With the derivative of the mean similarity by a step of each node, taken before the field."""
        images = self._fixed, self._moving
        over_rows(_warp_and_sum, field, self._cell, *images, self._to_moving, self._warped, self._cells)
        over_rows(blur_rows, self._cells, *self._taps, self._windows)
        over_rows(_window_slopes, self._windows, _VARIANCE_FLOOR, self._signed, self._slopes)
        over_rows(blur_rows, self._slopes, *self._taps, self._summed_slopes)  # A voxel lies in many windows.
        over_rows(_cell_forces, self._summed_slopes, self._cell, self._fixed, self._warped, self._scales, forces)
