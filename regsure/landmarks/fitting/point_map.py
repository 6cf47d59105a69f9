"""The transform that a fit hands out, in a form that numpy, ITK and Slicer all evaluate alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.landmarks.fitting.linear import Array

_MARGIN = 0.6  # The grid reaches this far beyond the landmarks, as a share of their longest side.
_FADE = 0.3  # Over the outer part of that margin the bending fades to nothing.
_BORDER = 3  # Layers of zero coefficients, which make the edge of the grid invisible.


@dataclass(frozen=True)
class Bending:
    """A cubic B-spline displacement. ITK cannot store a thin-plate spline, so this carries one."""

    origin: Array
    spacing: Array
    direction: Array
    coefficients: Array  # (component, x, y[, z])

    @classmethod
    def sampled(cls, displacement: Callable[[Array], Array], landmarks: Array) -> "Bending":
        count, dimensions = landmarks.shape
        side = np.ptp(landmarks, axis=0).max()
        cells = np.clip(8 * np.sqrt(count), 40, 160) if dimensions == 2 else np.clip(3 * np.cbrt(count), 10, 24)
        spacing = side / cells
        first = landmarks.min(axis=0) - _MARGIN * side
        size = np.ceil((np.ptp(landmarks, axis=0) + 2 * _MARGIN * side) / spacing).astype(int) + 1
        nodes = first + spacing * np.indices(size).reshape(dimensions, -1).T
        values = np.concatenate([displacement(nodes[start : start + 1024]) for start in range(0, len(nodes), 1024)])
        coefficients = values.reshape(*size, dimensions)
        for length in size:  # One matrix for each axis interpolates, fades and adds the border.
            inside = np.minimum(np.minimum(np.arange(length), np.arange(length)[::-1]) / (_FADE * cells), 1)
            weights = ndimage.spline_filter1d(np.eye(length), axis=0) * (inside**2 * (3 - 2 * inside))[:, None]
            coefficients = np.tensordot(coefficients, np.pad(weights, ((_BORDER, _BORDER), (0, 0))), (0, 1))
        return cls(first - _BORDER * spacing, np.full(dimensions, spacing), np.eye(dimensions), coefficients)

    def __call__(self, points: Array) -> Array:
        indices = ((points - self.origin) @ self.direction / self.spacing).T
        return np.column_stack(
            [ndimage.map_coordinates(c, indices, mode="grid-constant", prefilter=False) for c in self.coefficients]
        )

    def transform(self) -> sitk.BSplineTransform:
        images = [sitk.GetImageFromArray(component.T) for component in self.coefficients]
        for image in images:
            image.SetOrigin(self.origin.tolist())
            image.SetSpacing(self.spacing.tolist())
            image.SetDirection(self.direction.ravel().tolist())
        return sitk.BSplineTransform(images, 3)


@dataclass(frozen=True)
class PointMap:
    """Maps a fixed point x to matrix @ (x + bending(x)) + offset."""

    matrix: Array
    offset: Array
    bending: Bending | None = None

    def __call__(self, points: Array) -> Array:
        return (points if self.bending is None else points + self.bending(points)) @ self.matrix.T + self.offset

    def jacobians(self, points: Array) -> Array:
        if self.bending is None:
            return np.broadcast_to(self.matrix, (len(points), *self.matrix.shape))
        step = 1e-3 * self.bending.spacing.min()
        moves = step * np.eye(len(self.matrix))
        return np.stack([(self(points + move) - self(points - move)) / (2 * step) for move in moves], axis=-1)

    def inverse(self, moved: Array) -> Array:
        """The fixed points that map to `moved`. NaN where a folded spline gives none."""
        points = np.linalg.solve(self.matrix, (moved - self.offset).T).T
        if self.bending is None:
            return points
        cell = self.bending.spacing.min()
        for _ in range(60):
            steps = (np.linalg.pinv(self.jacobians(points)) @ (moved - self(points))[..., None])[..., 0]
            lengths = np.linalg.norm(steps, axis=1, keepdims=True)
            points = points + steps * (2 * cell / np.maximum(lengths, 2 * cell))
            if np.all(lengths < 1e-7 * cell):
                break
        return np.where(lengths < 1e-4 * cell, points, np.nan)

    def folds(self) -> bool:
        """Whether the bending turns any cell of its grid inside out."""
        if self.bending is None:
            return False
        spacing, coefficients = self.bending.spacing, self.bending.coefficients
        along_grid = np.tensordot(self.bending.direction.T, coefficients, 1)
        slopes = np.array([np.gradient(component, *spacing) for component in along_grid])
        slopes = slopes.reshape(len(spacing), len(spacing), -1)
        steep = slopes[..., np.sum(slopes**2, axis=(0, 1)) >= 1]
        return bool(np.any(np.linalg.det(steep.T + np.eye(len(spacing))) <= 0))

    def transform(self) -> sitk.Transform:
        affine = sitk.AffineTransform(self.matrix.ravel().tolist(), self.offset.tolist())
        return affine if self.bending is None else sitk.CompositeTransform([affine, self.bending.transform()])
