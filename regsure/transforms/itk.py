"""SimpleITK transforms of any class: to and from 4x4 matrices, and applied to many points."""

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, homogeneous


def to_transform(matrix: np.ndarray, dimension: int) -> sitk.AffineTransform:
    d = dimension
    return sitk.AffineTransform(matrix[:d, :d].ravel().tolist(), matrix[:d, 3].tolist())


def to_matrix(transform: sitk.Transform) -> np.ndarray:
    """The 4x4 matrix of a linear transform of any class."""
    d = transform.GetDimension()
    origin, *ends = np.array([transform.TransformPoint(point) for point in np.eye(d + 1, d, -1).tolist()])
    return homogeneous(np.transpose(ends - origin), origin)


def map_points(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """Send points (n, 3) through any SimpleITK transform; a 2D one leaves z alone."""
    if transform.IsLinear() or not len(points):
        return apply_matrix(to_matrix(transform), points)
    d, mapped = transform.GetDimension(), np.array(points, np.float64)
    # ITK maps a grid much faster than single points, so a first step takes each voxel of one row to its point.
    row = np.arange(len(points))[:, None] * np.eye(1, d)
    steps = sitk.GetImageFromArray((mapped[:, :d] - row).reshape(*[1] * (d - 1), -1, d), isVector=True)
    to_points = sitk.DisplacementFieldTransform(steps)
    to_points.SetInterpolator(sitk.sitkNearestNeighbor)
    both = sitk.CompositeTransform([transform, to_points])
    field = sitk.TransformToDisplacementField(both, sitk.sitkVectorFloat64, [len(points), *[1] * (d - 1)])
    mapped[:, :d] = sitk.GetArrayViewFromImage(field).reshape(-1, d) + row
    return mapped
