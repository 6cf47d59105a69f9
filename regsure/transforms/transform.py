"""The transform type, and its linear form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix
from regsure.transforms.itk import to_transform

PointMapping = Callable[[np.ndarray], np.ndarray]


class Transform(ABC):
    """The mapping x -> linear(x + u(x)) from fixed to moving points, where u is a displacement over the fixed image.

    Points are (n, 3) in LPS millimetres. A 2D transform acts in the plane z = 0, and takes (n, 2) points too.
    """

    linear: np.ndarray  # 4x4

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def map(self, points: np.ndarray) -> np.ndarray:
        """The moving points that fixed points go to."""

    @abstractmethod
    def map_back(self, points: np.ndarray) -> np.ndarray:
        """The fixed points that go to these moving points; NaN where a fold leaves none to be found."""

    @abstractmethod
    def inverse(self) -> Self:
        """The transform from moving to fixed points, as closely as this form can hold it."""

    @abstractmethod
    def jacobians(self, points: np.ndarray) -> np.ndarray:
        """The derivative of the moving position by the fixed one: (n, d, d) for (n, d) points."""

    @abstractmethod
    def displacements_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """u in mm at every voxel of a (z, y, x) grid, as float32 (components, z, y, x). No u has no components."""

    @abstractmethod
    def approximating(self, mapping: PointMapping, linear: np.ndarray) -> Self:
        """The transform of this form and resolution, and with this linear part, that comes closest to a mapping."""

    @abstractmethod
    def folds(self) -> bool:
        """Whether u may turn some place inside out."""

    @abstractmethod
    def sealed(self) -> Self:
        """The transform as it may be handed out: one-to-one, and with u fading to nothing outside the image."""

    @abstractmethod
    def lifted(self, fixed_frame: np.ndarray, moving_frame: np.ndarray) -> Self:
        """The same motion in 3D space, where the 4x4 frames lead from this transform's two sides into that space.

        A 2D transform does the same beside its plane as in it.
        """

    @abstractmethod
    def to_itk(self) -> sitk.Transform:
        """The SimpleITK transform, which Slicer loads and inverts. Outside the image they agree only if sealed."""

    def composed(self, outer: "Transform", inner: "Transform") -> Self:
        """x -> outer(inner(x)), in this transform's form and resolution."""
        return self.approximating(lambda points: outer.map(inner.map(points)), outer.linear @ inner.linear)


@dataclass(frozen=True, eq=False)
class LinearTransform(Transform):
    """A translation, or a rigid or affine motion."""

    linear: np.ndarray
    dimension: int = 3

    def map(self, points: np.ndarray) -> np.ndarray:
        return apply_matrix(self.linear, points)

    def map_back(self, points: np.ndarray) -> np.ndarray:
        return self.inverse().map(points)

    def inverse(self) -> Self:
        return replace(self, linear=np.linalg.inv(self.linear))

    def jacobians(self, points: np.ndarray) -> np.ndarray:
        count, width = points.shape
        return np.broadcast_to(self.linear[:width, :width], (count, width, width))

    def displacements_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        return np.zeros((0, *shape), np.float32)

    def approximating(self, mapping: PointMapping, linear: np.ndarray) -> Self:
        return replace(self, linear=linear)

    def folds(self) -> bool:
        return False

    def sealed(self) -> Self:
        return self

    def lifted(self, fixed_frame: np.ndarray, moving_frame: np.ndarray) -> Self:
        return replace(self, linear=moving_frame @ self.linear @ np.linalg.inv(fixed_frame), dimension=3)

    def to_itk(self) -> sitk.Transform:
        return to_transform(self.linear, self.dimension)
