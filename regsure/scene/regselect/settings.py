"""What the RegSelect panel holds."""

from typing import Any

from slicer.i18n import tr as _

from regsure.scene.settings import Reference, References, Settings, Value


class RegSelectSettings(Settings):
    """An empty string, and a tolerance of 0, leave the choice to RegSure."""

    fixed = Reference()
    moving = Reference()
    model = Value("rigid")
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
    view = Value("overlay")
    exportFormat = Value("field")
    comparison = Reference()  # The volume that the views other than the overlay show.
    result = Reference()  # The node of the latest StoredRegistration.
    ranking = Reference()  # The node of the latest StoredRanking.

    def lack_of_inputs(self) -> str:
        if self.fixed is None or self.moving is None:
            return str(_("Choose a fixed and a moving volume, or load the sample."))
        return str(_("Choose two different volumes.")) if self.fixed is self.moving else ""

    def obstacle(self) -> str:
        """Why these settings cannot be registered, if so."""
        if bool(self.fixedModality) != bool(self.movingModality):
            return str(_("Under Options, give both modalities or neither."))
        if self.selector == "file" and not self.selectorFile:
            return str(_("Under Trained models, choose the selector's file."))
        return self.lack_of_inputs()

    def forests(self) -> list[str]:
        """None, one for both volumes, or one for each."""
        return [path for path in (self.edgeForest, self.movingEdgeForest) if path and self.edgeForest]

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `RegSelectLogic.register`."""
        return {
            "model": self.model,
            "effort": self.effort,
            "strategy": self.strategy or None,
            "tolerance_mm": self.tolerance or None,
            "modalities": (self.fixedModality, self.movingModality) if self.fixedModality else None,
            "fixed_mask": self.fixedMask,
            "moving_mask": self.movingMask,
            "initial": self.initial,
            "selector": self.selectorFile if self.selector == "file" else self.selector or None,
            "edge_model": self.forests(),
            "carry": [node for node in self.carry if node is not self.fixed],
            "resample": self.resample,
            "outputTransform": self.outputTransform,
            "outputVolume": self.outputVolume if self.resample else None,
        }
