"""The manual's pictures of the three panels, taken in the application on a screen of 1600 by 1100 or more.

scripts/test-in-slicer PATH Testing/Benchmarks/slicer_screenshots.py
"""

import numpy as np
import qt
import slicer
from PIL import Image

from Testing.InSlicer.launching import ROOT
from Testing.scene.conftest import host  # noqa: F401

SIZE, PANEL_WIDTH = (1320, 860), 470
LAYOUTS = slicer.vtkMRMLLayoutNode


def opened(user, name):
    window = slicer.util.mainWindow()
    window.resize(*SIZE)
    slicer.util.setDataProbeVisible(False)
    slicer.util.setStatusBarVisible(False)
    slicer.util.setApplicationLogoVisible(False)
    panel = user.panel(name)
    window.resizeDocks([slicer.util.findChild(window, "PanelDockWidget")], [PANEL_WIDTH], qt.Qt.Horizontal)
    slicer.app.processEvents()
    user.click(panel, panel.ui.sampleButton)
    return panel


def save(name):
    path = ROOT / "Resources" / "Screenshots" / f"{name}.png"
    for _ in range(5):  # Wrapped labels settle their height one level of layout at a time.
        slicer.app.processEvents()
    slicer.util.forceRenderAllViews()
    assert slicer.util.mainWindow().grab().save(str(path))
    Image.open(path).convert("RGB").save(path, optimize=True)


def test_regselect(host):  # noqa: F811
    panel = opened(host, "RegSelect")
    slicer.app.layoutManager().setLayout(LAYOUTS.SlicerLayoutSideBySideView)
    host.click(panel, panel.ui.registerButton)
    host.choose(panel, panel.ui.view, "checkerboard")
    slicer.util.resetSliceViews()
    save("regselect")


def test_mstsequence(host):  # noqa: F811
    panel = opened(host, "MSTSequence")
    host.click(panel, panel.ui.alignButton)
    host.click(panel, panel.ui.motionButton)
    slicer.app.layoutManager().setLayout(LAYOUTS.SlicerLayoutConventionalPlotView)
    panel.logic.showFrame(39)
    slicer.app.processEvents()
    stored = panel.logic.stored
    for name, sequence in (("Red", stored.input), ("Green", stored.aligned)):
        logic = slicer.app.layoutManager().sliceWidget(name).sliceLogic()
        logic.GetSliceCompositeNode().SetBackgroundVolumeID(stored.proxy(sequence).GetID())
        logic.GetSliceNode().SetOrientation("Axial")
        logic.FitSliceToBackground()
    save("mstsequence-panel")


def test_landmarkerror(host):  # noqa: F811
    panel = opened(host, "LandmarkError")
    targets = slicer.util.arrayFromMarkupsControlPoints(panel.logic.result.ellipsoidsNode, world=True)
    widget = slicer.app.layoutManager().threeDWidget(0)
    widget.mrmlViewNode().SetBoxVisible(False)
    widget.mrmlViewNode().SetAxisLabelsVisible(False)
    middle, camera = targets[1:].mean(axis=0), widget.threeDView().cameraNode()
    camera.SetFocalPoint(middle + np.array([0, -8, -3]))
    camera.SetPosition(middle + np.array([-60, -150, 30]))
    camera.SetViewUp(0, 0, 1)
    camera.ResetClippingRange()
    panel.ui.targetTable.selectRow(3)
    slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode().SetFieldOfView(30, 26, 1)
    save("landmarkerror")
