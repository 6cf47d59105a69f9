"""The engine's image: float32 voxels with their place in the world, in 2D and 3D alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import sample

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)  # Of red, green and blue, by ITU-R BT.601.


def _voxel_indices(shape: tuple[int, ...]) -> np.ndarray:
    """The (x, y, z) index of each voxel, as float32 (z, y, x, 3)."""
    indices = np.empty((*shape, 3), np.float32)
    indices[..., 2], indices[..., 1], indices[..., 0] = np.indices(shape, sparse=True)
    return indices


@dataclass(frozen=True, eq=False)
class Volume:
    """`voxels` is float32 (z, y, x), with NaN where there is no content. A 2D image is one slice at z = 0."""

    voxels: np.ndarray
    to_world: np.ndarray  # 4x4, from the voxel index (x, y, z) to LPS millimetres

    @classmethod
    def from_array(cls, array: np.ndarray, spacing: tuple[float, ...]) -> "Volume":
        """An array ([z,] y, x) with its origin at 0 and spacing (x, y[, z])."""
        voxels = np.require(array, np.float32, ["C", "W"]).reshape(-1, *array.shape[-2:])
        scales = np.ones(4)
        scales[: len(spacing)] = spacing
        return cls(voxels, np.diag(scales))

    @classmethod
    def from_image(cls, image: sitk.Image) -> "Volume":
        """A copy of a 2D or 3D image. Colour becomes brightness, and other channels are averaged."""
        array = sitk.GetArrayViewFromImage(image)
        dimension = image.GetDimension()
        if array.ndim > dimension:
            array = array[..., :3] @ _LUMINANCE if array.shape[-1] in (3, 4) else array.mean(-1, np.float32)
        to_world = np.eye(4)
        to_world[:dimension, :dimension] = np.reshape(image.GetDirection(), (dimension, -1)) * image.GetSpacing()
        to_world[:dimension, 3] = image.GetOrigin()
        return cls(np.array(array, np.float32, order="C").reshape(-1, *array.shape[-2:]), to_world)

    def to_image(self, background: float = 0.0, dimension: int | None = None) -> sitk.Image:
        """A copy as an image, with `background` where there is no content."""
        d = dimension or self.dimension
        image = sitk.GetImageFromArray(np.nan_to_num(self.voxels[0] if d == 2 else self.voxels, nan=background))
        image.SetOrigin(self.to_world[:d, 3].tolist())
        image.SetSpacing(self.spacing[:d].tolist())
        image.SetDirection((self.to_world[:d, :d] / self.spacing[:d]).ravel().tolist())
        return image

    def with_voxels(self, voxels: np.ndarray) -> "Volume":
        return replace(self, voxels=np.ascontiguousarray(voxels, np.float32))

    @property
    def dimension(self) -> int:
        return 2 if len(self.voxels) == 1 else 3

    @property
    def size(self) -> np.ndarray:
        """The number of voxels along x, y and z."""
        return np.array(self.voxels.shape[::-1])

    @cached_property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.to_world[:3, :3], axis=0)

    @property
    def voxel_side(self) -> float:
        """The edge in mm of a cube, or in 2D a square, as large as a voxel."""
        return float(np.prod(self.spacing[: self.dimension])) ** (1 / self.dimension)

    def spacing_for(self, voxels: float) -> float:
        """The side in mm of cubic voxels, or square ones in 2D, of which this many would fill the volume's box."""
        return self.voxel_side * (self.voxels.size / voxels) ** (1 / self.dimension)

    @cached_property
    def to_index(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)

    @cached_property
    def mask(self) -> np.ndarray:
        """True where there is content."""
        return ~np.isnan(self.voxels)

    @cached_property
    def content_extent(self) -> float:
        """The edge in millimetres of a cube, or in 2D a square, as large as the content."""
        axes = self.to_world[:3, : self.dimension]  # A slice may lie anywhere in space.
        voxel_volume = np.sqrt(np.linalg.det(axes.T @ axes))
        return float(np.count_nonzero(self.mask) * voxel_volume) ** (1 / self.dimension)

    @property
    def corners(self) -> np.ndarray:
        """The world positions of the eight corner voxels."""
        return apply_matrix(self.to_world, np.array(list(product((0, 1), repeat=3))) * (self.size - 1))

    def at(self, points: np.ndarray, matrix: np.ndarray | None = None) -> np.ndarray:
        """The values at world points (..., 3), first sent through `matrix` if given; NaN outside the content."""
        to_index = self.to_index if matrix is None else self.to_index @ matrix
        return sample(self.voxels.reshape(*self.voxels.shape, 1), to_index, points).reshape(points.shape[:-1])

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The values of the voxels that hold world points (n, 3), as for labels; 0 outside the content."""
        indices = np.rint(apply_matrix(self.to_index, points)).astype(np.intp)
        inside = np.all((indices >= 0) & (indices < self.size), axis=1)
        values = np.zeros(len(points), np.float32)
        values[inside] = np.nan_to_num(self.voxels[tuple(indices[inside, ::-1].T)])
        return values

    def resampled(self, shape: tuple[int, ...], to_world: np.ndarray, matrix: np.ndarray | None = None) -> "Volume":
        """This volume on another grid (z, y, x), where `matrix` maps the grid's world points into this one's."""
        return Volume(self.at(_voxel_indices(shape), to_world if matrix is None else matrix @ to_world), to_world)

    def warped(
        self, shape: tuple[int, ...], to_world: np.ndarray, mapping: Callable[[np.ndarray], np.ndarray]
    ) -> "Volume":
        """The same through any mapping of points (n, 3)."""
        points = apply_matrix(to_world.astype(np.float32), _voxel_indices(shape).reshape(-1, 3))
        return Volume(self.at(mapping(points)).reshape(shape), to_world)

    def random_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """World points (count, 3), float32, spread evenly over the content, in the order of its voxels in memory."""
        content = self._content_indices
        # Stratified sampling: one voxel from each of `count` equal runs of the content.
        positions = (np.arange(count) + rng.random(count)) * (len(content) / count)
        picks = content[positions.astype(np.intp)]
        indices = np.stack(np.unravel_index(picks, self.voxels.shape)[::-1], axis=1)
        # Points off the grid keep interpolation from favouring whole-voxel shifts.
        jitter = np.where(self.size > 1, rng.random((count, 3)) - 0.5, 0.0)
        return apply_matrix(self.to_world, indices + jitter).astype(np.float32)

    @cached_property
    def _content_indices(self) -> np.ndarray:
        # A level may have lost all of a thin content. Its points then hold NaN, and count for nothing.
        return np.flatnonzero(self.mask if self.mask.any() else ~self.mask)
