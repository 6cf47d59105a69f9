"""The loop that every registration spends its time in: look up the moving image at the sample points and compare.

A measure's file compiles its own copy of the loop around its `compare` function:

    @compiled
    def _score(start, stop, batch):
        score_groups(start, stop, batch, _compare, least_inside=0.5)

`compare(fixed, seen, derivatives, first, last, setting)` returns the similarity of the points `first` to `last`.
`fixed` is (points, channels). `seen[channel, 0]` holds the moving values, which are NaN outside the moving image.
It writes the similarity's derivative by each of those into `derivatives[channel]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.interpolation import interpolate_with_slopes, locate
from regsure.imaging.volume import Volume
from regsure.threads import split_rows

_PIECE_POINTS = 2048  # The work is cut by this, not by the threads, so that sums keep their order.
_THREAD_POINTS = 8192  # Fewer points than this are not worth waking a thread for.
# A row of sums starts with the 12 derivatives by a 3x4 matrix.
SIMILARITY, WEIGHT = 12, 13


class ScoringBatch(NamedTuple):
    """One call's work. A task is one piece of the points under one of the matrices."""

    setting: float
    moving: np.ndarray
    matrices: np.ndarray  # float32 (k, 4, 4), from the points to voxel indices
    points: np.ndarray
    fixed: np.ndarray
    weights: np.ndarray
    piece_groups: int  # The groups of points in a piece.
    sums: np.ndarray  # (k, pieces, 14) results
    forces: np.ndarray  # Unless it is empty, it gets the derivative by each point's index, in place of the matrix's.


Kernel = Callable[[int, int, ScoringBatch], None]  # Does the tasks from start to stop.


@compiled
def add_forces(
    seen: np.ndarray, derivatives: np.ndarray, points: np.ndarray, sums: np.ndarray, forces: np.ndarray
) -> None:
    """The chain rule, from derivatives by one channel's values to those by the points or by the matrix.

    `seen` (4, n) holds the values and their slopes along x, y and z.
    """
    values, flat = seen[0], points.reshape(-1)
    for axis in range(3):
        slopes = seen[axis + 1]
        if len(forces):
            for i in range(len(points)):
                forces[i, axis] += float32(0) if np.isnan(values[i]) else derivatives[i] * slopes[i]
            continue
        by_x = by_y = by_z = by_shift = float32(0)
        for i in range(len(points)):
            force = derivatives[i] * slopes[i]
            force = float32(0) if np.isnan(values[i]) else force
            by_x += force * flat[3 * i]
            by_y += force * flat[3 * i + 1]
            by_z += force * flat[3 * i + 2]
            by_shift += force
        for column, part in enumerate((by_x, by_y, by_z, by_shift)):
            sums[4 * axis + column] += part


@inlined
def piece_of(batch: ScoringBatch, task: int) -> tuple[np.ndarray, ...]:
    """A task's matrix, weights, points, fixed values, row of sums and forces."""
    pose, piece = divmod(task, batch.sums.shape[1])
    group_size = len(batch.points) // len(batch.weights)
    weights = batch.weights[piece * batch.piece_groups : (piece + 1) * batch.piece_groups]
    first = piece * batch.piece_groups * group_size
    last = first + len(weights) * group_size
    points, fixed, forces = batch.points[first:last], batch.fixed[first:last], batch.forces[first:last]
    return batch.matrices[pose], weights, points, fixed, batch.sums[pose, piece], forces


@inlined
def score_groups(
    start: int, stop: int, batch: ScoringBatch, compare: Callable[..., float], least_inside: float
) -> None:
    """Sum each group's similarity, weighted by its points inside the moving image (channels, z, y, x).

    A group counts only if the share `least_inside` of its points is inside.
    """
    moving, channels, group_size = batch.moving, len(batch.moving), len(batch.points) // len(batch.weights)
    size = batch.piece_groups * group_size
    cells, places = np.empty(size, uint32), np.empty((3, size), float32)
    seen, derivatives = np.empty((channels, 4, size), float32), np.empty((channels, size), float32)
    for task in range(start, stop):
        matrix, weights, points, fixed, sums, forces = piece_of(batch, task)
        locate(matrix, points, moving.shape[1:], cells, places)
        for channel in range(channels):
            interpolate_with_slopes(moving[channel], cells[: len(points)], places, seen[channel])
        for group in range(len(weights)):
            first, last = group * group_size, (group + 1) * group_size
            inside = 0
            for point in range(first, last):
                inside += not np.isnan(seen[0, 0, uint64(point)])
            weight = weights[group] * inside if inside >= least_inside * group_size else 0.0
            if weight:
                sums[SIMILARITY] += weight * compare(fixed, seen, derivatives, first, last, batch.setting)
                sums[WEIGHT] += weight
            for channel in range(channels):
                for point in range(first, last):
                    i = uint64(point)
                    derivatives[channel, i] = derivatives[channel, i] * float32(weight) if weight else float32(0)
        for channel in range(channels):
            add_forces(seen[channel], derivatives[channel], points, sums, forces)


