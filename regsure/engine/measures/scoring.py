"""The loop that every registration spends its time in: look up the moving image at the sample points and compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled
from regsure.engine.measures.similarity_kernels import (
    correlation,
    descriptor_distances,
    gradient_alignment,
    linear_combination,
    mean_squares,
    mutual_information,
)
from regsure.imaging.interpolation import interpolate_with_slopes, locate
from regsure.threads import split_rows

INFORMATION, SQUARES, DESCRIPTORS, CORRELATION, SQUARED_CORRELATION, GRADIENTS, COMBINATION = range(7)

_PIECE_POINTS = 2048  # The work is cut by this, not by the threads, so that sums keep their order.
_THREAD_POINTS = 8192  # Fewer points than this are not worth waking a thread for.


@compiled
def _compare_groups(
    kind: int, fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, weights: np.ndarray, group: int, setting: float
) -> tuple[float, float]:
    """The weighted sum of the groups' similarities, and the sum of the weights. `pull` gets the sum's derivative."""
    total = total_weight = 0.0
    values, slopes, channels = seen[0, 0], pull[0], len(seen)
    if kind == DESCRIPTORS:  # Each point is a group.
        for i in range(len(weights)):
            weight = weights[i] if values[i] == values[i] else 0.0
            total, total_weight = total + (weight * (1 - values[i] / setting) if weight else 0.0), total_weight + weight
            slopes[i] = -weight / setting
        return total, total_weight
    # LC2 takes the echo first, whichever side has it, and leaves the moving side's derivatives in these rows.
    moving_row, fixed_row = (0, 1) if channels == 1 else (1, 0)
    signals = np.empty((3, len(fixed) if kind == COMBINATION else 0), float32)
    pulls = np.empty_like(signals)
    for channel in range(channels):
        for i in range(signals.shape[1]):
            signals[moving_row + channel, i] = seen[channel, 0, i]
    for channel in range(fixed.shape[1]):
        for i in range(signals.shape[1]):
            signals[fixed_row + channel, i] = fixed[i, channel]

    least = group if kind == GRADIENTS else 1 if kind < DESCRIPTORS else (group + 1) // 2
    for index in range(len(weights)):
        first, last, inside = index * group, (index + 1) * group, 0
        for point in range(first, last):
            inside += values[uint64(point)] == values[uint64(point)]
        weight = weights[index] * inside if inside >= least else 0.0
        if weight == 0:
            similarity = 0.0
        elif kind == INFORMATION:
            similarity = mutual_information(fixed[first:last], values[first:last], slopes[first:last], int(setting))
        elif kind == SQUARES:
            similarity = mean_squares(fixed[first:last], values[first:last], slopes[first:last], setting)
        elif kind == GRADIENTS:
            similarity = gradient_alignment(fixed, values, slopes, first, setting)
        elif kind == COMBINATION:
            similarity = linear_combination(signals, pulls, first, last, setting)
        else:
            similarity = correlation(fixed, values, slopes, first, last, setting, kind == SQUARED_CORRELATION)
        total, total_weight = total + weight * similarity, total_weight + weight
        for channel in range(channels):
            for point in range(first, last):
                at = uint64(point)
                own = pulls[uint64(moving_row + channel), at] if kind == COMBINATION else slopes[at]
                pull[channel, at] = own * float32(weight) if weight else float32(0)
    return total, total_weight


@compiled
def _add_forces(seen: np.ndarray, pull: np.ndarray, points: np.ndarray, sums: np.ndarray, forces: np.ndarray) -> None:
    """From the derivatives by one channel's values to those by the points, or by the matrix if `forces` is empty."""
    values, flat = seen[0], points.reshape(-1)
    for axis in range(3):
        slopes, x, y, z, whole = seen[axis + 1], float32(0), float32(0), float32(0), float32(0)
        if len(forces):
            for i in range(len(points)):
                forces[i, axis] += pull[i] * slopes[i] if values[i] == values[i] else float32(0)
            continue
        for i in range(len(points)):
            force = pull[i] * slopes[i]
            force = force if values[i] == values[i] else float32(0)
            x, y, z = x + force * flat[3 * i], y + force * flat[3 * i + 1], z + force * flat[3 * i + 2]
            whole += force
        for column, part in enumerate((x, y, z, whole)):
            sums[4 * axis + column] += part


