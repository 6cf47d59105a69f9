"""3D landmarks that all lie in one slice: they are fitted in 2D, and the result is put back in their plane."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.imaging.geometry import homogeneous
from regsure.landmarks.fitting.linear import FLAT, principal_spreads
from regsure.landmarks.fitting.noise import LocalizationNoise
from regsure.landmarks.fitting.posterior import Posterior
from regsure.transforms.transform import Transform

_LEVEL = 1e-9  # Points that vary this little along an axis, against their extent, share that coordinate.


@dataclass(frozen=True)
class SlicePlane:
    origin: np.ndarray
    frame: np.ndarray  # A rotation. Its columns are the two axes of the plane and the normal.

    @property
    def to_world(self) -> np.ndarray:
        """4x4, from the two coordinates in the plane and the height above it."""
        return homogeneous(self.frame, self.origin)

    def flatten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.frame[:, :2]

    def heights(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.frame[:, 2]

    def lift(self, points: np.ndarray) -> np.ndarray:
        return points @ self.frame[:, :2].T + self.origin

    def flatten_covariance(self, covariance: np.ndarray) -> np.ndarray:
        return self.frame[:, :2].T @ covariance @ self.frame[:, :2]

    def lift_covariance(self, covariance: np.ndarray) -> np.ndarray:
        return self.frame[:, :2] @ covariance @ self.frame[:, :2].T

    def turned_over(self) -> "SlicePlane":
        return SlicePlane(self.origin, self.frame * (1, -1, -1))


def _plane_of(points: np.ndarray) -> SlicePlane | None:
    origin = points.mean(axis=0)
    extents = np.ptp(points, axis=0)
    level = np.flatnonzero(extents <= _LEVEL * extents.max())
    if len(level):  # The axial plane goes first where a line lies in two.
        return SlicePlane(origin, np.roll(np.eye(3), 2 - level[-1], axis=1))
    if len(points) < 3:
        return None
    _, spread, axes = np.linalg.svd(points - origin, full_matrices=False)
    if spread[2] > FLAT * spread[0] or spread[1] <= FLAT * spread[0]:
        return None
    return SlicePlane(origin, axes.T * (1, 1, np.linalg.det(axes)))


def find_planes(fixed: np.ndarray, moving: np.ndarray) -> tuple[SlicePlane, SlicePlane] | None:
    """The slices that the two lists lie in, if both do."""
    if fixed.shape[1] == 2 or len(fixed) < 2:
        return None
    first, second = _plane_of(fixed), _plane_of(moving)
    if first is None or second is None:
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


def _length_scale(flat: Transform) -> float:
    """The mean factor by which a 2D transform changes lengths."""
    return float(np.sqrt(abs(np.linalg.det(flat.linear[:2, :2]))))


def between_planes(flat: Transform, fixed: SlicePlane, moving: SlicePlane) -> Transform:
    """The 3D transform that acts as `flat` in the plane, and scales heights as it scales lengths."""
    return flat.lifted(fixed.to_world, moving.to_world @ np.diag([1, 1, _length_scale(flat), 1]))


def covariance_in_3d(plane: SlicePlane, covariance: np.ndarray) -> np.ndarray:
    """A 2D covariance in 3D. Nothing was measured across the plane, so there it gets its least variance in it."""
    normal = plane.frame[:, 2]
    return plane.lift_covariance(covariance) + np.linalg.eigvalsh(covariance)[..., :1, None] * np.outer(normal, normal)


@dataclass(frozen=True)
class InPlanePosterior:
    """A 2D posterior, placed in 3D."""

    flat: Posterior
    fixed: SlicePlane
    moving: SlicePlane
    scale: float  # Of lengths, from fixed to moving.
    tilt_variance: float  # Of the plane's tilt, in moving lengths for each fixed length.

    @classmethod
    def of(
        cls, flat: Posterior, mapping: Transform, landmarks: np.ndarray, fixed: SlicePlane, moving: SlicePlane
    ) -> "InPlanePosterior":
        """From the 2D fit, and its (n, 2) fixed landmarks."""
        spreads = principal_spreads(landmarks)
        lever_arm = spreads[1] if len(landmarks) > 2 else spreads[0]  # Two points have only one spread.
        tilt_variance = float(np.trace(flat.noise.covariance) / 2 / (len(landmarks) * lever_arm**2))
        return cls(flat, fixed, moving, _length_scale(mapping), tilt_variance)

    @property
    def noise(self) -> LocalizationNoise:
        return replace(
            self.flat.noise, covariance=covariance_in_3d(self.moving, self.flat.noise.covariance), dimensions=2
        )

    def mean(self, points: np.ndarray) -> np.ndarray:
        heights = self.scale * self.fixed.heights(points)
        return self.moving.lift(self.flat.mean(self.fixed.flatten(points))) + np.outer(heights, self.moving.frame[:, 2])

    def covariance(self, points: np.ndarray) -> np.ndarray:
        from_tilt = self.tilt_variance * self.fixed.heights(points)[:, None, None] ** 2
        return covariance_in_3d(self.moving, self.flat.covariance(self.fixed.flatten(points)) + from_tilt * np.eye(2))

    def cross_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        flatten = self.fixed.flatten
        return self.moving.lift_covariance(self.flat.cross_covariance(flatten(first), flatten(second)))
