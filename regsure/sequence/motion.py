"""The transforms of all frames, stored compactly. Needs only what Slicer bundles."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.transforms.bspline import BSpline
from regsure.transforms.bspline_basis import along_axes, node_weights
from regsure.transforms.transform import LinearTransform, Transform

_BEND_SAMPLES = 8  # Along each axis, for the size of a deformation. A plot needs no more.


@dataclass(frozen=True, eq=False)
class SequenceMotion:
    """For each frame, its pose: the mapping x -> matrix(x + u(x)) from the anchor's points to its own.

    Points are (x, y, z) in the units of the spacing, with the first voxel at 0. A 2D frame is one slice. u is a
    B-spline, or absent. The fields are stored under their names, so renaming one changes the file format.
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
        """The 4x4 matrix from (x, y, z) voxel indices to points."""
        return np.diag([*self.spacing, 1.0])

    @property
    def voxel_matrices(self) -> np.ndarray:
        """`matrices` between voxel indices."""
        return np.linalg.inv(self.from_voxels) @ self.matrices @ self.from_voxels

    @property
    def shifts(self) -> np.ndarray:
        """How far the linear part moves the anchor's centre along x, y and z: (frames, 3)."""
        centre = np.append((self.size - 1) / 2 * self.spacing, 1)
        return (self.matrices @ centre - centre)[:, :3]

    @property
    def degrees(self) -> np.ndarray:
        """The rotation closest to each linear part, by polar decomposition, as (frames, 3) rotation vectors."""
        from scipy.spatial.transform import Rotation  # Slow to load, and only reports need it.

        left, _, right = np.linalg.svd(self.matrices[:, :3, :3])
        return Rotation.from_matrix(left @ right).as_rotvec(degrees=True)

    @property
    def bend_sizes(self) -> np.ndarray:
        """The RMS length of each frame's B-spline displacement, in the units of the spacing."""
        if self.bends is None:
            return np.zeros(len(self))
        node_counts = self.bends.shape[3:0:-1]
        # The spline runs from node 1 to the last but one. Half a cell is left out at each end.
        weights = [node_weights(np.linspace(1.5, count - 2.5, _BEND_SAMPLES), count) for count in node_counts]
        fields = (along_axes(weights, np.moveaxis(coefficients, -1, 0)) for coefficients in self.bends)
        return np.array([np.sqrt(3 * np.mean(field**2)) for field in fields])

    def pose(self, index: int) -> Transform:
        if self.bends is None or self.lattices is None:
            return LinearTransform(self.matrices[index], self.dimension)
        return BSpline(self.bends[index].astype(float), self.lattices[index], self.matrices[index])

    def transform(self, index: int) -> sitk.Transform:
        """Frame `index`'s mapping, in the frames' own dimension."""
        return self.pose(index).sealed().to_itk()

    def placed_transform(self, index: int, index_to_world: np.ndarray) -> sitk.Transform:
        """Frame `index`'s mapping in 3D, for frames whose voxels lie at `index_to_world`."""
        to_world = index_to_world @ np.linalg.inv(self.from_voxels)
        return self.pose(index).sealed().lifted(to_world, to_world).to_itk()
