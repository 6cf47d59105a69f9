"""Turns and stretches a list's ellipsoids when its transform is hardened. Slicer moves only their centres."""

from dataclasses import dataclass, replace

import numpy as np
import vtk

from regsure.landmarks.common.ellipsoid_markups import Description
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.scene import transforms
from regsure.scene.landmarks.drawing import set_ellipsoid
from regsure.scene.task import Node
from regsure.scene.transforms import VtkTransform

_SAME_PLACE = 1e-6  # Of the largest coordinate. VTK keeps some points in single precision.


@dataclass(frozen=True)
class ListPose:
    """A list's parent transform and the points below it, at one moment."""

    parent: Node
    centers: np.ndarray  # (n, 3), in the list's own RAS.

    @classmethod
    def of(cls, node: Node) -> "ListPose":
        centers = [node.GetNthControlPointPosition(row) for row in range(node.GetNumberOfControlPoints())]
        return cls(node.GetParentTransformNode(), np.reshape(centers, (-1, 3)))

    def to_world(self) -> VtkTransform:
        transform = vtk.vtkGeneralTransform()
        self.parent.GetTransformToWorld(transform)
        return transform

    def was_hardened_into(self, later: "ListPose") -> bool:
        """No event announces hardening. It shows in that all points jump to where they were in the world."""
        if self.parent is None or self.centers.shape != later.centers.shape:
            return False
        if np.array_equal(self.centers, later.centers):
            return False
        in_world = transforms.move_points(self.to_world(), self.centers)
        return bool(np.abs(later.centers - in_world).max() <= _SAME_PLACE * np.abs(in_world).max())


def harden_ellipsoids(node: Node, before: ListPose) -> None:
    """Give each ellipsoid of the list the shape that it had in the world `before` it was hardened."""
    to_world = before.to_world()
    modifying = node.StartModify()
    try:
        for row, center in enumerate(before.centers):
            description = Description.parse(node.GetNthControlPointDescription(row))
            if description is None:
                continue
            axes = np.reshape(node.GetNthControlPointOrientationMatrix(row), (3, 3))
            region = Ellipsoids(
                centers=center[None],
                radii=np.array([description.radii]),
                axes=axes[None],
                confidence=description.confidence,
                kind=description.kind,
            ).moved(lambda points: transforms.move_points(to_world, points))
            set_ellipsoid(node, row, replace(description, radii=tuple(region.radii[0].tolist())), region.axes[0])
    finally:
        node.EndModify(modifying)
