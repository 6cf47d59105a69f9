"""Making a B-spline one-to-one everywhere, with proof.

Coefficients are (z, y, x, 3) displacements in mm, with one slice in 2D. The proof bounds the Jacobian in each lattice
cell from below, through the convex hull property of B-splines and of Bernstein polynomials.
"""

from functools import cache, reduce
from math import comb

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from regsure.transforms.bspline_basis import along_axes, in_lattice_units, lattice_jacobians

LEAST_JACOBIAN = 0.05  # Far enough from a fold for Slicer's iterative inverse to converge.
_STEEPEST_FADE = 0.6  # mm of displacement lost for each mm outside the image.
_STILL_LAYERS = 3  # A cubic B-spline and its slope vanish where three layers of nodes do.
_CELLS_AT_ONCE = 256  # Bounds the memory of the tight bound.


def sealed_lattice(coefficients: np.ndarray, to_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and the placement of a lattice that folds nowhere, and fades to no displacement outside.

    ITK drops the displacement abruptly at the lattice's edge, while Slicer lets it decay. With still nodes all
    around, the two agree and the mapping is continuous; as its Jacobian is positive too, it is one-to-one.
    """
    if not np.isfinite(coefficients).all():
        raise ValueError("The B-spline's coefficients are not finite.")
    if coefficients[~_inside_still_layers(coefficients)].any():
        # A fit leaves the outermost nodes nearly free, and their folds should not be copied outwards.
        coefficients = unfolded_coefficients(coefficients, np.linalg.inv(to_world))
        coefficients, to_world = faded(coefficients, to_world, _STILL_LAYERS)
    return unfolded_coefficients(coefficients, np.linalg.inv(to_world), _inside_still_layers(coefficients)), to_world


def unfolded_coefficients(
    coefficients: np.ndarray, to_lattice: np.ndarray, movable: np.ndarray | bool = True
) -> np.ndarray:
    """Smooth the `movable` nodes around every fold until the Jacobian is proved to exceed LEAST_JACOBIAN."""
    flat = _dimension(coefficients) == 2
    changed = None
    passes = 0
    while (folds := folded_cells(coefficients, to_lattice, changed)).any():
        from scipy import ndimage  # Slow to import, and folds are rare.

        # Smoothing a few nodes cannot undo a fold that their neighbours force, so the patch widens with time.
        reach = passes // 4
        nodes = np.pad(folds, [(0, 0) if flat else (1, 2), (1, 2), (1, 2)])
        nodes = ndimage.maximum_filter(nodes, 4 + 2 * reach, mode="constant") & movable
        width = 3 + 2 * (reach // 2)
        smooth = ndimage.uniform_filter(coefficients, (width, width, width, 1), mode="nearest")
        coefficients = coefficients + nodes[..., None] * (smooth - coefficients) / 2
        changed = _over_windows(np.maximum, nodes, (1 if flat else 4, 4, 4))
        passes += 1
    return coefficients


def folded_cells(
    coefficients: np.ndarray, to_lattice: np.ndarray, among: np.ndarray | None = None, least: float = LEAST_JACOBIAN
) -> np.ndarray:
    """The (z, y, x) lattice cells in which the Jacobian cannot be proved to stay above `least`."""
    dimension, displacements = _dimension(coefficients), in_lattice_units(coefficients, to_lattice)
    support = (1 if dimension == 2 else 4, 4, 4)
    unproved = _quick_bounds(displacements[:dimension], support) < least
    if among is not None:
        unproved &= among
    windows = sliding_window_view(displacements, support, axis=(1, 2, 3))
    # Each bound is tighter and dearer than the last, and sees only the cells that are still unproved.
    for bounds in _closer_bounds, _tight_bounds:
        cells = np.argwhere(unproved)
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            z, y, x = cells[start : start + _CELLS_AT_ONCE].T
            unproved[z, y, x] = bounds(windows[:, z, y, x], dimension) < least
    return unproved


def _dimension(coefficients: np.ndarray) -> int:
    return 2 if len(coefficients) == 1 else 3


def _least_determinant(diagonal: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """A lower bound for matrices with at least this diagonal, whose other entries are at most this large."""
    positive = np.all(diagonal > 0, axis=0)  # The bound holds only then.
    diagonal = np.maximum(diagonal, 1e-6)
    r = largest / diagonal[:, None]  # Each entry, relative to the diagonal one of its row.
    crossed = r[0, 1] * r[1, 0]  # What the terms of the determinant that leave the diagonal can take away.
    if len(diagonal) == 3:
        crossed += r[0, 2] * r[2, 0] + r[1, 2] * r[2, 1] + r[0, 1] * r[1, 2] * r[2, 0] + r[0, 2] * r[2, 1] * r[1, 0]
    return np.where(positive, np.prod(diagonal, axis=0) * (1 - crossed), -np.inf)


def _quick_bounds(displacements: np.ndarray, support: tuple[int, ...]) -> np.ndarray:
    """In a cell, each slope lies between the differences of neighbouring nodes."""
    diagonal, largest = [], []
    for axis in range(len(displacements)):
        steps = np.diff(displacements, axis=3 - axis)
        window = tuple(3 if index == 2 - axis else size for index, size in enumerate(support))
        diagonal.append(1 + _over_windows(np.minimum, steps[axis], window))
        largest.append(_over_windows(np.maximum, np.abs(steps), window))
    return _least_determinant(np.array(diagonal), np.array(largest))


def _closer_bounds(supports: np.ndarray, dimension: int) -> np.ndarray:
    """Each slope lies between its Bernstein coefficients too; they are taken relative to the cell's mean slopes."""
    d = dimension
    nodes = supports[:d].reshape(d, -1, 4**d)
    slopes = (nodes @ _to_bernstein_slopes(d)).reshape(d, -1, d, 3 * 4 ** (d - 1)).swapaxes(0, 1) + np.eye(d)[..., None]
    mean = slopes.mean(axis=-1)
    volumes = np.linalg.det(mean)
    mean[volumes < LEAST_JACOBIAN] = np.eye(d)
    relative = (np.linalg.inv(mean) @ slopes.reshape(len(mean), d, -1)).reshape(slopes.shape).transpose(3, 1, 2, 0)
    relative = np.ascontiguousarray(relative)
    shares = _least_determinant(relative.min(axis=0).diagonal().T, np.abs(relative).max(axis=0))
    return np.where(volumes < LEAST_JACOBIAN, volumes, volumes * shares)


@cache
def _to_bernstein_slopes(dimension: int) -> np.ndarray:
    """From a cell's nodes to the Bernstein coefficients of their slopes along x, then y, then z."""
    values = np.array([[1, 4, 1, 0], [0, 4, 2, 0], [0, 2, 4, 0], [0, 1, 4, 1]]) / 6
    slopes = 3 * np.diff(values, axis=0)
    axes = range(dimension)
    return np.vstack([reduce(np.kron, [slopes if a == axis else values for a in axes[::-1]]) for axis in axes]).T


def _tight_bounds(supports: np.ndarray, dimension: int) -> np.ndarray:
    """In one cell the Jacobian is a polynomial, and never falls below the least of its Bernstein coefficients."""
    samples, to_bernstein = _bernstein_fit(3 * dimension - 1)
    positions, fits = [1 + samples] * 3, [to_bernstein] * 3
    if dimension == 2:
        positions[2], fits[2] = np.zeros(1), np.eye(1)
    return along_axes(fits, lattice_jacobians(supports, positions)).min(axis=(1, 2, 3))


@cache
def _bernstein_fit(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions from 0 to 1, and the matrix from a polynomial's values there to its Bernstein coefficients."""
    orders = np.arange(degree + 1)
    t = (1 - np.cos(np.pi * orders / degree))[:, None] / 2
    return t[:, 0], np.linalg.inv(
        np.array([comb(degree, order) for order in orders]) * t**orders * (1 - t) ** (degree - orders)
    )


def _over_windows(combine: np.ufunc, values: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    """The minimum or maximum in every window that fits into the last three axes."""
    for axis, size in enumerate(window, values.ndim - 3):
        count = values.shape[axis] - size + 1
        values = reduce(combine, (values[(slice(None),) * axis + (slice(at, at + count),)] for at in range(size)))
    return values


def _inside_still_layers(coefficients: np.ndarray) -> np.ndarray:
    inside = np.zeros(coefficients.shape[:3], bool)
    inner = slice(_STILL_LAYERS, -_STILL_LAYERS)
    inside[inner if _dimension(coefficients) == 3 else 0, inner, inner] = True
    return inside


def faded(coefficients: np.ndarray, to_world: np.ndarray, still_layers: int) -> tuple[np.ndarray, np.ndarray]:
    """Add layers of nodes over which the displacement falls to zero, gently enough not to fold."""
    to_lattice, spacing = np.linalg.inv(to_world), np.linalg.norm(to_world[:3, :3], axis=0)
    to_old = np.eye(4)
    for axis in range(_dimension(coefficients)):
        layers = np.moveaxis(coefficients, 2 - axis, 0)
        added = []
        for face, outwards in (layers[0], -1), (layers[-1], 1):
            # Fading squeezes space only where the displacement points outwards; elsewhere it stretches it.
            across = outwards * face @ to_lattice[axis, :3]
            steps = int(np.ceil(max(across.max() / _STEEPEST_FADE, np.abs(face).max() / spacing[axis], 1)))
            added.append(np.maximum(1 - np.arange(1, steps + still_layers) / steps, 0)[:, None, None, None] * face)
        coefficients = np.moveaxis(np.concatenate([added[0][::-1], layers, added[1]]), 0, 2 - axis)
        to_old[axis, 3] = -len(added[0])
    return np.ascontiguousarray(coefficients), to_world @ to_old
