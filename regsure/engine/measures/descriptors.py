"""Self-similarity context (MIND-SSC; Heinrich and others, 2013): a voxel's surround, alike in any modality."""

from itertools import combinations

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled
from regsure.engine.measures.similarity_kernels import SSC_CHANNELS
from regsure.imaging.pyramid import filter_array
from regsure.imaging.volume import Volume
from regsure.threads import split_rows

_FACES = np.vstack([np.eye(3, dtype=np.intp), -np.eye(3, dtype=np.intp)])
_RING = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (-1, 1, 0), (-1, 0, 0), (-1, -1, 0), (0, -1, 0), (1, -1, 0)])
# The twelve pairs of neighbours that are compared, as (x, y, z) steps.
NEIGHBOUR_PAIRS = {
    3: np.array([(a, b) for a, b in combinations(_FACES, 2) if np.any(a + b)]),
    2: np.array([(_RING[i], _RING[(i + 2) % 8]) for i in range(8)] + [(_RING[i], _RING[i + 4]) for i in range(4)]),
}


@compiled
def _squared_differences(start: int, stop: int, padded: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    for row in range(start, stop):
        z, y = divmod(row, out.shape[1])
        line = out[z, y]
        for channel in range(SSC_CHANNELS):
            a, b = pairs[channel, 0], pairs[channel, 1]
            one, other = padded[z + a[2], y + a[1], a[0] :], padded[z + b[2], y + b[1], b[0] :]
            for x in range(len(line)):
                line[x, channel] = (one[x] - other[x]) ** 2


@compiled
def _normalise(start: int, stop: int, distances: np.ndarray, floor: float32) -> None:
    for voxel in range(start, stop):
        i = uint64(voxel)
        least, total = distances[i, 0], float32(0)
        for channel in range(SSC_CHANNELS):
            value = distances[i, channel]
            least, total = value if value < least else least, total + value
        scale = float32(1) / (total * float32(1 / SSC_CHANNELS) - least + floor)
        for channel in range(SSC_CHANNELS):
            distances[i, channel] = (least - distances[i, channel]) * scale


def self_similarity(volume: Volume, *, reach_mm: float | None = None, sigma: float = 0.8) -> np.ndarray:
    """Descriptors (z, y, x, 12) from 0 to 1, NaN outside the content. They follow the volume's own axes.

    Neighbours lie `reach_mm` away, by default one voxel; `sigma` is the patch's size, in those steps.
    """
    steps = np.ones(3, np.intp) if reach_mm is None else np.maximum(1, np.round(reach_mm / volume.spacing))
    steps = (steps * (volume.size > 1)).astype(np.intp)
    padded = np.pad(volume.voxels, [(step, step) for step in steps[::-1]], mode="edge")
    distances = np.empty((*volume.voxels.shape, SSC_CHANNELS), np.float32)
    pairs = (NEIGHBOUR_PAIRS[volume.dimension] + 1) * steps
    split_rows(_squared_differences, len(distances) * distances.shape[1], padded, pairs, distances, grain=500)
    distances = filter_array(distances, sigma * steps)
    flat = distances.reshape(-1, SSC_CHANNELS)
    some = flat[:: max(1, len(flat) // 2000) | 1]
    # The floor keeps the noise of flat regions from looking like structure.
    floor = np.float32(0.02 * float(np.nansum(some)) / max(1, int(np.count_nonzero(some == some))) + 1e-30)
    split_rows(_normalise, len(flat), flat, floor, grain=20_000)
    return np.exp(distances, out=distances)
