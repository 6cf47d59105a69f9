"""Regions that have no partner in the other image, such as a resection, a new lesion or a pocket of gas.

Any measure gains by squeezing such a region shut, or by dragging a like structure over it. So it is found beforehand
and left out of both images, and takes the motion of what surrounds it.
"""

import numpy as np
from scipy import ndimage

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.deformable.direction import Direction
from regsure.engine.measures.images import equalised
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.transforms.deformation import LatticeTransform

_BINS = 16  # Of the curve that predicts one image's values from the other's.
_LEAST_DIFFERENCE = 0.15  # Of the equalised range,
_DEVIATIONS = 4.0  # and in robust standard deviations of the prediction's error.
_MAD_TO_DEVIATION = 1.48
# In voxels of the discrete search: how far the search may be off; and how far away a partner is looked for.
_SLACK, _REACH = 1, 4
_LEAST_VOXELS = {2: 12, 3: 20}
_LEAST_LONELY_SHARE = 0.25  # Of a differing region, for all of it to count as having no partner.
_MARGIN = 1  # Voxels around the region, into which its edge blurs.


def _predicted(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`other` in the values of `own`: the median of `own` at each of its grey levels. NaN stays."""
    both = np.flatnonzero(~np.isnan(own + other))[::3]
    bins = np.clip(other.reshape(-1)[both] * _BINS, 0, _BINS - 1).astype(int)
    present = np.unique(bins)
    levels, values = ([np.median(image.reshape(-1)[both[bins == one]]) for one in present] for image in (other, own))
    return np.interp(other, levels, values).astype(np.float32) if len(present) else other


def _beyond_range(own: np.ndarray, predicted: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """How far each value lies outside the range that is predicted within `reach` voxels (z, y, x) of it.

    Where a part of that neighbourhood is not shown, the partner may be there.
    """
    size = 2 * reach + 1
    lowest = ndimage.minimum_filter(np.nan_to_num(predicted, nan=-1), size, mode="nearest")
    highest = ndimage.maximum_filter(np.nan_to_num(predicted, nan=2), size, mode="nearest")
    return np.maximum(lowest - own, own - highest)


def unmatched_regions(direction: Direction, rough: LatticeTransform, spacing: float) -> Volume | None:
    """Of the direction's fixed image, as 1 among 0 on the level `spacing`, given a rough deformation. None if none.

    A region differs from what the moving image shows there, and no tissue within reach looks like it either. So a
    chamber that has only shrunk does not count.
    """
    level = equalised(direction.fixed, spacing)
    points = apply_matrix(level.to_world, grid_indices(level.voxels.shape))
    seen = equalised(direction.moving, spacing).at(map_quickly(rough, points)).reshape(level.voxels.shape)
    predicted = _predicted(level.voxels, seen)
    errors = np.abs(level.voxels - predicted)
    if np.isnan(errors).all():
        return None
    threshold = max(_LEAST_DIFFERENCE, _DEVIATIONS * _MAD_TO_DEVIATION * float(np.nanmedian(errors)))
    voxels = np.where(level.size > 1, spacing / level.spacing, 0)[::-1]
    slack, reach, margin = (np.round(steps * voxels).astype(int) for steps in (_SLACK, _REACH, _MARGIN))
    lonely = _beyond_range(level.voxels, predicted, reach) > threshold / 2
    if not lonely.any():
        return None
    regions, count = ndimage.label(_beyond_range(level.voxels, predicted, slack) > threshold)
    sizes, lonely_sizes = (np.bincount(some.ravel(), minlength=count + 1) for some in (regions, regions[lonely]))
    in_search_voxels = sizes * (level.voxel_side / spacing) ** level.dimension
    kept = (in_search_voxels >= _LEAST_VOXELS[level.dimension]) & (lonely_sizes >= _LEAST_LONELY_SHARE * sizes)
    kept[0] = False
    return level.with_voxels(ndimage.maximum_filter(kept[regions], 2 * (slack + margin) + 1)) if kept.any() else None


def without(pyramid: Pyramid, regions: Volume) -> Pyramid:
    """The image with no content in the regions."""
    base = pyramid.base
    hidden = regions.resampled(base.voxels.shape, base.to_world).voxels >= 0.5
    return Pyramid(base.with_voxels(np.where(hidden, np.nan, base.voxels)))
