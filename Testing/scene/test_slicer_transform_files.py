"""Whatever Slicer saves for a transform node reads back as the mapping that Slicer applies."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from regsure import read_transform
from regsure.scene import transforms
from regsure.transforms.itk import map_points
from Testing.support.transforms import AFFINE, RAS, bent, field_of, grid, points_in

WIDE = grid((0.3, 0.2, 0.1), size=(20, 20, 20), spacing=(10.0,) * 3)
LANDMARKS = points_in(grid(), 8)
POINTS = np.concatenate([points_in(grid()), LANDMARKS * RAS])


def thin_plate():
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    targets = LANDMARKS + np.random.default_rng(2).normal(0, 2, LANDMARKS.shape)
    for give, positions in (spline.SetSourceLandmarks, LANDMARKS), (spline.SetTargetLandmarks, targets):
        points = vtk.vtkPoints()
        for position in positions:
            points.InsertNextPoint(*position)
        give(points)
    return spline


def spline():
    return transforms.to_vtk(bent(WIDE, size=10).GetNthTransform(1))


def spline_with_bulk():
    transform = spline()
    transform.SetBulkTransformMatrix(transforms.to_vtk(AFFINE).GetMatrix())
    return transform


def field():
    return transforms.to_vtk(sitk.DisplacementFieldTransform(field_of(bent(WIDE), WIDE)))


def mixed():
    return transforms.in_turn(thin_plate(), transforms.to_vtk(AFFINE), transforms.inverse(spline()))


def save(transform, side, path):
    """Returns where Slicer takes POINTS."""
    node, writer = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode()
    getattr(node, f"SetAndObserveTransform{side}")(transform)
    writer.SetFileName(str(path))
    assert writer.WriteData(node)
    return transforms.move_points(node.GetTransformFromParent(), POINTS * RAS) * RAS


@pytest.mark.parametrize(
    ("make", "side", "ending"),
    [
        (thin_plate, "FromParent", "h5"),
        (thin_plate, "ToParent", "tfm"),
        (spline_with_bulk, "FromParent", "h5"),
        (spline_with_bulk, "FromParent", "mat"),
        (field, "FromParent", "nii.gz"),
        (field, "FromParent", "nrrd"),
        (field, "ToParent", "nrrd"),
        (field, "ToParent", "h5"),
        (mixed, "FromParent", "tfm"),
        (mixed, "ToParent", "h5"),
    ],
)
def test_saved_node(host, tmp_path, make, side, ending):
    expected = save(make(), side, path := tmp_path / f"saved.{ending}")
    assert np.linalg.norm(map_points(read_transform(path), POINTS) - expected, axis=1).max() < 0.1


SCRIPT = """
import sys
from pathlib import Path
import numpy as np
import RegSelect, regsure

folder = Path(sys.argv[-1])
for path in folder.glob("*.h5"):
    transform = regsure.read_transform(path)
    np.save(path.with_suffix(".npy"), [transform.TransformPoint(point) for point in np.load(folder / "points.npy")])
sys.exit("numba" in sys.modules or "h5py" in sys.modules)
"""


def test_slicers_own_classes_are_read_in_its_console(host, tmp_path):
    cases = {thin_plate: "FromParent", spline_with_bulk: "FromParent", field: "ToParent", mixed: "ToParent"}
    expected = {make.__name__: save(make(), side, tmp_path / f"{make.__name__}.h5") for make, side in cases.items()}
    np.save(tmp_path / "points.npy", POINTS)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = host.run_script(tmp_path / "script.py", tmp_path)
    assert done.returncode == 0, done.stderr
    for name, points in expected.items():
        assert np.linalg.norm(np.load(tmp_path / f"{name}.npy") - points, axis=1).max() < 0.1
