"""Slicer's own reader and inverse, on the files that deformable results are saved as."""

import numpy as np
import pytest
import slicer

from regsure.transforms.files import write_transform
from Testing.support.scene import FLIP
from Testing.support.splines import GRIDS, random_points, random_spline, through


@pytest.mark.parametrize("kind", GRIDS)
def test_slicer_loads_and_inverts_a_saved_spline_inside_and_outside_the_image(host, kind, tmp_path):
    transform = random_spline(kind, amplitude=3, shift=12).sealed().to_itk()
    write_transform(transform, tmp_path / "transform.h5")
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformStorageNode")
    storage.SetFileName(str(tmp_path / "transform.h5"))
    assert storage.ReadData(node)

    def in_slicer(mapping, points):
        return np.array([mapping.TransformPoint(point) for point in points * FLIP]) * FLIP

    fixed = np.vstack([random_points(kind), random_points(kind, margin=1)])
    moving = through(transform, fixed)
    np.testing.assert_allclose(in_slicer(node.GetTransformFromParent(), fixed), moving, atol=1e-4)
    np.testing.assert_allclose(in_slicer(node.GetTransformToParent(), moving), fixed, atol=0.05)
