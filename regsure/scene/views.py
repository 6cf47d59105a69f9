"""What the slice views show."""

import slicer

from regsure.scene.task import Node


def show_volumes(background: Node, foreground: Node = None, *, opacity: float = 0.5, fit: bool = False) -> None:
    """Put volumes in every slice view. With `fit`, turn the views to the background's planes and fill them with it."""
    slicer.util.setSliceViewerLayers(background=background, foreground=foreground, foregroundOpacity=opacity)
    logics = slicer.app.applicationLogic().GetSliceLogics()
    if fit and logics is not None:
        for logic in logics:
            if 1 in background.GetImageData().GetDimensions():  # An oblique slice would show as a line.
                logic.GetSliceNode().RotateToVolumePlane(background)
            logic.FitSliceToBackground()


def shows(volume: Node) -> bool:
    """Whether the volume is the background of a slice view."""
    layers = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    return volume is not None and any(layer.GetBackgroundVolumeID() == volume.GetID() for layer in layers)
