"""What all deformable transforms share: a displacement that is stored on a lattice."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, translations
from regsure.transforms.transform import Transform

# Lengths are in node spacings.
_DIFFERENCE_STEP = 1e-3  # For the derivative: far below any detail that the lattice holds, and far above rounding.
_INVERSE_TOLERANCE = 1e-7
_INVERSE_MISS = 1e-4  # A point that ends further than this from its target has no inverse.
_MOST_NEWTON_STEPS = 100
# A lifted 2D lattice has equal layers so far apart that u is the same at any likely distance from its plane.
_LIFTED_LAYERS, _LIFTED_LAYER_SPACING = 5, 1000.0


@dataclass(frozen=True, eq=False)
class LatticeTransform(Transform):
    """A subclass says how u runs between the nodes."""

    coefficients: np.ndarray  # (z, y, x, 3) displacements in mm. In 2D there is one slice, and no z displacement.
    to_world: np.ndarray  # 4x4, from (x, y, z) node indices.
    linear: np.ndarray

    @abstractmethod
    def displacements(self, points: np.ndarray) -> np.ndarray:
        """u in mm at fixed points."""

    @abstractmethod
    def volume_changes_on(self, shape: Sequence[int], to_world: np.ndarray) -> np.ndarray:
        """The Jacobian determinant of the whole mapping on a grid parallel to the lattice. In 2D it is one of area."""

    @property
    def dimension(self) -> int:
        return 2 if len(self.coefficients) == 1 else 3

    @cached_property
    def counts(self) -> np.ndarray:
        """Nodes along x, y and z."""
        return np.array(self.coefficients.shape[2::-1])

    @cached_property
    def spacing(self) -> np.ndarray:
        """Between nodes along x, y and z, in mm."""
        return np.linalg.norm(self.to_world[:3, :3], axis=0)

    @cached_property
    def to_lattice(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)

    @property
    def centre(self) -> np.ndarray:
        return apply_matrix(self.to_world, (self.counts - 1) / 2)

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        """The same lattice and linear transform with other coefficients, which may be a flat row."""
        return replace(self, coefficients=np.asarray(coefficients, float).reshape(self.coefficients.shape))

    def centred_on(self, point: np.ndarray) -> Self:
        """With the lattice, and so the deformation, moved to have its centre at a fixed point."""
        return replace(self, to_world=translations(point - self.centre) @ self.to_world)

    def map(self, points: np.ndarray) -> np.ndarray:
        return apply_matrix(self.linear, points + self.displacements(points))

    def jacobians(self, points: np.ndarray) -> np.ndarray:
        """By central differences."""
        count, width = points.shape
        step = _DIFFERENCE_STEP * self.spacing[: self.dimension].min()
        moves = step * np.vstack([np.eye(width), -np.eye(width)])
        ahead, behind = self.map((points + moves[:, None]).reshape(-1, width)).reshape(2, width, count, width)
        return (ahead - behind).transpose(1, 2, 0) / (2 * step)

    def map_back(self, points: np.ndarray) -> np.ndarray:
        """By Newton's method from the linear part's inverse. A step that does not help is tried again, shorter."""
        unit = self.spacing[: self.dimension].min()
        targets = apply_matrix(np.linalg.inv(self.linear), points)
        deformation = replace(self, linear=np.eye(4))
        found = targets.copy()
        misses = deformation.map(found) - targets
        damping = np.ones(len(found))
        for _ in range(_MOST_NEWTON_STEPS):
            active = np.flatnonzero(np.linalg.norm(misses, axis=1) > _INVERSE_TOLERANCE * unit)
            if not len(active):
                break
            steps = np.linalg.solve(deformation.jacobians(found[active]), misses[active, :, None])[..., 0]
            trials = found[active] - damping[active, None] * steps
            trial_misses = deformation.map(trials) - targets[active]
            better = np.linalg.norm(trial_misses, axis=1) < np.linalg.norm(misses[active], axis=1)
            found[active[better]], misses[active[better]] = trials[better], trial_misses[better]
            damping[active] = np.minimum(damping[active] * np.where(better, 2, 0.25), 1)
        found[np.linalg.norm(misses, axis=1) > _INVERSE_MISS * unit] = np.nan
        return found

    def inverse(self) -> Self:
        """On the same lattice, moved over the moving image. The transform must not fold."""
        over_moving = self.centred_on(apply_matrix(self.linear, self.centre))
        return over_moving.approximating(self.map_back, np.linalg.inv(self.linear))

    def lifted(self, fixed_frame: np.ndarray, moving_frame: np.ndarray) -> Self:
        coefficients, to_world = self.coefficients @ fixed_frame[:3, :3].T, fixed_frame @ self.to_world
        if self.dimension == 2:
            coefficients = np.repeat(coefficients, _LIFTED_LAYERS, axis=0)
            width = (self.counts * self.spacing)[:2].max()  # Points may be in nanometres.
            to_world[:3, 2] *= max(_LIFTED_LAYER_SPACING, width) / np.linalg.norm(to_world[:3, 2])
            to_world = to_world @ translations(np.array([0, 0, -(_LIFTED_LAYERS // 2)]))
        linear = moving_frame @ self.linear @ np.linalg.inv(fixed_frame)
        return replace(self, coefficients=coefficients, to_world=to_world, linear=linear)

    def positions_of(self, shape: Sequence[int], to_world: np.ndarray) -> list[np.ndarray]:
        """The lattice positions of a (z, y, x) grid's columns, rows and slices. Its axes must be the lattice's."""
        matrix = self.to_lattice @ to_world
        steps = np.diag(matrix)[:3]
        if not np.allclose(matrix[:3, :3] / steps, np.eye(3), atol=1e-5):
            raise ValueError("The grid is not parallel to the lattice.")
        return [matrix[axis, 3] + steps[axis] * np.arange(size) for axis, size in enumerate(shape[::-1])]

    def _placed(self, image: sitk.Image) -> sitk.Image:
        """Gives an image of the nodes the lattice's place in the world, and returns it."""
        d = self.dimension
        image.SetOrigin(self.to_world[:d, 3].tolist())
        image.SetSpacing(self.spacing[:d].tolist())
        image.SetDirection((self.to_world[:d, :d] / self.spacing[:d]).ravel().tolist())
        return image

    def _interpolated(self, positions: np.ndarray, *, order: int, margin: int) -> np.ndarray:
        """The B-spline of that order over the nodes, at lattice positions. It ends `margin` nodes inside them."""
        from scipy import ndimage  # Slow to import, and a linear job never needs it.

        d = self.dimension
        indices = np.clip(positions[:, :d], margin, self.counts[:d] - 1 - margin).T[::-1]
        nodes = self.coefficients[0] if d == 2 else self.coefficients
        values = np.zeros(positions.shape)
        for axis in range(d):
            values[:, axis] = ndimage.map_coordinates(nodes[..., axis], indices, float, order, prefilter=False)
        return values
