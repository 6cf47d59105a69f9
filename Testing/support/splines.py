"""Random B-splines on plain, oblique and left-handed grids."""

import numpy as np
from scipy.spatial.transform import Rotation

from regsure.transforms.bspline import BSpline
from regsure.transforms.dense import DenseField

GRIDS = ["2d", "2d-mirrored", "3d", "3d-oblique", "3d-mirrored", "3d-sheared"]


def grid(kind):
    """A (z, y, x) shape and its 4x4 matrix to the world."""
    flat = kind.startswith("2d")
    to_world = np.diag([1.2, 0.9, 1.0 if flat else 3.0, 1.0])
    if "mirrored" in kind:
        to_world[0, 0] *= -1
    if "sheared" in kind:
        to_world[0, 2] = 0.3
    if kind not in ("2d", "3d"):
        turn = Rotation.from_rotvec([0, 0, 30] if flat else [20, -15, 25], degrees=True)
        to_world[:3, :3] = turn.as_matrix() @ to_world[:3, :3]
    to_world[:3, 3] = 40, -70, 0 if flat else 25
    return (1 if flat else 14, 60, 50), to_world


def random_spline(kind, amplitude=2.0, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    shape, to_world = grid(kind)
    d = 2 if shape[0] == 1 else 3
    linear = np.eye(4)
    linear[:d, :d] += rng.normal(0, 0.08, (d, d))
    linear[:d, 3] = rng.normal(0, 10, d)
    spline = BSpline.covering(shape, to_world, 15, linear)
    coefficients = shift + rng.normal(0, amplitude, spline.coefficients.shape)
    coefficients[..., d:] = 0
    return spline.with_coefficients(coefficients)


def random_points(kind, count=200, margin=0.0):
    """Points inside the grid, or up to `margin` times its size around it."""
    shape, to_world = grid(kind)
    indices = np.random.default_rng(1).uniform(-margin, 1 + margin, (count, 3)) * (np.array(shape[::-1]) - 1)
    return indices @ to_world[:3, :3].T + to_world[:3, 3]


def through(transform, points):
    """(n, 3) points mapped by SimpleITK."""
    d = transform.GetDimension()
    return np.array([[*transform.TransformPoint(point[:d]), *point[d:]] for point in points.tolist()])


def random_field(kind, amplitude=2.0, seed=0, shift=0.0):
    """Like that B-spline, with a node for every two voxels."""
    spline, (shape, to_world) = random_spline(kind, amplitude, seed, shift), grid(kind)
    nodes = [-(-side // 2) for side in shape]
    blank = DenseField(np.zeros((*nodes, 3)), to_world @ np.diag([2, 2, 2 if shape[0] > 1 else 1, 1.0]), spline.linear)
    return blank.approximating(spline.map, spline.linear)
