"""Random transforms of a known size, and points whose motion measures a result."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure.samples.anatomy import Anatomy, Tissue
from regsure.samples.scanner import Scan

MOTIONS = ("translation", "rigid", "affine", "deformable")


def direction(dimension: int, random: np.random.Generator) -> np.ndarray:
    vector = random.standard_normal(dimension)
    return vector / np.linalg.norm(vector)


def linear_motion(turn: np.ndarray, shift: np.ndarray, strain: np.ndarray | float = 0.0) -> sitk.AffineTransform:
    """Strain, then turn about the origin, then shift. `turn` is a rotation vector in degrees; 2D uses its z."""
    count = len(shift)
    rotation = Rotation.from_rotvec(turn if count == 3 else (0, 0, turn[2]), degrees=True).as_matrix()
    matrix = rotation[:count, :count] @ (np.eye(count) + strain)
    return sitk.AffineTransform(matrix.ravel().tolist(), shift.tolist())


def random_strain(dimension: int, random: np.random.Generator) -> np.ndarray:
    strain = random.uniform(-0.03, 0.03, (dimension, dimension))
    return (strain + strain.T) / 2 + np.diag(random.uniform(-0.05, 0.05, dimension))


def bend(anatomy: Anatomy, coefficients: np.ndarray) -> sitk.BSplineTransform:
    """A B-spline that spans the anatomy with room to spare, from coefficients that `random_bend` gave."""
    count = len(anatomy.extent)
    transform = sitk.BSplineTransform(count)
    transform.SetTransformDomainOrigin((-0.75 * anatomy.extent).tolist())
    transform.SetTransformDomainPhysicalDimensions((1.5 * anatomy.extent).tolist())
    transform.SetTransformDomainMeshSize([size - 3 for size in coefficients.shape[:0:-1]])
    transform.SetParameters(coefficients.ravel().tolist())
    return transform


def random_bend(anatomy: Anatomy, mean_mm: float, random: np.random.Generator) -> np.ndarray:
    """B-spline coefficients that move the anatomy by `mean_mm` on average. A larger bend is smoother, not to fold."""
    count = len(anatomy.extent)
    mesh = np.ceil(1.5 * anatomy.extent / max(60.0, 12 * mean_mm)).astype(int)
    coefficients = random.uniform(-1, 1, (count, *(mesh[::-1] + 3)))
    points = random.uniform(-0.35, 0.35, (100, count)) * anatomy.extent
    return coefficients * mean_mm / np.linalg.norm(move(bend(anatomy, coefficients), points) - points, axis=1).mean()


def move(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    return np.array([transform.TransformPoint(point) for point in points.tolist()]).reshape(points.shape)


def move_back(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """The points that a transform near the identity maps to `points`."""
    sources = points.copy()
    for _ in range(200):
        miss = move(transform, sources) - points
        if np.abs(miss).max() < 1e-4:
            break
        sources -= 0.8 * miss
    return sources


def points_in_view(scan: Scan, count: int, random: np.random.Generator) -> np.ndarray:
    """Random points in the tissue that a scan shows."""
    shown = (sitk.GetArrayViewFromImage(scan.labels) != Tissue.AIR) & (sitk.GetArrayViewFromImage(scan.image) != 0)
    indices = random.choice(np.argwhere(shown), count)[:, ::-1]
    return np.array(scan.image.GetOrigin()) + indices * scan.image.GetSpacing()
