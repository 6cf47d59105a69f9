"""B-splines to and from SimpleITK transforms. Needs only what Slicer bundles."""

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.transforms.bspline import BSpline
from regsure.transforms.itk import to_matrix


def transform_to_spline(transform: sitk.Transform) -> BSpline:
    """The reverse of `spline_to_transform`."""
    whole = transform.Downcast()
    count = whole.GetNumberOfTransforms() if isinstance(whole, sitk.CompositeTransform) else 0
    parts = [whole.GetNthTransform(index).Downcast() for index in range(count)]
    if [type(part) for part in parts] != [sitk.AffineTransform, sitk.BSplineTransform] or parts[1].GetOrder() != 3:
        raise InputError("This is not an affine transform with a cubic B-spline. Use a transform that RegSure saved.")
    affine, bend = parts
    d = whole.GetDimension()
    counts, origin, spacing, directions = np.split(np.array(bend.GetFixedParameters()), [d, 2 * d, 3 * d])
    to_world = np.eye(4)
    to_world[:d, :d], to_world[:d, 3] = directions.reshape(d, d) * spacing, origin
    components = np.reshape(bend.GetParameters(), (d, -1, int(counts[1]), int(counts[0])))
    coefficients = np.zeros((*components.shape[1:], 3))
    coefficients[..., :d] = np.moveaxis(components, 0, -1)
    return BSpline(coefficients, to_world, to_matrix(affine))
