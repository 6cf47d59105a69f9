"""Ellipsoids in the scene. A point list carries them, and a model that is derived from the list draws them.

A markups glyph cannot be stretched, hence the model. Any list of such points gets one, also a loaded file's.
"""

from functools import cache
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy

from regsure.imaging.points.lists import PointList
from regsure.landmarks.assessment import Assessment
from regsure.landmarks.common.ellipsoid_markups import Description
from regsure.scene.landmarks.markups import fill_list
from regsure.scene.task import Node
from regsure.scene.transforms import FLIP
from regsure.scene.volumes import add_node

_MODEL = "RegSure.EllipsoidModel"  # The role of a list's reference to its model.
_WITHIN = (46, 200, 87)  # Green.
_BEYOND = (240, 64, 56)  # Red.
_NO_ERROR = (0, 80, 60)  # Dark green.
_JUST_BEYOND = (255, 190, 60)  # Yellow.
# The errors, in tolerances, at which the colour table has its purest green and red.
_WITHIN_TONE = 0.99
_BEYOND_TONE = 2.0
_LEAST_RADIUS = 1e-30  # Keeps the normals of a flat ellipsoid finite.
_SCALARS = "Tolerance"
_COLOUR_TABLE = "RegSure.ErrorColours"  # The attribute that marks it.


def write_ellipsoids(node: Node, result: Assessment) -> None:
    regions = result.ellipsoids
    unit = result.fit.unit
    modifying = node.StartModify()
    try:
        fill_list(node, PointList(regions.centers, result.labels))
        for row, (radii, axes) in enumerate(zip(regions.radii.tolist(), FLIP[:3, :3] @ regions.axes, strict=True)):
            description = Description(tuple(radii), unit, regions.confidence, regions.kind, result.tolerance)
            set_ellipsoid(node, row, description, axes)
    finally:
        node.EndModify(modifying)


def set_ellipsoid(node: Node, row: int, description: Description, axes: np.ndarray) -> None:
    """`axes` are the columns of a rotation in RAS."""
    node.SetNthControlPointDescription(row, str(description))
    node.SetNthControlPointOrientationMatrix(row, axes.ravel().tolist())
    node.SetNthControlPointSelected(row, max(description.radii) > description.tolerance)


def model_of(node: Node) -> Node:
    return node.GetNodeReference(_MODEL)


def carries_ellipsoids(node: Node) -> bool:
    if model_of(node) is not None:
        return True
    return node.GetNumberOfControlPoints() > 0 and Description.parse(node.GetNthControlPointDescription(0)) is not None


def draw(node: Node) -> None:
    """Bring the list's model up to date, making it if need be."""
    rows, descriptions = [], []
    for row in range(node.GetNumberOfControlPoints()):
        description = Description.parse(node.GetNthControlPointDescription(row))
        placed = node.GetNthControlPointPositionStatus(row) == node.PositionDefined
        if description and placed and node.GetNthControlPointVisibility(row):
            rows.append(row)
            descriptions.append(description)
    centers = np.array([node.GetNthControlPointPosition(row) for row in rows]).reshape(-1, 3)
    axes = np.array([node.GetNthControlPointOrientationMatrix(row) for row in rows]).reshape(-1, 3, 3)
    radii = np.array([description.radii for description in descriptions]).reshape(-1, 3)
    beyond = [max(description.radii) > description.tolerance for description in descriptions]
    tones = np.where(beyond, _BEYOND_TONE, _WITHIN_TONE).astype(np.float32)
    model = model_of(node) or _add_model(node)
    model.SetAndObserveMesh(_surfaces(centers, radii, axes, tones))
    follow_list(node)


def follow_list(node: Node) -> None:
    """Give the model the list's parent transform and visibility."""
    model = model_of(node)
    if model is not None:
        model.SetAndObserveTransformNodeID(node.GetTransformNodeID())
        model.SetDisplayVisibility(node.GetDisplayNode() is None or node.GetDisplayVisibility())


