"""SimpleITK transforms (LPS) to and from VTK transforms and transform nodes (RAS)."""

from collections.abc import Collection
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from numpy.typing import ArrayLike
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from regsure.errors import InputError
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node
from regsure.transforms.files import read_transform
from regsure.transforms.formats import hdf5
from regsure.transforms.itk import to_matrix, to_transform

VtkTransform = Any  # A vtkAbstractTransform.

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # From LPS to RAS, and back.
_FIELD_SIZE = 48  # Points along each axis of a field that stands in for a transform.
_FIELD_MARGIN = 0.05  # Around its region, as a part of the longest side.


def array_of(matrix: Any) -> np.ndarray:
    """A vtkMatrix4x4 as an array. Slicer's own function takes too long to call for every frame of a movie."""
    values = [0.0] * 16
    matrix.DeepCopy(values, matrix)
    return np.array(values).reshape(4, 4)


def from_matrix(matrix: np.ndarray) -> VtkTransform:
    transform = vtk.vtkTransform()
    transform.SetMatrix(matrix.ravel().tolist())
    return transform


def _parts(transform: VtkTransform) -> list[VtkTransform]:
    """The simple transforms inside, in the order in which they apply."""
    parts = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, transform)
    found = [parts.GetItemAsObject(index) for index in range(parts.GetNumberOfItems())]
    for part in found:
        part.Update()  # Until then, the inverse of a warp is empty.
    return found


def as_matrix(transform: VtkTransform) -> np.ndarray | None:
    """The 4x4 matrix, or None if the transform is not linear."""
    matrix = np.eye(4)
    for part in _parts(transform):
        if not part.IsA("vtkLinearTransform"):
            return None
        matrix = array_of(part.GetMatrix()) @ matrix
    return matrix


def in_turn(*transforms: VtkTransform) -> VtkTransform:
    """The transforms applied one after another, as a copy that no later change to them affects."""
    parts: list[VtkTransform] = []
    for part in (part for transform in transforms for part in _parts(transform)):
        if part.IsA("vtkLinearTransform"):
            matrix = array_of(part.GetMatrix())
            if parts and parts[-1].IsA("vtkLinearTransform"):
                matrix = matrix @ array_of(parts.pop().GetMatrix())
            parts.append(from_matrix(matrix))
        else:
            parts.append(part.MakeTransform())
            parts[-1].UnRegister(None)
            slicer.vtkMRMLTransformNode.DeepCopyTransform(parts[-1], part)
    if len(parts) == 1:
        return parts[0]
    whole = vtk.vtkGeneralTransform() if parts else vtk.vtkTransform()
    whole.PostMultiply()
    for part in parts:
        whole.Concatenate(part)
    return whole


def inverse(transform: VtkTransform) -> VtkTransform:
    copy = in_turn(transform)
    copy.Inverse()
    return in_turn(copy)


def move_points(transform: VtkTransform, points: ArrayLike) -> np.ndarray:
    """Apply a transform to (n, 3) points."""
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.asarray(points, float).reshape(-1, 3), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return np.array(vtk_to_numpy(after.GetData()))


def require_transform(node: Node) -> None:
    if not isinstance(node, slicer.vtkMRMLTransformNode):
        raise InputError(_("A transform node is needed, not {kind}.").format(kind=type(node).__name__))


def parents(node: Node) -> list[Node]:
    """The transform nodes above a node, nearest first."""
    parent = node.GetParentTransformNode()
    return [] if parent is None else [parent, *parents(parent)]


def to_world(node: Node, without: Collection[Node] = ()) -> VtkTransform:
    """From a node's own coordinates to the world, leaving out the transform nodes in `without`."""
    return in_turn(*(parent.GetTransformToParent() for parent in parents(node) if parent not in without))


def from_world(transform_node: Node) -> VtkTransform:
    """From the world to the coordinates of what lies under a transform node: fixed points to moving points."""
    return inverse(in_turn(transform_node.GetTransformToParent(), to_world(transform_node)))


def _vector_grid(vectors: np.ndarray, geometry: sitk.Image) -> tuple[Any, Any]:
    """LPS vectors (z, y, x, 3) on an image's grid, as the image and the direction matrix that VTK's warps take."""
    image = vtk.vtkImageData()
    image.SetDimensions(geometry.GetSize())
    image.SetSpacing(geometry.GetSpacing())
    image.SetOrigin(FLIP[:3, :3] @ geometry.GetOrigin())
    image.GetPointData().SetScalars(numpy_to_vtk(vectors.reshape(-1, 3) @ FLIP[:3, :3], deep=True))
    direction = np.eye(4)
    direction[:3, :3] = FLIP[:3, :3] @ np.reshape(geometry.GetDirection(), (3, 3))
    return image, slicer.util.vtkMatrixFromArray(direction)


