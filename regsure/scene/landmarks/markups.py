"""Markups point lists to and from `PointList`s."""

import json
from collections.abc import Collection, Iterable

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.lists import PointList, from_ras, with_dimensions
from regsure.scene import transforms
from regsure.scene.task import Node
from regsure.scene.volumes import add_node

COLOURS = {"fixed": (0.35, 0.65, 1.0), "moving": (1.0, 0.8, 0.2), "targets": (1.0, 1.0, 1.0)}
_LEFT_OUT = "RegSure.LeftOut"  # An attribute of the fixed list.


def require_markups(node: Node) -> None:
    if not isinstance(node, slicer.vtkMRMLMarkupsNode) or node.GetScene() is None:
        raise InputError(_("A point list in the scene is needed, not {kind}.").format(kind=type(node).__name__))


def points_of(node: Node, without: Collection[Node] = ()) -> PointList:
    """The points where the user sees them, in LPS, leaving out the transform nodes in `without`."""
    count = node.GetNumberOfControlPoints()
    if count and node.GetNthControlPointPositionStatus(count - 1) == node.PositionPreview:
        count -= 1  # It follows the mouse, and is not a point yet.
    positions = np.array([node.GetNthControlPointPosition(row) for row in range(count)]).reshape(count, 3)
    if count and node.GetParentTransformNode() is not None:
        positions = transforms.move_points(transforms.to_world(node, without), positions)
    positions[[node.GetNthControlPointPositionStatus(row) != node.PositionDefined for row in range(count)]] = np.nan
    return PointList(from_ras(positions), tuple(node.GetNthControlPointLabel(row) for row in range(count)))


def add_list(name: str) -> Node:
    """Slicer sends the mouse to the newest list. This one may come while the user is placing points in another."""
    selection = slicer.app.applicationLogic().GetSelectionNode()
    active = slicer.mrmlScene.GetNodeByID(selection.GetActivePlaceNodeID() or "")
    node = add_node("vtkMRMLMarkupsFiducialNode", name)
    slicer.modules.markups.logic().SetActiveList(active if isinstance(active, slicer.vtkMRMLMarkupsNode) else None)
    node.CreateDefaultDisplayNodes()
    return node


def add_landmarks(name: str, role: str) -> Node:
    """A list of "fixed" or "moving" landmarks or of "targets", in that role's colour."""
    node = add_list(name)
    node.GetDisplayNode().SetSelectedColor(COLOURS[role])
    node.GetDisplayNode().SetGlyphScale(1.5)
    node.GetDisplayNode().SetPointLabelsVisibility(role != "moving")
    return node


def start_placing(node: Node) -> None:
    slicer.modules.markups.logic().SetActiveList(node)
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    interaction.SetPlaceModePersistence(1)
    interaction.SetCurrentInteractionMode(interaction.Place)


def stop_placing() -> None:
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    interaction.SetCurrentInteractionMode(interaction.ViewTransform)


def is_placing(node: Node) -> bool:
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    is_active = node is not None and slicer.modules.markups.logic().GetActiveListID() == node.GetID()
    return bool(is_active and interaction.GetCurrentInteractionMode() == interaction.Place)


def fill_list(node: Node, points: PointList) -> None:
    """Make the list hold these points. Those that are already there keep their IDs."""
    positions = from_ras(with_dimensions(points.positions, 3, "points"))
    modifying = node.StartModify()
    try:
        while node.GetNumberOfControlPoints() > len(positions):
            node.RemoveNthControlPoint(node.GetNumberOfControlPoints() - 1)
        for row, position in enumerate(np.nan_to_num(positions).tolist()):
            if row == node.GetNumberOfControlPoints():
                node.AddControlPoint(vtk.vtkVector3d(position))
            node.SetNthControlPointPosition(row, *position)
            node.SetNthControlPointLabel(row, points.name(row).replace("\0", ""))
        for row in np.flatnonzero(np.isnan(positions[:, 0])).tolist():
            node.UnsetNthControlPointPosition(row)
    finally:
        node.EndModify(modifying)


def _keys(node: Node) -> list[str]:
    """What tells each point from the others through deleting and reordering. Old files repeat their IDs."""
    ids = [node.GetNthControlPointID(row) for row in range(node.GetNumberOfControlPoints())]
    if len(set(ids)) == len(ids):
        return ids
    return [f"{id} {node.GetNthControlPointLabel(row)}" for row, id in enumerate(ids)]


def left_out_rows(fixed: Node) -> list[int]:
    keys = set(json.loads(fixed.GetAttribute(_LEFT_OUT) or "[]"))
    return [row for row, key in enumerate(_keys(fixed)) if key in keys] if keys else []


def set_left_out_rows(fixed: Node, rows: Iterable[int]) -> None:
    keys = _keys(fixed)
    fixed.SetAttribute(_LEFT_OUT, json.dumps([keys[row] for row in sorted(rows)]))
