"""Small smooth volumes for the engine's tests."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regsure.imaging.pyramid import smooth
from regsure.imaging.volume import Volume


def blobs(dimension, seed=0, side=None, sigma=3.0):
    """Smooth random texture from about 0 to 100, on an oblique grid of unequal spacings."""
    shape = (side or 36,) * 3 if dimension == 3 else (1, side or 120, side or 120)
    voxels = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma, mode="wrap")
    return Volume(
        (50 + 15 * voxels / voxels.std()).astype(np.float32), pose(dimension, 30, 4) @ np.diag([1, 1.2, 1, 1])
    )


def pose(dimension, degrees, millimetres):
    """A rigid 4x4 matrix that keeps a 2D image in its plane."""
    axis, heading = ([0, 0, 1], [0.6, -0.8, 0]) if dimension == 2 else ([2 / 3, -1 / 3, 2 / 3], [0.6, 0, -0.8])
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(np.multiply(axis, degrees), degrees=True).as_matrix()
    matrix[:3, 3] = np.multiply(heading, millimetres)
    return matrix


def moved(volume, matrix, tone=lambda voxels: voxels):
    """The same anatomy where `matrix` sends it."""
    return Volume(tone(volume.voxels).astype(np.float32), matrix @ volume.to_world)


def texture(shape, spacing, seed=0, blur_mm=3.0):
    return smooth(Volume.from_array(np.random.default_rng(seed).normal(size=shape), spacing), blur_mm)


def push_at(points, centre, push, width):
    """A Gaussian bump of displacement."""
    return np.exp(-0.5 * (np.linalg.norm(points - centre, axis=-1, keepdims=True) / width) ** 2) * push


def pushed(image, centre, push, width):
    """Each point of this 3D image shows what lay `push_at` that point from it."""
    points = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat64, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    )
    field = sitk.GetImageFromArray(push_at(sitk.GetArrayFromImage(points), centre, push, width))
    field.CopyInformation(image)
    return sitk.Resample(image, sitk.DisplacementFieldTransform(field), useNearestNeighborExtrapolator=True)
