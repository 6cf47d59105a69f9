"""The loop that every registration spends its time in: look up the moving image at the sample points and compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled
from regsure.engine.similarity_kernels import (
    correlation,
    descriptor_distances,
    gradient_alignment,
    linear_combination,
    mean_squares,
    mutual_information,
)
from regsure.imaging.interpolation import interpolate_with_slopes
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
    values, slopes = seen[0], pull[0]
    for index in range(len(weights)):
        first, last, inside = index * group, (index + 1) * group, 0
        for point in range(first, last):
            inside += values[uint64(point), 0] == values[uint64(point), 0]
        least = group if kind == GRADIENTS else 1 if kind <= DESCRIPTORS else (group + 1) // 2
        weight, similarity = (weights[index] * inside if inside >= least else 0.0), 0.0
        if weight == 0:
            for channel in range(len(pull)):
                for point in range(first, last):
                    pull[channel, uint64(point)] = 0
            continue
        if kind == INFORMATION:
            similarity = mutual_information(fixed[first:last], values[first:last], slopes[first:last], int(setting))
        elif kind == SQUARES:
            similarity = mean_squares(fixed[first:last], values[first:last], slopes[first:last], setting)
        elif kind == DESCRIPTORS:
            similarity, slopes[first] = 1 - values[first, 0] / setting, -1 / setting
        elif kind == GRADIENTS:
            similarity = gradient_alignment(fixed, values, slopes, first, setting)
        elif kind == COMBINATION:
            similarity = linear_combination(fixed, seen, pull, first, last, setting)
        else:
            similarity = correlation(fixed, values, slopes, first, last, setting, kind == SQUARED_CORRELATION)
        total, total_weight = total + weight * similarity, total_weight + weight
        for channel in range(len(pull)):
            for point in range(first, last):
                pull[channel, uint64(point)] *= float32(weight)
    return total, total_weight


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

    `forces`, unless empty, gets the derivative by each point's moving index.
    """
    group, channels = len(points) // len(weights), 1 if kind == DESCRIPTORS else len(moving)
    seen = np.empty((channels, piece_groups * group, 4), float32)
    pull = np.empty((channels, piece_groups * group), float32)
    for task in range(start, stop):
        pose, piece = divmod(task, sums.shape[1])
        these = weights[piece * piece_groups : (piece + 1) * piece_groups]
        first = piece * piece_groups * group
        here, wanted = points[first : first + len(these) * group], fixed[first : first + len(these) * group]
        if kind == DESCRIPTORS:
            descriptor_distances(moving, matrices[pose], here, wanted, seen[0])
        else:
            for channel in range(channels):
                interpolate_with_slopes(moving[channel], matrices[pose], here, seen[channel])
        out = sums[pose, piece]
        out[12], out[13] = _compare_groups(kind, wanted, seen, pull, these, group, setting)
        for channel in range(channels):
            values, slopes = seen[channel], pull[channel]
            for axis in range(3):
                x = y = z = whole = float32(0)
                for i in range(len(here)):
                    force = slopes[i] * values[i, axis + 1] if values[i, 0] == values[i, 0] else float32(0)
                    x, y, z = x + force * here[i, 0], y + force * here[i, 1], z + force * here[i, 2]
                    whole += force
                for column, part in enumerate((x, y, z, whole)):
                    out[4 * axis + column] += part
                for i in range(len(here) if len(forces) else 0):
                    if values[i, 0] == values[i, 0]:
                        forces[first + i, axis] += slopes[i] * values[i, axis + 1]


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
        return float(self.weights.sum()) * len(self.points) / len(self.weights)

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
        """For each 4x4 matrix from fixed to moving points: the similarity, its derivative (k, 3, 4), and the overlap."""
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
