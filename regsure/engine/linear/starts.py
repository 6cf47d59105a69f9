"""Starting poses, spread over what may have happened between two scans."""

import numpy as np

from regsure.imaging.pyramid import filter_array
from regsure.imaging.volume import Volume

_DEGREES = {"near": 18, "far": 42, "round": 180}
_MOST_STARTS = 3000
_REPEATED = 0.7  # The correlation from which a shifted image counts as a repeat of itself.
_REPEAT_OVERLAP = 0.3  # The part of the content that must fall on itself for that.
_NEAREST_REPEAT = 3  # Voxels. Any smooth image correlates with itself at less.
_MIRRORS = {2: 36, 3: 12}
_BOX_DEVIATIONS = 1.73  # An evenly filled box reaches this many standard deviations from its centre.
# How far starts lie from the given pose, in radii of the smaller image, where it is roughly right or only may be.
_NEAR_RADII, _HEADER_RADII = 0.7, 0.2
# How far the smaller image may stand out of the other, in its own standard deviations: as a rule, and at times.
_INSIDE, _STANDING_OUT = 0.3, 1.8


def _in_ball(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Points (count, 3) in the unit ball, somewhat denser towards its centre."""
    directions = rng.normal(size=(count, 3))
    directions[:, dimension:] = 0
    return directions * (np.sqrt(rng.random(count)) / np.linalg.norm(directions, axis=1))[:, None]


def _rotations(count: int, degrees: float, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Random (count, 3, 3) rotations by up to `degrees`, from rotation vectors by Rodrigues' formula."""
    if dimension == 3:
        vectors = _in_ball(count, 3, rng) * np.radians(degrees)
    else:
        vectors = np.outer(rng.uniform(-1, 1, count) * np.radians(degrees), [0, 0, 1])
    angles = np.linalg.norm(vectors, axis=1)[:, None, None] + 1e-30
    cross = np.cross(np.eye(3), vectors[:, None]) / angles
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross


def spread_starts(
    own: np.ndarray, other: np.ndarray, model: str, dimension: int, count: int, reach: str, rng: np.random.Generator
) -> np.ndarray:
    """Matrices that place the points `own` among the points `other`.

    `reach` is "near" where they stand, "far" for anywhere and somewhat turned, or "round" for turned any way.
    """
    centre, spread = own.mean(axis=0, dtype=float), own.std(axis=0, dtype=float)
    radius = float(np.linalg.norm(spread))
    room = _BOX_DEVIATIONS * np.maximum(other.std(axis=0) - spread, 0)
    if reach == "near":
        places = centre + _in_ball(count, dimension, rng) * _NEAR_RADII * radius
    else:
        places_for_it = 1.5 * np.prod(np.maximum(room / radius, _INSIDE)[:dimension])
        count = min(_MOST_STARTS, int(count * max(1, places_for_it)))
        # Most starts put one image inside the other. Some let it stand out, and some trust the headers.
        stands_out = np.arange(count)[:, None] % 3 == 1
        leeway = room + np.where(stands_out, _STANDING_OUT, _INSIDE) * spread
        places = other.mean(axis=0) + rng.uniform(-1, 1, (count, 3)) * leeway
        if np.all(np.abs(centre - other.mean(axis=0)) <= _BOX_DEVIATIONS * (spread + other.std(axis=0))):
            places[::8] = centre + _in_ball(len(places[::8]), dimension, rng) * _HEADER_RADII * radius
    starts = np.tile(np.eye(4), (count, 1, 1))
    if model != "translation":
        starts[:, :3, :3] = _rotations(count, _DEGREES[reach], dimension, rng)
    starts[:, :3, 3] = places - starts[:, :3, :3] @ centre
    return starts


def half_turns(matrix: np.ndarray, own: np.ndarray, dimension: int) -> np.ndarray:
    """The pose turned over about each principal axis of the points, since a body often fits its own outline so."""
    centre = own.mean(axis=0, dtype=float)
    axes = np.linalg.eigh(np.cov(own.T))[1].T if dimension == 3 else np.eye(3)[2:]
    turns = np.tile(np.eye(4), (len(axes), 1, 1))
    turns[:, :3, :3] = 2 * axes[:, :, None] * axes[:, None] - np.eye(3)
    turns[:, :3, 3] = centre - turns[:, :3, :3] @ centre
    return matrix @ turns


def mirrorings(volume: Volume, rng: np.random.Generator) -> np.ndarray:
    """Reflections in planes near the middle of the content: near the planes of the grid, or in 2D all round."""
    points, order = volume.random_points(200, rng).astype(float), np.arange(_MIRRORS[volume.dimension])
    tilts, offsets = (_in_ball(len(order), volume.dimension, rng) for _ in range(2))
    tilts[:3] = offsets[:3] = 0  # The first planes pass exactly through the middle.
    if volume.dimension == 2:
        angles = order * np.pi / len(order)
        normals = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    else:
        normals = (volume.to_world[:3, :3] / volume.spacing).T[order % 3] + np.radians(_DEGREES["near"]) * tilts
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    through = points.mean(axis=0) + 0.5 * points.std(axis=0) * offsets
    reflections = np.tile(np.eye(4), (len(order), 1, 1))
    reflections[:, :3, :3] -= 2 * normals[:, :, None] * normals[:, None]
    reflections[:, :3, 3] = 2 * normals * np.sum(normals * through, axis=1, keepdims=True)
    return reflections


def self_repeats(volume: Volume) -> np.ndarray:
    """The shift, in both directions, by which a periodic pattern falls on itself; else no matrix at all."""
    detail = np.nan_to_num(volume.voxels - filter_array(volume.voxels, np.full(3, 1.5)))
    # The autocorrelation of the detail and of the mask, padded so that neither wraps round.
    shape, axes = [2 * side if side > 1 else 1 for side in detail.shape], (0, 1, 2)
    products, counts = (
        np.fft.irfftn(np.abs(np.fft.rfftn(part, shape, axes)) ** 2, shape, axes)
        for part in (detail, volume.mask.astype(np.float32))
    )
    lags = np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in shape), indexing="ij", sparse=True)
    possible = (counts > _REPEAT_OVERLAP * counts.flat[0]) & (sum(lag**2 for lag in lags) > _NEAREST_REPEAT**2)
    means = np.where(possible, products / np.maximum(counts, 1), 0)
    best = np.unravel_index(means.argmax(), means.shape)
    if means[best] <= _REPEATED * products.flat[0] / max(counts.flat[0], 1):
        return np.empty((0, 4, 4))
    shifts = np.tile(np.eye(4), (2, 1, 1))
    lag = [along.flat[index] for along, index in zip(lags, best, strict=True)]
    shifts[:, :3, 3] = np.outer([1, -1], volume.to_world[:3, :3] @ lag[::-1])
    return shifts