def to_vtk(transform: sitk.Transform) -> VtkTransform:
    """The same mapping in RAS. As a node's FromParent transform, it places the moving image on the fixed one."""
    transform = transform.Downcast()
    if transform.GetDimension() != 3:
        raise InputError("Slicer needs a 3D transform. Register the images as single-slice volumes.")
    if transform.IsLinear():
        return from_matrix(FLIP @ to_matrix(transform) @ FLIP)
    if isinstance(transform, sitk.CompositeTransform):  # ITK applies the last one first.
        count = transform.GetNumberOfTransforms()
        return in_turn(*(to_vtk(transform.GetNthTransform(index)) for index in reversed(range(count))))
    if isinstance(transform, sitk.BSplineTransform):
        images = transform.GetCoefficientImages()
        grid, direction = _vector_grid(np.stack([sitk.GetArrayFromImage(image) for image in images], -1), images[0])
        warp = slicer.vtkOrientedBSplineTransform()
        warp.SetBorderModeToZero()
        warp.SetCoefficientData(grid)
    else:
        field = transform.GetDisplacementField()
        grid, direction = _vector_grid(sitk.GetArrayViewFromImage(field), field)
        warp = slicer.vtkOrientedGridTransform()
        warp.SetInterpolationModeToLinear()
        warp.SetDisplacementGridData(grid)
    warp.SetGridDirectionMatrix(direction)
    return warp


def set_from_parent(node: Node, transform: VtkTransform) -> None:
    """Make `transform`, which maps fixed points to moving points, the content of a transform node."""
    matrix = as_matrix(transform)
    if matrix is None:
        node.SetAndObserveTransformFromParent(in_turn(transform))
    else:  # Slicer's sliders edit the ToParent matrix.
        node.SetAndObserveTransformToParent(from_matrix(np.linalg.inv(matrix)))


def interpolate_linearly(node: Node) -> None:
    """Slicer reads every saved field as cubic. That is not the mapping which was proved not to fold, and judged."""
    parts = (part for part in _parts(node.GetTransformFromParent()) if part.IsA("vtkGridTransform"))
    if cubic := [part for part in parts if part.GetInterpolationMode() != vtk.VTK_LINEAR_INTERPOLATION]:
        for part in cubic:
            part.SetInterpolationModeToLinear()
        set_from_parent(node, node.GetTransformFromParent())


def to_sitk(transform: VtkTransform, region: np.ndarray) -> sitk.Transform:
    """The same mapping in LPS. One that ITK cannot express is sampled in the box around the RAS points `region`."""
    matrix = as_matrix(transform)
    if matrix is not None:
        return to_transform(FLIP @ matrix @ FLIP, 3)
    if all(part.IsA("vtkLinearTransform") or _is_plain_spline(part) for part in _parts(transform)):
        node, writer = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode()
        node.SetAndObserveTransformFromParent(in_turn(transform))
        with scratch_folder() as folder:
            writer.SetFileName(str(folder / "transform.h5"))
            if writer.WriteData(node):
                hdf5.seal(folder / "transform.h5")
                return read_transform(folder / "transform.h5")
    return _sampled(transform, region)


def _is_plain_spline(part: VtkTransform) -> bool:
    if not part.IsA("vtkOrientedBSplineTransform"):
        return False
    bulk = part.GetBulkTransformMatrix()
    return not part.GetInverseFlag() and (bulk is None or bulk.IsIdentity())


def _sampled(transform: VtkTransform, region: np.ndarray) -> sitk.Transform:
    corners = region @ FLIP[:3, :3]
    margin = _FIELD_MARGIN * np.ptp(corners, axis=0).max()
    axes = np.linspace(corners.min(axis=0) - margin, corners.max(axis=0) + margin, _FIELD_SIZE).T
    points = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], axis=-1)
    moved = move_points(transform, points @ FLIP[:3, :3]).reshape(points.shape) @ FLIP[:3, :3]
    field = sitk.GetImageFromArray(moved - points, isVector=True)
    field.SetOrigin(axes[:, 0].tolist())
    field.SetSpacing((axes[:, 1] - axes[:, 0]).tolist())
    return sitk.DisplacementFieldTransform(field)
