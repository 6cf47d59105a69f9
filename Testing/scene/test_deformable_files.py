"""Slicer's own reader and inverse, on the files that deformable results are saved as."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from regsure.scene.task import run
from regsure.scene.worker.client import worker
from regsure.transforms.chains.inversion import inverted
from regsure.transforms.files import write_transform
from regsure.transforms.itk import map_points
from Testing.support import worker_calls
from Testing.support.handover import FIELD
from Testing.support.scene import FLIP
from Testing.support.splines import GRIDS, random_field, random_points, random_spline, through
from Testing.support.transforms import grid, points_in


def loaded(transform, path):
    write_transform(transform, path)
    run(worker.call(worker_calls.write_again, path=str(path)))
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformStorageNode")
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return node


def in_slicer(mapping, points):
    return np.array([mapping.TransformPoint(point) for point in points * FLIP]) * FLIP


def test_slicer_and_itk_read_a_compressed_field_and_its_inverse(host, tmp_path):
    points, path = points_in(grid()), tmp_path / "transform.h5"
    for transform in FIELD, inverted(FIELD):
        node, expected = loaded(transform, path), map_points(transform, points)
        np.testing.assert_allclose(in_slicer(node.GetTransformFromParent(), points), expected, atol=0.05)
        np.testing.assert_array_equal(map_points(sitk.ReadTransform(path), points), expected)
    sitk.WriteTransform(transform, tmp_path / "plain.h5")
    assert path.stat().st_size < (tmp_path / "plain.h5").stat().st_size / 4


@pytest.mark.parametrize("kind", GRIDS)
@pytest.mark.parametrize("make", [random_spline, random_field])
def test_slicer_loads_inverts_and_hardens_a_saved_deformation_inside_and_outside_the_image(host, make, kind, tmp_path):
    transform = make(kind, amplitude=3, shift=12).sealed().to_itk()
    node = loaded(transform, tmp_path / "transform.h5")
    fixed = np.vstack([random_points(kind), random_points(kind, margin=1)])
    moving, by_itk = in_slicer(node.GetTransformFromParent(), fixed), through(transform, fixed)
    if make is random_field:  # Slicer's reader interpolates a field by cubics, and ITK linearly.
        gaps = np.linalg.norm(moving - by_itk, axis=1)
        assert np.median(gaps[:200]) < 0.1
        assert gaps.max() < 1  # A sixth of the widest node spacing, where the field fades out.
    else:
        np.testing.assert_allclose(moving, by_itk, atol=1e-4)
    np.testing.assert_allclose(in_slicer(node.GetTransformToParent(), moving), fixed, atol=0.05)
    points = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    slicer.util.updateMarkupsControlPointsFromArray(points, moving[:10] * FLIP)
    points.SetAndObserveTransformNodeID(node.GetID())
    assert points.HardenTransform()
    np.testing.assert_allclose(slicer.util.arrayFromMarkupsControlPoints(points) * FLIP, fixed[:10], atol=0.05)