@compiled
def _score_pieces(
    start: int,
    stop: int,
    kind: int,
    setting: float,
    moving: np.ndarray,
    matrices: np.ndarray,
    points: np.ndarray,
    fixed: np.ndarray,
    weights: np.ndarray,
    piece_groups: int,
    sums: np.ndarray,
    forces: np.ndarray,
) -> None:
    """For each (matrix, piece of the points), `sums` gets 12 derivatives by the matrix, the similarity and the weight.

    If `forces` is not empty, it gets the derivative by each point's moving index in place of the former.
    """
    group, channels = len(points) // len(weights), 1 if kind == DESCRIPTORS else len(moving)
    shape, size = moving.shape[:3] if kind == DESCRIPTORS else moving.shape[1:], piece_groups * group
    cells, places = np.empty(size, uint32), np.empty((3, size), float32)
    seen, pull = np.empty((channels, 4, size), float32), np.empty((channels, size), float32)
    for task in range(start, stop):
        pose, piece = divmod(task, sums.shape[1])
        these = weights[piece * piece_groups : (piece + 1) * piece_groups]
        first, count = piece * size, len(these) * group
        here, wanted, out = points[first : first + count], fixed[first : first + count], sums[pose, piece]
        locate(matrices[pose], here, shape, cells, places)
        if kind == DESCRIPTORS:
            descriptor_distances(moving, cells[:count], places, wanted, seen[0])
        else:
            for channel in range(channels):
                interpolate_with_slopes(moving[channel], cells[:count], places, seen[channel])
        out[12], out[13] = _compare_groups(kind, wanted, seen, pull, these, group, setting)
        for channel in range(channels):
            _add_forces(seen[channel], pull[channel], here, out, forces[first : first + count])


@dataclass(frozen=True, eq=False)
class Measure:
    """The similarity of a moving image to samples of a fixed one: about 0 for unrelated images, and at most 1.

    It is the weighted mean over groups of consecutive points, such as patches, of those that fall in the moving image.
    """

    kind: int
    setting: float  # The bins, the variance floor or the distance by chance, as the kind needs.
    points: np.ndarray  # float32 (n, 3), in the fixed image's world
    fixed: np.ndarray  # float32 (n, channels)
    weights: np.ndarray  # One for each group.
    moving: np.ndarray  # float32 (channels, z, y, x), or (z, y, x, channels) for descriptors
    to_index: np.ndarray  # 4x4, from the moving image's world to its voxels

    @cached_property
    def _whole_weight(self) -> float:
        return float(self.weights.sum()) * len(self.points) / len(self.weights) or 1.0

    def _score(self, matrices: np.ndarray, points: np.ndarray, forces: np.ndarray) -> np.ndarray:
        groups = len(self.weights)
        piece_groups = min(groups, max(1, _PIECE_POINTS * groups // len(points)))
        sums = np.zeros((len(matrices), -(-groups // piece_groups), 14))
        split_rows(
            _score_pieces,
            len(matrices) * sums.shape[1],
            *(self.kind, self.setting, self.moving, matrices.astype(np.float32), points, self.fixed, self.weights),
            *(piece_groups, sums, forces),
            grain=1 + _THREAD_POINTS * sums.shape[1] // len(points),
        )
        return sums.sum(axis=1)

    def of_matrices(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each matrix from fixed to moving points: the similarity, its derivative (k, 3, 4), and the overlap."""
        sums = self._score(self.to_index @ matrices, self.points, np.empty((0, 3), np.float32))
        weight = sums[:, 13]
        means = sums[:, :13] / np.maximum(weight, 1e-30)[:, None]
        return means[:, 12], self.to_index[:3, :3].T @ means[:, :12].reshape(-1, 3, 4), weight / self._whole_weight

    def cost(self, mapped: np.ndarray) -> tuple[float, np.ndarray]:
        """1 - similarity with the points at world positions `mapped`, and its derivative by each; float32 (n, 3)."""
        forces = np.zeros(self.points.shape, np.float32)
        *_, total, weight = self._score(self.to_index[None], np.ascontiguousarray(mapped, np.float32), forces)[0]
        if weight == 0:
            return 1.0, forces
        return 1 - total / weight, forces @ (self.to_index[:3, :3] / -weight).astype(np.float32)
