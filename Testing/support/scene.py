"""Nodes for tests, and measurements in world coordinates that go through Slicer alone."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from regsure.scene import transforms, volumes

FLIP = np.array([-1.0, -1.0, 1.0])


def scratch_files():
    return list(Path(slicer.app.temporaryPath).glob("regsure-*"))


def scene_state():
    """Which nodes there are, and the parent of each."""
    return {node.GetID(): node.GetNodeReferenceID("transform") for node in slicer.mrmlScene.GetNodes()}


def rigid(degrees=(12, -8, 20), shift=(15, -25, 10)):
    return sitk.Euler3DTransform((0, 0, 0), *np.radians(degrees).tolist(), [float(value) for value in shift])


def bend(millimetres=4.0, seed=0):
    """A smooth B-spline on an oblique grid that covers any sample with room to spare."""
    spline = sitk.BSplineTransform(3)
    turn = rigid(shift=(0, 0, 0))
    spline.SetTransformDomainDirection(turn.GetMatrix())
    spline.SetTransformDomainOrigin(turn.TransformPoint((-300.0, -300.0, -300.0)))
    spline.SetTransformDomainPhysicalDimensions((600, 600, 600))
    spline.SetTransformDomainMeshSize((7, 6, 8))
    spline.SetParameters(np.random.default_rng(seed).normal(0, 2 * millimetres, len(spline.GetParameters())).tolist())
    return spline


def add_transform(transform, name="Parent", *children):
    node = volumes.add_node("vtkMRMLTransformNode", name)
    transforms.set_from_parent(node, transforms.to_vtk(transform))
    for child in children:
        child.SetAndObserveTransformNodeID(node.GetID())
    return node


def add_points(points_lps, name="Points"):
    node = volumes.add_node("vtkMRMLMarkupsFiducialNode", name)
    slicer.util.updateMarkupsControlPointsFromArray(node, np.asarray(points_lps) * FLIP)
    return node


def in_world(node, points_lps):
    """Where Slicer shows points of a node's own space, in LPS."""
    mapping = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, mapping)
    return np.array([mapping.TransformPoint(point) for point in np.asarray(points_lps) * FLIP]) * FLIP


def add_pair(pair):
    return volumes.add_volume(pair.fixed, "Fixed"), volumes.add_volume(pair.moving, "Moving")


def world_error(pair, fixed, moving):
    """The mean distance between where the same anatomy of the two volumes appears."""

    def in_space(points):
        return np.pad(points[:60], ((0, 0), (0, 3 - points.shape[1])))

    apart = in_world(fixed, in_space(pair.fixed_points)) - in_world(moving, in_space(pair.moving_points))
    return np.linalg.norm(apart, axis=1).mean()


def panel_with_pair(host, pair):
    """RegSelect's panel, with the pair added to the scene and chosen."""
    panel = host.panel("RegSelect")
    for selector, node in zip((panel.ui.fixed, panel.ui.moving), add_pair(pair), strict=True):
        selector.setCurrentNode(node)
    return panel
