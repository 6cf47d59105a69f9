"""The similarity measure of frames: correlation in patches that tile the fixed image.

The measure is the engine's, but its sampler draws patches at random, which leaves gaps and overlaps. With that, the
errors of the rigid and the deformable benchmark were at least a quarter larger.
"""

import numpy as np

from regsure.engine.measures.correlation import score_signed
from regsure.engine.measures.scoring import SampledMeasure
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume

# By the number of axes on which frames move.
_MOST_POINTS = {2: 20_000, 3: 40_000}  # The time of a fit is in proportion to them.
_PATCH_SIDE = {2: 10, 3: 6}  # Voxels: enough for a correlation in a noisy frame.

_THICK = 3  # Times a pixel. Thicker slices differ too much to share a patch.
_LEAST_SIDE_WITH_RIM = 8  # A shorter axis has no outermost voxels to spare.
_LEAST_PATCH_POINTS = 12  # After thinning.
_THINNING_PATTERN = (1, 3, 5)  # Unequal steps along x, y and z spread the kept points evenly over a patch.
_MOST_WEIGHT = 1.5  # Of a patch, over the median of those that show tissue.
_VARIANCE_FLOOR = 1e-3  # Of the patches' mean variance. A flatter patch counts as noise.


def patch_correlation(volume: Volume, dimension: int, textured: float, *, everywhere: bool) -> SampledMeasure:
    """Each patch has its own gain and offset, so the light and the contrast may change from place to place.

    `textured` is the part of the field that shows more than noise. A B-spline needs patches `everywhere`, while a
    matrix is best served by those of highest contrast.
    """
    points = _tiled_points(volume, dimension, everywhere, _MOST_POINTS[dimension])
    values = volume.at(points)
    usable = np.ptp(values, axis=1) > 0  # Neither flat nor with NaN.
    if usable.any():
        points, values = points[usable], values[usable]
    else:  # A measure needs a patch. This one's points coincide, so it moves nothing.
        points, values = np.zeros((1, 2, 3)), np.array([[0.0, 1.0]])
    # A few bright patches, as at a front of contrast agent, must not outvote a field of tissue. Nor must a field of
    # noise outvote a few patches of tissue: the less is textured, the more a patch's contrast counts.
    contrasts = values.std(axis=1, dtype=float)
    contrasts = np.minimum(contrasts, _MOST_WEIGHT * np.quantile(contrasts, 1 - textured**2 / 2))
    weights = contrasts ** (3 - 2 * textured)
    floor = _VARIANCE_FLOOR * float(np.mean(contrasts**2))
    flat = points.reshape(-1, 3).astype(np.float32), values.reshape(-1, 1).astype(np.float32)
    return SampledMeasure(score_signed, floor, *flat, weights / weights.mean(), volume.voxels[None], volume.to_index)


def _tiled_points(volume: Volume, dimension: int, everywhere: bool, most: int) -> np.ndarray:
    """The (patches, points, 3) world points of the tiles that are not flat, thinned to about `most`."""
    corners, sides, contrasts = _tiles(volume, dimension)
    offsets = np.indices(sides[::-1].tolist()).reshape(3, -1)[::-1].T
    if len(corners) * len(offsets) > most:
        if not everywhere:
            corners = corners[np.sort(np.argsort(-contrasts)[: 2 * most // len(offsets)])]
        thinning = round(len(corners) * len(offsets) / most)
        if thinning > 1:
            offsets = offsets[(offsets @ _THINNING_PATTERN) % min(thinning, len(offsets) // _LEAST_PATCH_POINTS) == 0]
    # Points off the grid keep interpolation from favouring whole or half voxels.
    jitter = np.random.default_rng(0).random((len(corners), len(offsets), 3), np.float32) - 0.5
    jitter[..., dimension:] = 0
    return apply_matrix(volume.to_world, np.clip(corners[:, None] + offsets + jitter, 0, volume.size - 1))


def _tiles(volume: Volume, dimension: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first (x, y, z) voxels of the tiles that are not flat, their common size, and their standard deviations."""
    inner = np.where(volume.size >= _LEAST_SIDE_WITH_RIM, volume.size - 2, volume.size)
    sides = np.clip(inner // 2, 1, _PATCH_SIDE[dimension])
    if dimension == 3 and volume.spacing[2] > _THICK * volume.spacing[:2].max():
        sides = np.append(np.clip(inner[:2] // 2, 1, _PATCH_SIDE[2]), 1)
        inner[2] = volume.size[2]
    counts = inner // sides
    first = (volume.size - counts * sides) // 2
    tiled = volume.voxels[tuple(map(slice, first[::-1], (first + counts * sides)[::-1]))]
    contrasts = tiled.reshape(np.column_stack([counts, sides])[::-1].ravel()).std(axis=(1, 3, 5)).ravel()
    usable = np.flatnonzero(contrasts > 0)
    corners = np.transpose(np.unravel_index(usable, counts[::-1])[::-1]) * sides + first
    return corners, sides, contrasts[usable]
