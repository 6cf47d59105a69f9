"""The squared distance between descriptors of any number of channels, relative to that of unrelated places."""

from dataclasses import replace

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled
from regsure.engine.measures.sampling import chance_distance
from regsure.engine.measures.scoring import SIMILARITY, WEIGHT, SampledMeasure, ScoringBatch, add_forces, piece_of
from regsure.imaging.interpolation import blend, cell_strides, locate
from regsure.imaging.volume import Volume

_CHANCE_VOXELS = 2000


def channel_count(descriptors: np.ndarray) -> tuple[int, ...]:
    """A tuple as long as the descriptors' last axis.

    A tuple's length is part of its type. So a kernel is compiled for that many channels, and does them all at once.
    """
    return (0,) * descriptors.shape[-1]


@compiled
def _score_channels(start: int, stop: int, batch: ScoringBatch, each_channel: tuple[int, ...]) -> None:
    """Each point is a group of its own, and the moving descriptors are (z, y, x, channels)."""
    shape, channels, size = batch.moving.shape[:3], len(each_channel), batch.piece_groups
    flat, strides = batch.moving.reshape(-1), cell_strides(shape, channels)
    cells, places = np.empty(size, uint32), np.empty((3, size), float32)
    distances, derivatives = np.empty((4, size), float32), np.empty(size, float32)  # With their slopes.
    for task in range(start, stop):
        matrix, weights, points, fixed, sums, forces = piece_of(batch, task)
        locate(matrix, points, shape, cells, places)
        for i in range(len(points)):
            first, fx, fy, fz = uint64(cells[i]) * uint64(channels), places[0, i], places[1, i], places[2, i]
            squares = by_x = by_y = by_z = float32(0)
            for channel in range(channels):
                value, dx, dy, dz = blend(flat, first + uint64(channel), strides, fx, fy, fz)
                difference = value - fixed[i, channel]
                squares += difference * difference
                by_x, by_y, by_z = by_x + difference * dx, by_y + difference * dy, by_z + difference * dz
            distances[0, i] = squares
            distances[1, i], distances[2, i], distances[3, i] = by_x + by_x, by_y + by_y, by_z + by_z
        total = total_weight = 0.0
        for i in range(len(points)):
            weight = 0.0 if np.isnan(distances[0, i]) else weights[i]
            total += weight * (1 - distances[0, i] / batch.setting) if weight else 0.0
            total_weight += weight
            derivatives[i] = -weight / batch.setting
        sums[SIMILARITY], sums[WEIGHT] = total, total_weight
        add_forces(distances, derivatives, points, sums, forces)


def _score(start: int, stop: int, batch: ScoringBatch) -> None:
    _score_channels(start, stop, batch, channel_count(batch.moving))


def descriptor_measure(points: np.ndarray, values: np.ndarray, descriptors: np.ndarray, grid: Volume) -> SampledMeasure:
    """From the fixed descriptors (n, channels) at points, and the moving ones (z, y, x, channels) on `grid`."""
    has_content = ~np.isnan(values).any(axis=1)
    points, values = points[has_content], values[has_content]
    stride = max(1, grid.voxels.size // _CHANCE_VOXELS) | 1  # Odd, so that it seldom falls in time with the rows.
    others = descriptors.reshape(-1, values.shape[1])[::stride]
    chance = chance_distance(values[::8], others[~np.isnan(others).any(axis=1)])
    return replace(SampledMeasure.of_groups(_score, chance, points[:, None], values[:, None], grid), moving=descriptors)