@dataclass(frozen=True, eq=False)
class SampledMeasure:
    """The similarity of a moving image to samples of a fixed one: about 0 for unrelated images, and at most 1.

    It is the weighted mean over groups of consecutive points, such as patches, of those that fall in the moving image.
    """

    kernel: Kernel
    setting: float  # The bins, the variance floor or the distance by chance, as the kernel needs.
    points: np.ndarray  # float32 (n, 3), in the fixed image's world
    fixed: np.ndarray  # float32 (n, channels)
    weights: np.ndarray  # One for each group.
    moving: np.ndarray  # float32 (channels, z, y, x), or (z, y, x, channels) for descriptors
    to_index: np.ndarray  # 4x4, from the moving image's world to its voxels

    @classmethod
    def of_groups(cls, kernel: Kernel, setting: float, points: np.ndarray, values: np.ndarray, *moving: Volume) -> Self:
        """Over groups of points (groups, size, 3) that weigh alike, with a volume for each moving channel."""
        weights = np.ones(len(points))
        if points.size == 0:  # Nothing to compare: one point that does not count.
            points, values, weights = np.zeros((1, 1, 3)), np.zeros((1, 1, *values.shape[2:])), np.zeros(1)
        voxels = moving[0].voxels[None] if len(moving) == 1 else np.stack([channel.voxels for channel in moving])
        flat = np.ascontiguousarray(points.reshape(-1, 3), np.float32)
        fixed = np.ascontiguousarray(values.reshape(len(flat), -1), np.float32)
        return cls(kernel, float(setting), flat, fixed, weights, voxels, moving[0].to_index)

    @cached_property
    def _whole_weight(self) -> float:
        return float(self.weights.sum()) * len(self.points) / len(self.weights) or 1.0

    def _sums(self, matrices: np.ndarray, points: np.ndarray, forces: np.ndarray) -> np.ndarray:
        groups = len(self.weights)
        piece_groups = min(groups, max(1, _PIECE_POINTS * groups // len(points)))
        pieces = -(-groups // piece_groups)
        sums = np.zeros((len(matrices), pieces, WEIGHT + 1))
        matrices = matrices.astype(np.float32)
        batch = ScoringBatch(
            self.setting, self.moving, matrices, points, self.fixed, self.weights, piece_groups, sums, forces
        )
        split_rows(self.kernel, len(matrices) * pieces, batch, grain=1 + _THREAD_POINTS * pieces // len(points))
        return sums.sum(axis=1)

    def of_matrices(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each matrix from fixed to moving points: the similarity, its derivative (k, 3, 4), and the overlap."""
        sums = self._sums(self.to_index @ matrices, self.points, np.empty((0, 3), np.float32))
        weight = sums[:, WEIGHT]
        means = sums / np.maximum(weight, 1e-30)[:, None]
        by_matrix = self.to_index[:3, :3].T @ means[:, :SIMILARITY].reshape(-1, 3, 4)
        return means[:, SIMILARITY], by_matrix, weight / self._whole_weight

    def cost(self, mapped: np.ndarray) -> tuple[float, np.ndarray]:
        """1 - similarity with the points at world positions `mapped`, and its derivative by each; float32 (n, 3)."""
        forces = np.zeros(self.points.shape, np.float32)
        sums = self._sums(self.to_index[None], np.ascontiguousarray(mapped, np.float32), forces)[0]
        if sums[WEIGHT] == 0:
            return 1.0, forces
        return 1 - sums[SIMILARITY] / sums[WEIGHT], forces @ (self.to_index[:3, :3] / -sums[WEIGHT]).astype(np.float32)
