"""The part of one image that another shows too."""

from dataclasses import dataclass

import numpy as np

from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume

_PROBES = 20_000
_FEWEST_HITS = _PROBES // 20  # With fewer probes in its content, an image is a small mask in a large box.
_FEWEST_SHARED = 20
_WORTH_CROPPING = 0.6  # A larger part saves less than its copy costs.
_LEAST_SIDE = 4
_LEAST_FILL = 0.2  # A scattered overlap counts as this much of its box, which bounds the grids laid over it.
_MARGIN = 0.15  # Of the overlap's extent: room for what moves into it.


@dataclass(frozen=True)
class Overlap:
    """An image cut down to the box around its overlap with another."""

    pyramid: Pyramid
    extent: float  # The edge in mm of a cube, or in 2D a square, as large as the overlap; 0 if there is none.


def overlap_with(own: Pyramid, other: Pyramid, matrix: np.ndarray) -> Overlap:
    """What `own` shares with `other`, into which `matrix` maps its points."""
    base, d = own.base, own.base.dimension
    # Probing the smaller image finds it inside one of any size.
    scale = abs(np.linalg.det(matrix)) ** (1 / d)
    swapped = other.base.content_extent < base.content_extent * scale
    small, large, across = (other.base, base, np.linalg.inv(matrix)) if swapped else (base, other.base, matrix)
    indices = np.random.default_rng(0).uniform(-0.5, 0.5, (_PROBES, 3)) * (small.size - 1) + (small.size - 1) / 2
    points = apply_matrix(small.to_world, indices)
    in_small = ~np.isnan(small.at(points))
    if in_small.sum() < _FEWEST_HITS:
        points = small.random_points(_PROBES, np.random.default_rng(0))
        in_small = np.ones(_PROBES, bool)
    shared = points[in_small & ~np.isnan(large.at(points, across))]
    if len(shared) < _FEWEST_SHARED:
        return Overlap(own, 0.0)
    extent = small.content_extent * (len(shared) / in_small.sum()) ** (1 / d) / (scale if swapped else 1)
    part = around(base, apply_matrix(across, shared) if swapped else shared, _MARGIN * extent)
    box = float(np.prod((part.size * part.spacing)[:d]))
    extent = max(extent, (_LEAST_FILL * box) ** (1 / d))
    return Overlap(own if part is base else Pyramid(part), extent)


def around(volume: Volume, points: np.ndarray, margin_mm: float, *, worth: float = _WORTH_CROPPING) -> Volume:
    """The part of a volume near the points, if that is no more than `worth` times the whole."""
    indices, margin = apply_matrix(volume.to_index, points), margin_mm / volume.spacing + 2
    low = np.clip(indices.min(axis=0) - margin, 0, np.maximum(volume.size - _LEAST_SIDE, 0)).astype(int)
    high = np.clip(indices.max(axis=0) + margin + 1, low + _LEAST_SIDE, volume.size).astype(int)
    part = volume.voxels[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
    if part.size > worth * volume.voxels.size or np.isnan(part).all():
        return volume
    to_world = volume.to_world.copy()
    to_world[:3, 3] = apply_matrix(volume.to_world, low)
    return Volume(np.ascontiguousarray(part), to_world)
