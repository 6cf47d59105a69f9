"""Starts the live fit and the ellipsoids when a scene first needs them, so that no other session pays for them."""

import slicer

from regsure.scene.landmarks import MODULE
from regsure.scene.landmarks.watching import Watch
from regsure.scene.task import Node


def _may_carry_ellipsoids(points: Node) -> bool:
    """An ellipsoid is kept in its point's description."""
    return points.GetNumberOfControlPoints() > 0 and bool(points.GetNthControlPointDescription(0))


def wake_when_needed() -> None:
    scene = slicer.mrmlScene

    def look(caller: Node) -> None:
        if scene.IsBatchProcessing():
            return
        lists = slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
        points.only(lists)
        if scene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode") or any(map(_may_carry_ellipsoids, lists)):
            from regsure.scene.landmarks.live import follower

            points.only(())
            nodes.only(())
            follower()

    points = Watch((slicer.vtkMRMLMarkupsNode.PointAddedEvent, slicer.vtkMRMLMarkupsNode.PointModifiedEvent), look)
    nodes = Watch((scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent), look)
    nodes.add(scene)
    look(scene)
