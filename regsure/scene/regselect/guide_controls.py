"""The panel's rows for the target, the landmarks and the deformation."""

from functools import partial

import slicer
from slicer.i18n import tr as _

from regsure.scene.landmarks import markups
from regsure.scene.landmarks.watching import Watch
from regsure.scene.panel import Panel

_SIDES = ("fixed", "moving")


class GuideControls:
    def __init__(self, panel: Panel) -> None:
        self._panel, self._segments = panel, [("", "")]
        points, segments = slicer.vtkMRMLMarkupsNode, slicer.vtkSegmentation
        events = [points.PointPositionDefinedEvent, points.PointRemovedEvent]
        events += [segments.SegmentAdded, segments.SegmentRemoved, segments.SegmentModified]
        self._watch = Watch([*events, slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent], self._changed)
        for side in _SIDES:
            panel.onClick(getattr(panel.ui, f"{side}PlaceButton"), partial(self._togglePlacing, side))
        panel.ui.segmentBox.connect("activated(int)", self._chooseSegment)

    def cleanup(self) -> None:
        self._watch.only(())

    def refresh(self) -> None:
        panel, ui, settings = self._panel, self._panel.ui, self._panel.settings
        interaction = slicer.app.applicationLogic().GetInteractionNode()
        self._watch.only([settings.target, settings.fixedLandmarks, settings.movingLandmarks, interaction])
        self._showSegments()
        panel.enable(ui.targetIn, "" if settings.target else _("Choose a target."))
        for side in _SIDES:
            button = getattr(ui, f"{side}PlaceButton")
            button.text = _("Done") if self._isPlacing(side) else _("Place")
            panel.enable(button, "" if getattr(settings, side) else _("Choose the volume first."))
        linear = "" if settings.model == "deformable" else _("Set the model to Deformable.")
        for widget in (ui.stiffness, ui.keepVolume, ui.fixedLabels, ui.movingLabels):
            panel.enable(widget, linear)

    def inferTargetSide(self) -> None:
        """A segmentation or a label map may record the volume that it was drawn on."""
        settings = self._panel.settings
        if target := settings.target:
            role = slicer.vtkMRMLSegmentationNode.GetReferenceImageGeometryReferenceRole()
            drawn_on = target.GetNodeReferenceID(role) or target.GetAttribute("AssociatedNodeID")
            for side in _SIDES:
                if (volume := getattr(settings, side)) and volume.GetID() == drawn_on:
                    settings.targetIn = side

    def stopPlacing(self) -> None:
        if any(map(self._isPlacing, _SIDES)):
            markups.stop_placing()

    def _changed(self, cause: object = None) -> None:
        self._panel.update()

    def _isPlacing(self, side: str) -> bool:
        return markups.is_placing(getattr(self._panel.settings, f"{side}Landmarks"))

    def _togglePlacing(self, side: str) -> None:
        if self._isPlacing(side):
            markups.stop_placing()
        else:
            self._panel.logic.placeLandmarks(side)

    def _showSegments(self) -> None:
        ui, settings = self._panel.ui, self._panel.settings
        segments = [("", _("All visible segments")), *settings.segments().items()]
        if segments != self._segments:
            self._segments = segments
            ui.segmentBox.clear()
            for identifier, name in segments:
                ui.segmentBox.addItem(name, identifier)
        ui.segmentBox.setCurrentIndex(max(0, ui.segmentBox.findData(settings.targetSegment)))
        ui.segmentBox.visible = ui.segmentLabel.visible = len(segments) > 1

    def _chooseSegment(self, index: int) -> None:
        self._panel.settings.targetSegment = self._segments[index][0]
