"""What the RegSelect panel holds."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from regsure.scene.regselect.guides import GuideNodes
from regsure.scene.settings import Reference, References, Settings, Value
from regsure.scene.task import Node


def _placed(points: Node) -> int:
    return 0 if points is None else int(points.GetNumberOfDefinedControlPoints())


class RegSelectSettings(Settings):
    """An empty string, and a tolerance or an error of 0, leave the choice to RegSure."""

    fixed = Reference()
    moving = Reference()
    model = Value("rigid")
    target = Reference()
    targetIn = Value("fixed")
    targetSegment = Value("")  # Its ID, if the target is a segmentation. Without one, the visible segments count.
    fixedLandmarks = Reference()
    movingLandmarks = Reference()
    landmarkError = Value(0.0)
    sharedFrame = Value("auto")
    stiffness = Value(1.0)
    keepVolume = Reference()
    fixedLabels = Reference()
    movingLabels = Reference()
    effort = Value("standard")
    strategy = Value("")
    tolerance = Value(0.0)
    fixedModality = Value("")
    movingModality = Value("")
    fixedMask = Reference()
    movingMask = Reference()
    initial = Reference()
    outputTransform = Reference()
    carry = References()
    resample = Value(False)
    outputVolume = Reference()
    selector = Value("")
    selectorFile = Value("")
    edgeForest = Value("")
    movingEdgeForest = Value("")
    ranked = References()
    checked = Reference()
    fixedStructures = Reference()
    movingStructures = Reference()
    reviewLevel = Value("")
    reviewNote = Value("")
    reviewer = Value("")
    reviewIdentity = Value(False)
    view = Value("overlay")
    exportFormat = Value("field")
    comparison = Reference()  # The volume that the views other than the overlay show.
    result = Reference()  # The node of the latest StoredRegistration.
    check = Reference()  # The node of a StoredCheck, if it is later than that registration.
    ranking = Reference()  # The node of the latest StoredRanking.

    def lack_of_inputs(self) -> str:
        if self.fixed is None or self.moving is None:
            return str(_("Choose a fixed and a moving volume, or load the sample."))
        return str(_("Choose two different volumes.")) if self.fixed is self.moving else ""

    def obstacle(self) -> str:
        """Why these settings cannot be registered, if so."""
        if bool(self.fixedModality) != bool(self.movingModality):
            return str(_("Under Options, give both modalities or neither."))
        fixed_points, moving_points = map(_placed, (self.fixedLandmarks, self.movingLandmarks))
        if bool(fixed_points) != bool(moving_points):
            return str(_("Place the same points on both volumes, or choose no points."))
        if self.model == "deformable" and bool(self.fixedLabels) != bool(self.movingLabels):
            return str(_("Under Deformation, give labels for both volumes or for neither."))
        if self.selector == "file" and not self.selectorFile:
            return str(_("Under Research options, choose the selector's file."))
        return self.lack_of_inputs()

    def segments(self) -> dict[str, str]:
        """The names of the target's segments, by their IDs."""
        if not isinstance(self.target, slicer.vtkMRMLSegmentationNode):
            return {}
        segmentation = self.target.GetSegmentation()
        return {one: segmentation.GetSegment(one).GetName() for one in segmentation.GetSegmentIDs()}

    def _guides(self) -> dict[str, Any]:
        is_segment = self.targetSegment in self.segments()
        options = {f"{self.targetIn}_target": (self.target, self.targetSegment) if is_segment else self.target}
        if _placed(self.fixedLandmarks):
            options["landmarks"] = self.fixedLandmarks, self.movingLandmarks
            options["landmark_error_mm"] = self.landmarkError or None
        if self.model == "deformable":
            options |= {"stiffness": self.stiffness, "keep_volume": self.keepVolume}
            options |= {"fixed_labels": self.fixedLabels, "moving_labels": self.movingLabels}
        return options | {"shared_frame": self.sharedFrame}

    def checkGuides(self) -> GuideNodes:
        """What a check is measured and judged by."""
        names = ("fixed_target", "moving_target", "landmarks")
        marks = {name: value for name, value in self._guides().items() if name in names}
        structures = {"fixed_labels": self.fixedStructures, "moving_labels": self.movingStructures}
        return GuideNodes(**marks, **structures, **self.masks())

    def masks(self) -> dict[str, Node]:
        return {"fixed_mask": self.fixedMask, "moving_mask": self.movingMask}

    def forests(self) -> list[str]:
        """None, one for both volumes, or one for each."""
        return [path for path in (self.edgeForest, self.movingEdgeForest) if path and self.edgeForest]

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `RegSelectLogic.register`."""
        return {
            **self._guides(),
            "model": self.model,
            "effort": self.effort,
            "strategy": self.strategy or None,
            "tolerance_mm": self.tolerance or None,
            "modalities": (self.fixedModality, self.movingModality) if self.fixedModality else None,
            **self.masks(),
            "initial": self.initial,
            "selector": self.selectorFile if self.selector == "file" else self.selector or None,
            "edge_model": self.forests(),
            "carry": [node for node in self.carry if node is not self.fixed],
            "resample": self.resample,
            "outputTransform": self.outputTransform,
            "outputVolume": self.outputVolume if self.resample else None,
        }
