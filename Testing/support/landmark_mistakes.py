"""Simulated landmarks of one subject in two scans, and the mix-ups that users make of the moving list."""

import numpy as np
from scipy.spatial.transform import Rotation

from regsure.landmarks.assessment import assess


def two_scans(seed, pairs=10, dimensions=3, *, layout=None, degrees=10, noise=0.5):
    """The moving list is turned by up to `degrees` and shifted."""
    random = np.random.default_rng(seed)
    fixed = random.uniform(-60, 60, (pairs, dimensions)) if layout is None else np.array(layout, float)
    dimensions = fixed.shape[1]
    axis = random.normal(size=3) if dimensions == 3 else np.array([0, 0, 1.0])
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * random.uniform(-degrees, degrees), degrees=True)
    moving = fixed @ turn.as_matrix()[:dimensions, :dimensions].T + random.uniform(-20, 20, dimensions)
    return fixed, moving + random.normal(0, noise, fixed.shape)


def _times(*factors):
    return lambda points: points * factors[: points.shape[1]]


def _indices(*spacing):
    return lambda points: (points + 150) / spacing[: points.shape[1]]


def _point_missed(points):
    """One landmark is skipped half way, and another is placed at the end."""
    return np.vstack([np.delete(points, len(points) // 2, axis=0), points.mean(axis=0) + 30])


MIX_UPS = {
    "RAS for LPS": _times(-1, -1, 1),
    "one axis flipped": _times(1, -1, 1),
    "x and y exchanged": lambda points: points[:, (1, 0, 2)[: points.shape[1]]],
    "columns rotated": lambda points: np.roll(points, 1, axis=1),
    "columns exchanged and flipped": lambda points: _times(1, -1, 1)(points[:, ::-1]),
    "cm for mm": _times(0.1, 0.1, 0.1),
    "indices of 0.5 mm voxels": _indices(0.5, 0.5, 0.5),
    "indices of thick slices": _indices(0.72, 0.72, 3),
    "indices of 0.9 mm voxels": _indices(0.9, 0.9, 0.9),
    "rows shifted by one": lambda points: np.roll(points, 1, axis=0),
    "rows reversed": lambda points: points[::-1],
    "a point missed": _point_missed,
    "two rows swapped": lambda points: points[[1, 0, *range(2, len(points))]],
}


def judged(fit, **options):
    """With a tolerance that no ellipsoid reaches, so that only warnings decide the verdict."""
    return assess(
        fit, None, space="fixed", confidence=0.95, kind="position", method="analytic", tolerance=1e9, **options
    )
