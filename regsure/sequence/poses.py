"""Joining and inverting poses, whether they are matrices or B-splines."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from regsure.engine.deformable.bspline_motion import map_points
from regsure.imaging.geometry import apply_matrix, translations
from regsure.sequence.motion import Pose, linear_part
from regsure.transforms.bspline import BSpline
from regsure.transforms.bspline_basis import along_axes, node_weights


def mapped(pose: Pose, points: np.ndarray) -> np.ndarray:
    return map_points(pose, points) if isinstance(pose, BSpline) else apply_matrix(pose, points)


def joined(outer: Pose, inner: Pose, lattice: BSpline | None) -> Pose:
    """outer(inner(x)): a matrix without a `lattice`, and else the B-spline on it that comes closest."""
    linear = linear_part(outer) @ linear_part(inner)
    return linear if lattice is None else _fitted(lambda points: mapped(outer, mapped(inner, points)), linear, lattice)


def inverted(pose: Pose) -> Pose:
    if not isinstance(pose, BSpline):
        return np.linalg.inv(pose)
    lattice = centred_on(pose, apply_matrix(pose.linear, _centre(pose)))
    return _fitted(pose.map_back, np.linalg.inv(pose.linear), lattice)


def centred_on(lattice: BSpline, point: np.ndarray) -> BSpline:
    return replace(lattice, to_world=translations(point - _centre(lattice)) @ lattice.to_world)


def _centre(lattice: BSpline) -> np.ndarray:
    return apply_matrix(lattice.to_world, (lattice.counts - 1) / 2)


def _fitted(mapping: Callable[[np.ndarray], np.ndarray], linear: np.ndarray, lattice: BSpline) -> BSpline:
    places, shape, inverses = _probes(tuple(lattice.counts.tolist()))
    points = apply_matrix(lattice.to_world, places)
    displacements = apply_matrix(np.linalg.inv(linear), mapping(points)) - points
    coefficients = along_axes(inverses, displacements.T.reshape(3, *shape))
    return BSpline(np.ascontiguousarray(np.moveaxis(coefficients, 0, -1)), lattice.to_world, linear)


@cache
def _probes(counts: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, ...], list[np.ndarray]]:
    """Points all over a lattice, the shape of their grid, and the matrices from values there to coefficients."""
    lines = [np.linspace(1, count - 2, 2 * count - 3) if count > 1 else np.zeros(1) for count in counts]
    places = np.stack(np.meshgrid(*lines[::-1], indexing="ij")[::-1], axis=-1)
    inverses = [np.linalg.pinv(node_weights(line, count)) for line, count in zip(lines, counts, strict=True)]
    return places.reshape(-1, 3), places.shape[:3], inverses
