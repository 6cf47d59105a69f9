"""The transforms of all frames, stored compactly. Needs only what Slicer bundles."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.transforms.bspline import BSpline
from regsure.transforms.bspline_basis import along_axes, node_weights
from regsure.transforms.itk import to_transform

_LAYERS_FOR_A_SLICE = 4  # The fewest that a cubic B-spline needs along an axis.

Pose = np.ndarray | BSpline  # From one image's points to another's. The array is a 4x4 matrix.


def linear_part(pose: Pose) -> np.ndarray:
    return pose.linear if isinstance(pose, BSpline) else pose


@dataclass(frozen=True, eq=False)
class Motion:
    """For each frame, the mapping x -> matrix(x + u(x)) from the anchor's points to its own.

    Points are (x, y, z) with the first voxel at 0. A 2D frame is one slice. u is a B-spline, or absent.
    """

    shape: tuple[int, ...]  # (z, y, x) of a frame.
    spacing: np.ndarray  # (x, y, z)
    matrices: np.ndarray  # (frames, 4, 4)
    bends: np.ndarray | None = None  # (frames, z, y, x, 3) B-spline coefficients.
    lattices: np.ndarray | None = None  # (frames, 4, 4): each lattice lies where its frame has drifted to.

    def __len__(self) -> int:
        return len(self.matrices)

    @property
    def dimension(self) -> int:
        return 2 if self.shape[0] == 1 else 3

    @property
    def size(self) -> np.ndarray:
        """Voxels along x, y and z."""
        return np.array(self.shape[::-1])

    @property
    def from_voxels(self) -> np.ndarray:
        return np.diag([*self.spacing, 1.0])

    @property
    def voxel_matrices(self) -> np.ndarray:
        """`matrices` between voxel indices."""
        return np.linalg.inv(self.from_voxels) @ self.matrices @ self.from_voxels

    @property
    def shifts(self) -> np.ndarray:
        """How far the linear part moves the anchor's centre: (frames, 3)."""
        centre = np.append((self.size - 1) / 2 * self.spacing, 1)
        return (self.matrices @ centre - centre)[:, :3]

    @property
    def degrees(self) -> np.ndarray:
        """The rotation closest to each linear part, as (frames, 3) rotation vectors."""
        from scipy.spatial.transform import Rotation  # Slow to load, and only reports need it.

        left, _, right = np.linalg.svd(self.matrices[:, :3, :3])
        return Rotation.from_matrix(left @ right).as_rotvec(degrees=True)

    @property
    def bend_sizes(self) -> np.ndarray:
        """The RMS displacement by each frame's B-spline."""
        if self.bends is None:
            return np.zeros(len(self))
        counts = self.bends.shape[3:0:-1]
        weights = [node_weights(np.linspace(1.5, count - 2.5, 8), count) for count in counts]
        return np.array([np.sqrt(3 * np.mean(along_axes(weights, np.moveaxis(b, -1, 0)) ** 2)) for b in self.bends])

    def pose(self, index: int) -> Pose:
        return self.spline(index) or self.matrices[index]

    def spline(self, index: int) -> BSpline | None:
        if self.bends is None or self.lattices is None:
            return None
        return BSpline(self.bends[index].astype(float), self.lattices[index], self.matrices[index])

    def transform(self, index: int) -> sitk.Transform:
        """Frame `index`'s mapping, in the frames' own dimension."""
        spline = self.spline(index)
        return to_transform(self.matrices[index], self.dimension) if spline is None else spline.sealed().to_itk()

    def placed_transform(self, index: int, index_to_world: np.ndarray) -> sitk.Transform:
        """Frame `index`'s mapping in 3D, for frames whose voxels lie at `index_to_world`."""
        placement = index_to_world @ np.linalg.inv(self.from_voxels)
        matrix = placement @ self.matrices[index] @ np.linalg.inv(placement)
        if (spline := self.spline(index)) is None:
            return to_transform(matrix, 3)
        if self.dimension == 2:
            spline = _thickened(spline)
        coefficients = spline.coefficients @ placement[:3, :3].T
        return BSpline(coefficients, placement @ spline.to_world, matrix).sealed().to_itk()


def _thickened(spline: BSpline) -> BSpline:
    """A 2D spline as a 3D one that is the same throughout a slab around its slice."""
    to_world = spline.to_world.copy()
    to_world[2, 2] = spline.spacing[:2].max()
    to_world[2, 3] = -to_world[2, 2] * (_LAYERS_FOR_A_SLICE - 1) / 2
    return BSpline(np.repeat(spline.coefficients, _LAYERS_FOR_A_SLICE, axis=0), to_world, spline.linear)
