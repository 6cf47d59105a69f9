"""Self-similarity context (MIND-SSC; Heinrich and others, 2013): a voxel's surround, alike in any modality."""

from itertools import combinations

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled
from regsure.engine.measures.descriptor_distance import channel_count, descriptor_measure
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.scoring import SampledMeasure
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import sample
from regsure.imaging.pyramid import filter_array
from regsure.imaging.volume import Volume
from regsure.threads import split_rows

_FACES = np.vstack([np.eye(3, dtype=np.intp), -np.eye(3, dtype=np.intp)])
_RING = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (-1, 1, 0), (-1, 0, 0), (-1, -1, 0), (0, -1, 0), (1, -1, 0)])
# The pairs of neighbours that are compared, one for each channel, as (x, y, z) steps.
NEIGHBOUR_PAIRS = {
    3: np.array([(a, b) for a, b in combinations(_FACES, 2) if np.any(a + b)]),
    2: np.array([(_RING[i], _RING[(i + 2) % 8]) for i in range(8)] + [(_RING[i], _RING[i + 4]) for i in range(4)]),
}
_NOISE_FLOOR = 0.02  # Of the mean patch distance. It keeps the noise of flat regions from looking like structure.
_FLOOR_VOXELS = 2000


@compiled
def _squared_differences(start: int, stop: int, padded: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    for row in range(start, stop):
        z, y = divmod(row, out.shape[1])
        line = out[z, y]
        for channel in range(len(pairs)):
            a, b = pairs[channel, 0], pairs[channel, 1]
            one, other = padded[z + a[2], y + a[1], a[0] :], padded[z + b[2], y + b[1], b[0] :]
            for x in range(len(line)):
                line[x, channel] = (one[x] - other[x]) ** 2


@compiled
def _normalise(start: int, stop: int, distances: np.ndarray, floor: float32, each_channel: tuple[int, ...]) -> None:
    """In place: minus each distance's excess over the voxel's least one, relative to the mean excess."""
    channels = len(each_channel)
    for voxel in range(start, stop):
        i = uint64(voxel)
        least, total = distances[i, 0], float32(0)
        for channel in range(channels):
            value = distances[i, channel]
            least = value if value < least else least
            total += value
        scale = float32(1) / (total * float32(1 / channels) - least + floor)
        for channel in range(channels):
            distances[i, channel] = (least - distances[i, channel]) * scale


def self_similarity(volume: Volume, *, reach_mm: float | None = None, sigma: float = 0.8) -> np.ndarray:
    """Descriptors (z, y, x, channels) from 0 to 1, NaN outside the content. They follow the volume's own axes.

    Neighbours lie `reach_mm` away, by default one voxel; `sigma` is the patch's size, in those steps.
    """
    steps = np.ones(3, np.intp) if reach_mm is None else np.maximum(1, np.round(reach_mm / volume.spacing))
    steps = np.where(volume.size > 1, steps, 0).astype(np.intp)
    padded = np.pad(volume.voxels, [(step, step) for step in steps[::-1]], mode="edge")
    pairs = (NEIGHBOUR_PAIRS[volume.dimension] + 1) * steps
    distances = np.empty((*volume.voxels.shape, len(pairs)), np.float32)
    split_rows(_squared_differences, len(distances) * distances.shape[1], padded, pairs, distances, grain=500)
    distances = filter_array(distances, sigma * steps)
    flat = distances.reshape(-1, len(pairs))
    some = flat[:: max(1, len(flat) // _FLOOR_VOXELS) | 1]
    floor = np.float32(_NOISE_FLOOR * float(np.nansum(some)) / max(1, int(np.count_nonzero(~np.isnan(some)))) + 1e-30)
    split_rows(_normalise, len(flat), flat, floor, channel_count(flat), grain=20_000)
    return np.exp(distances, out=distances)


def _along_moving_axes(fixed: Volume, moving: Volume, matrix: np.ndarray | None) -> Volume:
    """The fixed image on a grid like the moving image's, as the pose turns it, so that their channels correspond."""
    to_world = moving.to_world if matrix is None else np.linalg.solve(matrix, moving.to_world)
    corners = apply_matrix(np.linalg.inv(to_world), fixed.corners)
    size = np.ptp(corners, axis=0)
    most_voxels = max(8 * fixed.voxels.size, 2 * moving.voxels.size)  # Bounds the memory.
    step = max(1, (np.prod(size + 1) / most_voxels) ** (1 / fixed.dimension))
    to_grid = np.diag([step, step, step, 1.0])
    to_grid[:3, 3] = corners.min(axis=0)
    return fixed.resampled(tuple(np.round(size[::-1] / step).astype(int) + 1), to_world @ to_grid)


def sample_descriptors(sampling: Sampling) -> SampledMeasure:
    fixed, moving = equalised(sampling.fixed, sampling.spacing), equalised(sampling.moving, sampling.spacing)
    descriptors = sampling.moving.keep(("ssc", sampling.spacing), lambda: self_similarity(moving))
    turned = _along_moving_axes(fixed, moving, sampling.matrix)
    points = fixed.random_points(sampling.count // 2, sampling.rng)  # A descriptor says more than a value.
    return descriptor_measure(points, sample(self_similarity(turned), turned.to_index, points), descriptors, moving)
