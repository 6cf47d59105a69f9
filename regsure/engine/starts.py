"""Starting poses, spread over what may have happened between two scans."""

import numpy as np

_DEGREES = {"near": 18, "far": 42, "round": 180}
_MOST_STARTS = 3000


def _in_ball(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Points (count, 3) in the unit ball, somewhat denser towards its centre."""
    directions = rng.normal(size=(count, 3)) * (np.arange(3) < dimension)
    return directions * (np.sqrt(rng.random(count)) / np.linalg.norm(directions, axis=1))[:, None]


def _rotations(count: int, degrees: float, dimension: int, rng: np.random.Generator) -> np.ndarray:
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
    room = 1.73 * np.maximum(other.std(axis=0) - spread, 0)  # A box reaches that many deviations from its centre.
    if reach == "near":
        places = centre + _in_ball(count, dimension, rng) * 0.7 * radius
    else:
        count = min(_MOST_STARTS, int(count * max(1, np.prod(np.maximum(room / radius, 0.3)[:dimension]) * 1.5)))
        # Most starts put one image inside the other. Some let it stand out, and some trust the headers.
        stands_out = np.arange(count)[:, None] % 3 == 1
        places = other.mean(axis=0) + rng.uniform(-1, 1, (count, 3)) * (room + np.where(stands_out, 1.8, 0.3) * spread)
        if np.all(np.abs(centre - other.mean(axis=0)) <= 1.73 * (spread + other.std(axis=0))):
            places[::8] = centre + _in_ball(len(places[::8]), dimension, rng) * 0.2 * radius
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
