"""3D landmarks that all lie in one slice: they are fitted in 2D, and the result is put back in their plane."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.landmarks.fitting.belief import Belief
from regsure.landmarks.fitting.linear import FLAT, Array
from regsure.landmarks.fitting.noise import Noise
from regsure.landmarks.fitting.point_map import Bending, PointMap


@dataclass(frozen=True)
class Plane:
    origin: Array
    frame: Array  # A rotation. Its columns are the two axes of the plane and the normal.

    def flatten(self, points: Array) -> Array:
        return (points - self.origin) @ self.frame[:, :2]

    def heights(self, points: Array) -> Array:
        return (points - self.origin) @ self.frame[:, 2]

    def lift(self, points: Array) -> Array:
        return points @ self.frame[:, :2].T + self.origin

    def flatten_covariance(self, covariance: Array) -> Array:
        return self.frame[:, :2].T @ covariance @ self.frame[:, :2]

    def lift_covariance(self, covariance: Array) -> Array:
        return self.frame[:, :2] @ covariance @ self.frame[:, :2].T

    def turned_over(self) -> "Plane":
        return Plane(self.origin, self.frame * (1, -1, -1))


def _plane_of(points: Array) -> Plane | None:
    origin = points.mean(axis=0)
    extents = np.ptp(points, axis=0)
    level = np.flatnonzero(extents <= 1e-9 * extents.max())
    if len(level):  # The axial plane goes first where a line lies in two.
        return Plane(origin, np.roll(np.eye(3), 2 - level[-1], axis=1))
    if len(points) < 3:
        return None
    _, spread, axes = np.linalg.svd(points - origin, full_matrices=False)
    if spread[2] > FLAT * spread[0] or spread[1] <= FLAT * spread[0]:
        return None
    return Plane(origin, axes.T * (1, 1, np.linalg.det(axes)))


def find_planes(fixed: Array, moving: Array) -> tuple[Plane, Plane] | None:
    """The slices that the two lists lie in, if both do."""
    if fixed.shape[1] == 2 or len(fixed) < 2 or not (first := _plane_of(fixed)) or not (second := _plane_of(moving)):
        return None
    cosine = first.frame[:, 2] @ second.frame[:, 2]
    parallel = abs(cosine) > 1 - FLAT**2
    if len(fixed) <= 3:  # Any three points lie in a plane, so more is needed to show that it is a slice.
        level = all(np.abs(plane.frame[:, 2]).max() == 1 for plane in (first, second))
        shared = parallel and np.abs(first.heights(moving)).max() <= FLAT * np.ptp(fixed, axis=0).max()
        if not (level or shared):
            return None
    if parallel:  # Seen from the same side, so that a mirrored list is not mistaken for one that is turned over.
        return first, second if cosine > 0 else second.turned_over()
    same_hand = np.linalg.det(second.flatten(moving).T @ first.flatten(fixed)) >= 0
    return first, second if same_hand else second.turned_over()


def lift_map(flat: PointMap, fixed: Plane, moving: Plane) -> PointMap:
    """The 3D map that acts as `flat` in the plane and scales heights as it scales lengths."""
    local = np.diag([0, 0, np.sqrt(abs(np.linalg.det(flat.matrix)))])
    local[:2, :2] = flat.matrix
    matrix = moving.frame @ local @ fixed.frame.T
    offset = moving.lift(flat.offset) - matrix @ fixed.origin
    if (bending := flat.bending) is None:
        return PointMap(matrix, offset)
    layers, thickness = 5, bending.spacing[0] * max(bending.coefficients.shape)
    coefficients = np.tensordot(fixed.frame[:, :2], bending.coefficients, 1)[..., None].repeat(layers, axis=-1)
    origin = fixed.lift(bending.origin) - layers // 2 * thickness * fixed.frame[:, 2]
    return PointMap(matrix, offset, Bending(origin, np.append(bending.spacing, thickness), fixed.frame, coefficients))


def thicken(plane: Plane, covariance: Array) -> Array:
    """A 2D covariance in 3D. Nothing was measured across the plane, so there it gets its least variance in it."""
    normal = plane.frame[:, 2]
    return plane.lift_covariance(covariance) + np.linalg.eigvalsh(covariance)[..., :1, None] * np.outer(normal, normal)


@dataclass(frozen=True)
class PlaneBelief:
    """A 2D belief, placed in 3D."""

    flat: Belief
    fixed: Plane
    moving: Plane
    scale: float  # Of lengths, from fixed to moving.
    tilt: float  # The variance of the plane's tilt, in moving lengths for each fixed length.

    @property
    def noise(self) -> Noise:
        return replace(self.flat.noise, covariance=thicken(self.moving, self.flat.noise.covariance), dimensions=2)

    def mean(self, points: Array) -> Array:
        heights = self.scale * self.fixed.heights(points)
        return self.moving.lift(self.flat.mean(self.fixed.flatten(points))) + np.outer(heights, self.moving.frame[:, 2])

    def covariance(self, points: Array) -> Array:
        lever = self.tilt * self.fixed.heights(points)[:, None, None] ** 2
        return thicken(self.moving, self.flat.covariance(self.fixed.flatten(points)) + lever * np.eye(2))

    def cross_covariance(self, first: Array, second: Array) -> Array:
        flatten = self.fixed.flatten
        return self.moving.lift_covariance(self.flat.cross_covariance(flatten(first), flatten(second)))
