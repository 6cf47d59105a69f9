"""Random transforms of a known size, and points whose motion measures a result."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure.samples.anatomy import Anatomy, Tissue
from regsure.samples.scanner import Scan

MOTIONS = ("translation", "rigid", "affine", "deformable")

_BEND_DOMAIN = 1.5  # Times the anatomy's extent.
# The knots of a bend lie this far apart, and so many times its mean size, which keeps it from folding.
_LEAST_KNOT_SPACING_MM, _KNOT_SPACING_PER_BEND = 60.0, 12
_SPLINE_ORDER = 3
# The damped fixed-point iteration that inverts a transform.
_MOST_ITERATIONS, _DAMPING, _CONVERGED_MM = 200, 0.8, 1e-4


def direction(dimension: int, random: np.random.Generator) -> np.ndarray:
    vector = random.standard_normal(dimension)
    return vector / np.linalg.norm(vector)


def linear_motion(turn: np.ndarray, shift: np.ndarray, strain: np.ndarray | float = 0.0) -> sitk.AffineTransform:
    """Strain, then turn about the origin, then shift. `turn` is a rotation vector in degrees; 2D uses its z."""
    dimension = len(shift)
    rotation = Rotation.from_rotvec(turn if dimension == 3 else (0, 0, turn[2]), degrees=True).as_matrix()
    matrix = rotation[:dimension, :dimension] @ (np.eye(dimension) + strain)
    return sitk.AffineTransform(matrix.ravel().tolist(), shift.tolist())


def random_strain(dimension: int, random: np.random.Generator) -> np.ndarray:
    strain = random.uniform(-0.03, 0.03, (dimension, dimension))
    return (strain + strain.T) / 2 + np.diag(random.uniform(-0.05, 0.05, dimension))


def bend(anatomy: Anatomy, coefficients: np.ndarray) -> sitk.BSplineTransform:
    """A B-spline that spans the anatomy with room to spare, from coefficients that `random_bend` gave."""
    dimension = len(anatomy.extent)
    transform = sitk.BSplineTransform(dimension)
    transform.SetTransformDomainOrigin((-_BEND_DOMAIN / 2 * anatomy.extent).tolist())
    transform.SetTransformDomainPhysicalDimensions((_BEND_DOMAIN * anatomy.extent).tolist())
    transform.SetTransformDomainMeshSize([size - _SPLINE_ORDER for size in reversed(coefficients.shape[1:])])
    transform.SetParameters(coefficients.ravel().tolist())
    return transform


def random_bend(anatomy: Anatomy, mean_mm: float, random: np.random.Generator) -> np.ndarray:
    """B-spline coefficients that move the anatomy by `mean_mm` on average. A larger bend is smoother, not to fold."""
    dimension = len(anatomy.extent)
    mesh = np.ceil(
        _BEND_DOMAIN * anatomy.extent / max(_LEAST_KNOT_SPACING_MM, _KNOT_SPACING_PER_BEND * mean_mm)
    ).astype(int)
    coefficients = random.uniform(-1, 1, (dimension, *(mesh[::-1] + _SPLINE_ORDER)))
    points = random.uniform(-0.35, 0.35, (100, dimension)) * anatomy.extent
    return coefficients * mean_mm / np.linalg.norm(move(bend(anatomy, coefficients), points) - points, axis=1).mean()


def move(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    return np.array([transform.TransformPoint(point) for point in points.tolist()]).reshape(points.shape)


def move_back(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """The points that a transform near the identity maps to `points`."""
    sources = points.copy()
    for _ in range(_MOST_ITERATIONS):
        miss = move(transform, sources) - points
        if np.abs(miss).max() < _CONVERGED_MM:
            break
        sources -= _DAMPING * miss
    return sources


def points_in_view(scan: Scan, count: int, random: np.random.Generator) -> np.ndarray:
    """Random points in the tissue that a scan shows."""
    shown = (sitk.GetArrayViewFromImage(scan.labels) != Tissue.AIR) & (sitk.GetArrayViewFromImage(scan.image) != 0)
    indices = random.choice(np.argwhere(shown), count)[:, ::-1]
    return np.array(scan.image.GetOrigin()) + indices * scan.image.GetSpacing()
