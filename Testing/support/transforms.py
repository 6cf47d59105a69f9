"""Grids that hide no mistake of axis or sign, and transforms between them."""

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix
from regsure.imaging.resampling import Grid
from regsure.transforms.chains.stages import grid_to_world, image_on
from regsure.transforms.itk import map_points

RAS = np.array([-1.0, -1.0, 1.0])
AFFINE = sitk.AffineTransform([1.05, 0.12, -0.03, -0.1, 0.95, 0.08, 0.04, -0.07, 1.02], (3, -4, 5), (10, 20, -5))
RIGID = sitk.Euler3DTransform((10, 20, -5), 0.1, -0.15, 0.2, (3, -4, 5))


def grid(angles=(0, 0, 0), *, left_handed=False, size=(24, 28, 20), spacing=(3.0, 2.5, 4.0)):
    """Centred on (10, 20, -5)."""
    axes = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3)) * [1, -1 if left_handed else 1, 1]
    origin = np.array([10, 20, -5]) - axes @ (np.multiply(size, spacing) - spacing) / 2
    return Grid(size, tuple(origin), spacing, tuple(axes.ravel()))


OTHER = {"size": (30, 26, 28), "spacing": (3.5, 4.0, 3.75)}
GRID_PAIRS = {
    "plain": (grid(), grid(**OTHER)),
    "oblique": (grid((0.5, -0.4, 0.7)), grid((-0.3, 0.6, 0.2), **OTHER)),
    "left-handed fixed": (grid((0.5, -0.4, 0.7), left_handed=True), grid((0.2, 0.1, 0), **OTHER)),
    "left-handed moving": (grid(), grid((-0.3, 0.6, 0.2), left_handed=True, **OTHER)),
}


def noise_on(where, dtype=np.float32, channels=()):
    return image_on(where, (np.random.default_rng(0).random((*where.size[::-1], *channels)) * 200).astype(dtype))


def points_in(where, count=200):
    """Between the centres of the outer voxels, (count, 3)."""
    indices = np.random.default_rng(1).random((count, 3)) * (np.array([*where.size, 1][:3]) - 1)
    return apply_matrix(grid_to_world(where), indices)


def bent(where, linear=AFFINE, size=4.0, seed=0):
    """A B-spline over a grid, and then a linear transform."""
    spline = sitk.BSplineTransformInitializer(noise_on(where), [3] * len(where.size))
    spline.SetParameters(np.random.default_rng(seed).normal(0, size, spline.GetNumberOfParameters()))
    return sitk.CompositeTransform([linear, spline])


def field_of(transform, where):
    geometry = where.size, where.origin, where.spacing, where.direction
    return sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry)


def largest_gap(first, second, points):
    return np.linalg.norm(map_points(first, points) - map_points(second, points), axis=1).max()
