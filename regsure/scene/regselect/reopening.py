"""Gives the results in a reopened scene their own interpolation back, also if RegSelect is never visited."""

from typing import Any

import slicer


def _restore(*event: Any) -> None:
    nodes = slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")
    # The test is on stored names, so that a scene without a result imports nothing.
    for node in [node for node in nodes if node.GetParameter("archive") and node.GetNodeReference("corrections")]:
        from regsure.scene.regselect.stored import StoredRegistration
        from regsure.scene.transforms import interpolate_linearly

        for correction in StoredRegistration(node).corrections:
            interpolate_linearly(correction)


def restore_when_opened() -> None:
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, _restore)
    _restore()
