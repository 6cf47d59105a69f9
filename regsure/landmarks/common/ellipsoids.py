"""Error ellipsoids, or ellipses in 2D."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

_FLATTEST = 1e-16  # As a ratio of squared radii. Rounding could make the shortest negative.


@dataclass(frozen=True)
class Ellipsoids:
    centers: np.ndarray  # (n, d)
    radii: np.ndarray  # (n, d), longest first
    axes: np.ndarray  # (n, d, d): rotations whose columns are the axes
    confidence: float
    kind: str  # One of options.KINDS.

    @classmethod
    def from_shapes(cls, centers: np.ndarray, shapes: np.ndarray, confidence: float, kind: str) -> "Ellipsoids":
        """The regions where offset @ inverse(shape) @ offset is at most 1."""
        squares, axes = np.linalg.eigh(shapes)
        squares, axes = squares[:, ::-1], axes[:, :, ::-1].copy()
        axes[:, :, -1] *= np.sign(np.linalg.det(axes))[:, None]
        return cls(centers, np.sqrt(np.maximum(squares, _FLATTEST * squares[:, :1])), axes, confidence, kind)

    def __len__(self) -> int:
        return len(self.centers)

    def contains(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Whether each point lies in its own ellipsoid."""
        offsets = np.einsum("nij,ni->nj", self.axes, np.asarray(points) - self.centers) / self.radii
        return np.sum(offsets**2, axis=1) <= 1

    def moved(self, mapping: Callable[[np.ndarray], np.ndarray]) -> "Ellipsoids":
        """Turned and stretched as a mapping of (n, d) points does it to the ends of their axes."""
        semi_axes = (self.axes * self.radii[:, None]).swapaxes(1, 2)  # As rows.
        tips, opposite_tips = (
            mapping((self.centers[:, None] + sign * semi_axes).reshape(-1, self.centers.shape[1])) for sign in (1, -1)
        )
        moved = ((tips - opposite_tips) / 2).reshape(semi_axes.shape)
        return self.from_shapes(mapping(self.centers), moved.swapaxes(1, 2) @ moved, self.confidence, self.kind)

    def in_3d(self, level: float = 0.0) -> "Ellipsoids":
        """Ellipses as ellipsoids in the axial slice at `level`, as thick as they are wide."""
        if self.centers.shape[1] == 3:
            return self
        axes = np.tile(np.eye(3), (len(self), 1, 1))
        axes[:, :2, :2] = self.axes
        centers = np.column_stack([self.centers, np.full(len(self), level)])
        return replace(self, centers=centers, radii=self.radii[:, [0, 1, 1]], axes=axes)
