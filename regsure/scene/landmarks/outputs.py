"""The nodes that show the fit of two point lists. A hidden node, which the moving list refers to, names them."""

from collections.abc import Sequence

from slicer.i18n import tr as _

from regsure.scene import transforms
from regsure.scene.landmarks import drawing, markups
from regsure.scene.placement import Correction, set_parent
from regsure.scene.settings import Reference, References, Settings, Value
from regsure.scene.task import Node
from regsure.scene.transforms import VtkTransform
from regsure.scene.volumes import add_node

_OUTPUTS = "RegSure.LandmarkOutputs"  # The role of a moving list's references to its outputs.


class Outputs(Settings):
    """Each pair of lists has its own, so that choosing other lists overwrites no earlier result."""

    fixed = Reference()
    moving = Reference()
    transform = Reference()
    ellipsoids = Reference()
    errorMap = Reference()
    resampled = Reference()
    suggestion = Reference()
    movers = References()  # What is under the transform while the images are aligned.
    corrections = References()
    digest = Value("")  # Of the inputs that these nodes show.

    @classmethod
    def find(cls, fixed: Node, moving: Node) -> "Outputs | None":
        for index in range(moving.GetNumberOfNodeReferences(_OUTPUTS)):
            node = moving.GetNthNodeReference(_OUTPUTS, index)
            if node is None:
                continue
            outputs = cls(node)
            if outputs.fixed is fixed and outputs.moving is moving:
                return outputs
        return None

    @classmethod
    def add(cls, fixed: Node, moving: Node) -> "Outputs":
        outputs = cls(add_node("vtkMRMLScriptedModuleNode", "LandmarkError outputs"))
        outputs.fixed, outputs.moving = fixed, moving
        moving.AddNodeReferenceID(_OUTPUTS, outputs.node.GetID())
        return outputs

    @property
    def placements(self) -> list[Node]:
        """The transform nodes that hold the fit. The fit must not see them, or it would chase itself."""
        return self.corrections if self.transform is None else [*self.corrections, self.transform]

    def complete(self) -> None:
        """Make the transform and the list of ellipsoids, if they are missing."""
        if self.transform is None:
            name = _("{moving} to {fixed}").format(moving=self.moving.GetName(), fixed=self.fixed.GetName())
            self.transform = add_node("vtkMRMLTransformNode", name)
        if self.ellipsoids is None:
            self.ellipsoids = markups.add_list(_("Error ellipsoids"))
            drawing.style_list(self.ellipsoids)

    def set_motion(self, fixed_to_moving: VtkTransform) -> None:
        Correction(self.corrections or [self.transform]).set(fixed_to_moving)

    def align(self, movers: Sequence[Node]) -> None:
        """Put these nodes, and no others, under the transform. Call `set_motion` afterwards."""
        if list(movers) == self.movers and self.transform in self.corrections[:1]:
            return
        if self.corrections:
            Correction(self.corrections).remove(keep=self.transform)
            set_parent(self.transform, None)
        for node in self.movers:  # The user may have put one there by hand.
            if node not in movers and node.GetParentTransformNode() is self.transform:
                set_parent(node, None)
        not_under_it = [node for node in movers if self.transform not in transforms.parents(node)]
        name = self.transform.GetName()
        correction = Correction([])
        if not_under_it:
            correction = Correction.create(not_under_it, name, linear=False, into=self.transform)
        correction.apply()
        self.movers = list(movers)
        self.corrections = correction.nodes

    def withdraw(self) -> None:
        """There is no fit any more, so its ellipsoids would mislead."""
        self.outdate("")
        if self.ellipsoids is not None:
            self.ellipsoids.RemoveAllControlPoints()

    def outdate(self, digest: str) -> None:
        """Note the new inputs, and say so in the names of the nodes that do not follow them."""
        if digest != self.digest:
            self.digest = digest
            mark = " " + _("(out of date)")
            for node in (self.errorMap, self.resampled, self.suggestion):
                if node is not None and not node.GetName().endswith(mark):
                    node.SetName(node.GetName() + mark)