def style_list(node: Node) -> None:
    """Small crosses that do not hide the ellipsoids. A selected point is one beyond the tolerance."""
    node.SetLocked(True)
    display = node.GetDisplayNode()
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(1.5)
    display.SetColor([value / 255 for value in _WITHIN])
    display.SetSelectedColor([value / 255 for value in _BEYOND])


def error_colours() -> Node:
    """The scene's colour table for errors from none to twice the tolerance, with a step at the tolerance."""
    for node in slicer.util.getNodesByClass("vtkMRMLColorTableNode"):
        if node.GetAttribute(_COLOUR_TABLE):
            return node
    node = slicer.vtkMRMLColorTableNode()
    node.SetName(slicer.mrmlScene.GenerateUniqueName(_("Error colours")))
    node.SetAttribute(_COLOUR_TABLE, "1")
    node.SetTypeToUser()
    node.SetNumberOfColors(256)
    node.GetLookupTable().SetTableRange(0, 255)
    ramps = np.linspace(_NO_ERROR, _WITHIN, 128), np.linspace(_JUST_BEYOND, _BEYOND, 128)
    for index, colour in enumerate((np.vstack(ramps) / 255).tolist()):
        node.SetColor(index, str(index), *colour)
    return slicer.mrmlScene.AddNode(node)


def _add_model(node: Node) -> Node:
    model = add_node("vtkMRMLModelNode", f"{node.GetName()} surfaces")
    node.SetNodeReferenceID(_MODEL, model.GetID())
    model.SetSelectable(False)  # New points would otherwise stick to it.
    model.CreateDefaultDisplayNodes()
    display = model.GetDisplayNode()
    display.SetOpacity(0.5)
    display.SetAmbient(0.12)
    display.SetSpecular(0.5)
    display.SetPower(20)
    display.SetVisibility2D(True)
    display.SetSliceIntersectionThickness(2)
    display.SetActiveScalar(_SCALARS, vtk.vtkAssignAttribute.POINT_DATA)
    display.SetAndObserveColorNodeID(error_colours().GetID())
    display.SetScalarRangeFlag(slicer.vtkMRMLDisplayNode.UseManualScalarRange)
    display.SetScalarRange(0, _BEYOND_TONE)
    display.SetScalarVisibility(True)
    return model


@cache
def _sphere() -> tuple[np.ndarray, np.ndarray]:
    """The corners of a unit sphere's triangles. Its poles lie on the shortest axis, and no ring on its equator."""
    source = vtk.vtkSphereSource()
    source.SetRadius(1)
    source.SetThetaResolution(24)
    source.SetPhiResolution(12)
    source.Update()
    sphere = source.GetOutput()
    corners, triangles = sphere.GetPoints().GetData(), sphere.GetPolys().GetConnectivityArray()
    return vtk_to_numpy(corners).astype(float), vtk_to_numpy(triangles).astype(np.int64)


def _surfaces(centers: np.ndarray, radii: np.ndarray, axes: np.ndarray, tones: np.ndarray) -> Any:
    """One mesh of all ellipsoids: a unit sphere for each, stretched by its radii and turned onto its axes (columns)."""
    corners, triangles = _sphere()
    to_world = axes.transpose(0, 2, 1)
    vertices = (corners * radii[:, None]) @ to_world + centers[:, None]
    normals = (corners / np.maximum(radii, _LEAST_RADIUS)[:, None]) @ to_world
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    first_vertices = len(corners) * np.arange(len(centers), dtype=np.int64)

    points = vtk.vtkPoints()
    points.SetData(numpy_to_vtk(vertices.reshape(-1, 3), deep=True))
    cells = vtk.vtkCellArray()
    cells.SetData(3, numpy_to_vtkIdTypeArray((triangles + first_vertices[:, None]).ravel(), deep=True))
    surfaces = vtk.vtkPolyData()
    surfaces.SetPoints(points)
    surfaces.SetPolys(cells)
    surfaces.GetPointData().SetNormals(numpy_to_vtk(normals.reshape(-1, 3).astype(np.float32), deep=True))
    scalars = numpy_to_vtk(np.repeat(tones, len(corners)), deep=True)
    scalars.SetName(_SCALARS)
    surfaces.GetPointData().SetScalars(scalars)
    return surfaces
