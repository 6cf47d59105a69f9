"""Small movies with known motion."""

from functools import cache

import numpy as np
from scipy import ndimage


@cache
def tissue(shape=(160, 200), seed=0):
    """Fine and coarse texture, from about 20 to 200."""
    random = np.random.default_rng(seed)
    layers = (ndimage.gaussian_filter(random.normal(size=shape), sigma, mode="wrap") for sigma in (1.3, 4))
    return np.clip(100 + 20 * sum(layer / layer.std() for layer in layers), 5, None)


def jitter(count, reach=4.0, dimension=2, seed=0):
    return np.random.default_rng(seed).uniform(-reach, reach, (count, dimension))


def film(shifts, shape=(48, 64), scene=None, noise=2.0, seed=0, matrices=None):
    """float32 frames in which the scene has moved by (x, y[, z]) `shifts`, after any matrices about the centre."""
    scene = tissue() if scene is None else scene
    coefficients = ndimage.spline_filter(scene, mode="grid-wrap")
    grid = np.indices(shape).reshape(len(shape), -1).T[:, ::-1] - (np.array(shape[::-1]) - 1) / 2
    frames = []
    for index, shift in enumerate(np.asarray(shifts, float)):
        points = grid - shift if matrices is None else (grid - shift) @ np.linalg.inv(matrices[index]).T
        places = (points[:, ::-1] + (np.array(scene.shape) - 1) / 2).T
        frames.append(ndimage.map_coordinates(coefficients, places, mode="grid-wrap", prefilter=False).reshape(shape))
    return (frames + np.random.default_rng(seed).normal(0, noise, (len(frames), *shape))).astype(np.float32)


def turn(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]])


def misses(alignment, shifts, matrices=None):
    """Each frame's mean error in voxels over the anchor's field, for a movie made by `film`."""
    motion, anchor = alignment.motion, alignment.anchor
    dimension, shifts = motion.dimension, np.asarray(shifts, float)
    size, spacing = motion.size[:dimension], motion.spacing[:dimension]
    matrices = np.tile(np.eye(dimension), (len(shifts), 1, 1)) if matrices is None else np.asarray(matrices)
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (8, dimension)) * size
    in_scene = (points - shifts[anchor]) @ np.linalg.inv(matrices[anchor]).T
    errors = []
    for index in range(len(shifts)):
        transform = alignment.transform(index)
        found = np.array([transform.TransformPoint(p) for p in ((points + (size - 1) / 2) * spacing).tolist()])
        expected = in_scene @ matrices[index].T + shifts[index] + (size - 1) / 2
        errors.append(np.linalg.norm(found / spacing - expected, axis=1).mean())
    return np.array(errors)
