"""What small patches say of the displacement that is left, where that is less than a voxel of the wide search.

Each patch is correlated with its partner, and linearised as by Lucas and Kanade (1981). Its normal equations count by
how well it correlates, so their inverse tells how sharply a place is held.
"""

import numpy as np

from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import PATCH_STEP, Sampling, patch_offsets, textured_patches, variance_floor
from regsure.imaging.geometry import apply_matrix
from regsure.transforms.transform import PointMapping

_PATCH_WIDTH = {2: 5, 3: 3}
_MODEL_ERROR = 0.05  # The part of a patch's variance that no partner explains.
# The channels of the sums.
COUNT, CORRELATION, SQUARED_CORRELATION, FORCE, STIFFNESS = 0, 1, 2, slice(3, 6), slice(6, 15)


def _standardised(values: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    centred = values - values.mean(axis=1, keepdims=True)
    deviations = np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + np.float32(floor))
    return centred / deviations, deviations


def patch_sums(sampling: Sampling, mapping: PointMapping, shape: tuple[int, ...], to_world: np.ndarray) -> np.ndarray:
    """Sums (z, y, x, channel) over the patches nearest to each node of a grid. Lengths are in the patches' voxels."""
    spacing = sampling.spacing
    fixed, moving = equalised(sampling.fixed, spacing), equalised(sampling.moving, spacing)
    offsets = patch_offsets(fixed.dimension, PATCH_STEP * spacing, _PATCH_WIDTH[fixed.dimension])
    points, own = textured_patches(sampling, fixed, offsets)
    other = moving.at(mapping(points.reshape(-1, 3))).reshape(own.shape)
    shown = ~np.isnan(other).any(axis=1)
    points, own, other = points[shown], own[shown], other[shown]

    slopes = np.zeros((len(own), 3, own.shape[1]), np.float32)
    for axis, step in enumerate(np.eye(fixed.dimension, 3, dtype=np.float32) * np.float32(spacing / 2)):
        slopes[:, axis] = np.nan_to_num(fixed.at(points + step) - fixed.at(points - step))
    (own, deviations), (other, _) = (_standardised(values, variance_floor(values)) for values in (own, other))
    correlations = np.mean(own * other, axis=1)
    # A change of brightness or contrast is no displacement.
    slopes = (slopes - slopes.mean(axis=2, keepdims=True)) / deviations[..., None]
    slopes -= (slopes @ own[..., None] / own.shape[1]) * own[:, None]

    precisions = 1 / (1 - correlations**2 + _MODEL_ERROR)
    forces = -(slopes @ other[..., None])[..., 0] * (precisions * correlations)[:, None]
    stiffness = (slopes @ slopes.transpose(0, 2, 1)).reshape(-1, 9) * (precisions * correlations**2)[:, None]
    channels = np.column_stack([np.ones(len(own)), correlations, correlations**2, forces, stiffness])
    nodes = np.rint(apply_matrix(np.linalg.inv(to_world), points[:, len(offsets) // 2])).astype(np.intp)
    cells = np.ravel_multi_index(tuple(nodes.T[::-1]), shape, mode="clip")
    sums = [np.bincount(cells, channel, int(np.prod(shape))) for channel in channels.T]
    return np.stack(sums, axis=-1).astype(np.float32).reshape(*shape, -1)
