"""The part of an image that a user cares about."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from regsure.engine.overlap import around
from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_labels
from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.paths import holds_points
from regsure.imaging.points.pairing import PointSource
from regsure.imaging.pyramid import shrink
from regsure.imaging.volume import Volume
from regsure.pairs.guides.placed_points import lie_in, on_pyramid, points_on_image
from regsure.pairs.prepare import SIDES, Pair
from regsure.transforms.transform import Transform

TargetSource: TypeAlias = ImageSource | PointSource

_MOST_POINTS, _MOST_INVERTED, _PROBES = 200_000, 5000, 300
_MOST_GRID_VOXELS = 200_000  # Of a map of distances.
_FEWEST_VOXELS = {2: 40, 3: 20}  # Across a region that can be matched by itself.
_LEAST_MARGIN_VOXELS = 2


@dataclass(frozen=True)
class Target:
    side: str  # "fixed" or "moving"
    points: np.ndarray  # (n, 3) in that pyramid: the centres of a mask's voxels, or the points that were given.
    dimension: int

    @property
    def probes(self) -> np.ndarray:
        """A few of the points, spread over all."""
        return self.points[np.linspace(0, len(self.points) - 1, min(_PROBES, len(self.points))).astype(int)]

    def on_fixed(self, transform: Transform) -> "Target":
        """Carried through a result, if it was given on the moving image."""
        if self.side == "fixed":
            return self
        # A deformation is slow to invert, and smooth: a point takes the displacement of the nearest of a few.
        few = self.points[:: 1 + len(self.points) // _MOST_INVERTED]
        linear = np.linalg.inv(transform.linear)
        displacements = np.nan_to_num(transform.map_back(few) - apply_matrix(linear, few))
        nearest = KDTree(few).query(self.points)[1] if np.abs(displacements).max() > 1e-6 else 0
        return Target("fixed", apply_matrix(linear, self.points) + displacements[nearest], self.dimension)

    def distances(self, reach_mm: float, least_spacing: float) -> Volume:
        """How far each place is from the target, up to `reach_mm` around it."""
        d = self.dimension
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        sides = (high - low)[:d] + 2 * reach_mm
        spacing = max(least_spacing, float(np.prod(sides) / _MOST_GRID_VOXELS) ** (1 / d))
        size = np.ones(3, int)
        size[:d] = np.ceil(sides / spacing) + 2
        to_world = translations((low + high) / 2 - spacing * (size - 1) / 2) @ np.diag([*[spacing] * 3, 1.0])
        outside = np.ones(size[::-1], bool)
        outside[tuple(np.rint(apply_matrix(np.linalg.inv(to_world), self.points)).astype(int).T[::-1])] = False
        return Volume((spacing * ndimage.distance_transform_edt(outside)).astype(np.float32), to_world)

    def _distances_and_growth(self, voxel: float) -> tuple[Volume, float]:
        """The second is how far in mm the target must grow to be matched by itself; 0 if it is large enough."""
        fewest = _FEWEST_VOXELS[self.dimension] * voxel
        from_target = self.distances(fewest, voxel)
        enough = min(1.0, (fewest / from_target.voxel_side) ** self.dimension / from_target.voxels.size)
        return from_target, float(np.quantile(from_target.voxels, enough))

    def with_margin(self, volume: Volume, voxel: float) -> Volume:
        """The volume with content only near the target: within two voxels, or as far as a match needs."""
        from_target, growth = self._distances_and_growth(voxel)
        margin = max(_LEAST_MARGIN_VOXELS * voxel, growth)
        part = shrink(around(volume, self.points, margin), voxel)
        near = from_target.resampled(part.voxels.shape, part.to_world).voxels <= margin
        return part.with_voxels(np.where(near, part.voxels, np.nan))

    def mask(self, voxel: float) -> Volume:
        """1 where the result is judged: in and beside the target, and around a small one as far as a match needs."""
        from_target, growth = self._distances_and_growth(voxel)
        return from_target.with_voxels(from_target.voxels <= max(growth, 1.1 * from_target.voxel_side))


def read_target(pair: Pair, side: str, source: TargetSource) -> Target:
    image = pair.images[SIDES.index(side)]
    points = _points_of(source, image, side)
    points = on_pyramid(pair, side, points[lie_in(image, points)])
    points = points[~np.isnan(points[:, 0])]
    if not len(points):
        raise InputError(f"'{side}_target' marks nothing in the {side} image. Draw or place it on that image.")
    return Target(side, points, pair.dimension)


def _points_of(source: Any, image: sitk.Image, side: str) -> np.ndarray:
    is_path = isinstance(source, str | os.PathLike)
    if not isinstance(source, sitk.Image) and (not is_path or holds_points(Path(source))):
        points = points_on_image(source, image, side, "target points")
        return points.positions[points.placed]
    drawn = read_labels(source, image, as_mask=True)
    if drawn.GetDimension() != image.GetDimension():
        raise InputError(f"'{side}_target' and the {side} image differ in dimension. Draw it on that image.")
    mask = Volume.from_image(drawn)
    inside = np.flatnonzero(np.nan_to_num(mask.voxels, copy=False))
    if len(inside) > _MOST_POINTS:
        inside = np.sort(np.random.default_rng(0).choice(inside, _MOST_POINTS, replace=False))
    return apply_matrix(mask.to_world, np.column_stack(np.unravel_index(inside, mask.voxels.shape)[::-1]))
