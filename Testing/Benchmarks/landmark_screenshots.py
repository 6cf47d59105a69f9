"""The manual's pictures of LandmarkError on its sample: python -m Testing.Benchmarks.landmark_screenshots"""

import numpy as np
from PIL import Image

from Testing.Benchmarks.slicer_screenshots import WIDTH
from Testing.SlicerHost.host import ROOT, start

SIDE = 380


def main():
    host = start()
    axial, sagittal = (
        host.slice_view(name, plane, (SIDE, SIDE)) for name, plane in (("Red", "Axial"), ("Yellow", "Sagittal"))
    )
    space, panel = host.three_d_view((2 * SIDE, SIDE)), host.panel("LandmarkError")
    host.click(panel, panel.ui.sampleButton)
    result, settings = panel.logic.result, panel.settings
    targets = np.array([result.ellipsoidsNode.GetNthControlPointPositionWorld(row) for row in range(5)])
    space.node.SetBoxVisible(False)
    space.node.SetAxisLabelsVisible(False)
    space.node.SetBackgroundColor(0.05, 0.07, 0.1)
    space.node.SetBackgroundColor2(0.15, 0.18, 0.25)
    middle, camera = targets[1:].mean(axis=0), space.renderer.GetActiveCamera()
    camera.SetFocalPoint(middle + np.array([0, -8, -3]))
    camera.SetPosition(middle + np.array([-40, -105, 22]))
    camera.SetViewUp(0, 0, 1)
    space.renderer.ResetCameraClippingRange()
    result.ellipsoidsNode.GetDisplayNode().SetTextScale(2.2)
    for node in (settings.fixed, settings.moving):
        node.GetDisplayNode().SetPointLabelsVisibility(False)
        node.GetDisplayNode().SetGlyphScale(1.5)
    above = space.grab()

    result.ellipsoidsNode.GetDisplayNode().SetTextScale(3)
    panel.ui.targetTable.selectRow(3)
    axial.node.SetFieldOfView(20, 20, 1)
    close_up, shown = axial.grab(), host.grab(panel, WIDTH)[: 2 * SIDE]
    host.click(panel, panel.ui.errorMapButton)
    sagittal.logic.FitSliceToBackground()
    picture = np.hstack([shown, np.vstack([above, np.hstack([close_up, sagittal.grab()])])])
    Image.fromarray(picture).save(ROOT / "Resources" / "Screenshots" / "landmarkerror.png", optimize=True)
    host.reset()


if __name__ == "__main__":
    main()
