"""4x4 matrices to and from SimpleITK transforms. Needs only what Slicer bundles."""

import numpy as np
import SimpleITK as sitk


def to_transform(matrix: np.ndarray, dimension: int) -> sitk.AffineTransform:
    d = dimension
    return sitk.AffineTransform(matrix[:d, :d].ravel().tolist(), matrix[:d, 3].tolist())


def to_matrix(transform: sitk.Transform) -> np.ndarray:
    """The 4x4 matrix of a linear transform of any class."""
    d = transform.GetDimension()
    origin, *ends = np.array([transform.TransformPoint(point) for point in np.eye(d + 1, d, -1).tolist()])
    matrix = np.eye(4)
    matrix[:d, :d], matrix[:d, 3] = np.transpose(ends - origin), origin
    return matrix
