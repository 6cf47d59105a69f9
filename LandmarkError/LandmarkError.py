"""LandmarkError: register two lists of landmarks, and see the error at any target."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Slicer adds a module's own folder to the path. In a source checkout, the package lies one level above it.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "regsure").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from regsure.scene import module  # noqa: E402
from regsure.scene.landmarks.waking import wake_when_needed  # noqa: E402

_LOGIC = "regsure.scene.landmarks.logic:LandmarkErrorLogic"
LandmarkErrorWidget = module.made_when_called("regsure.scene.landmarks.widget:LandmarkErrorWidget")
__getattr__ = module.imported_when_asked(_LOGIC)


class LandmarkError(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        summary = _(
            "Place matching points in two images, and targets in either. The fit follows as you drag them, and an "
            "ellipsoid at each target shows where it may truly be."
        )
        module.describe(self, _("LandmarkError"), summary, "LandmarkError head", _LOGIC)
        # Saved scenes and ellipsoid files come alive without a visit to the panel.
        module.once_started(wake_when_needed)


class LandmarkErrorTest(module.SelfTest):
    def test_sample_targets_lie_in_ellipsoids_that_follow_the_points(self) -> None:
        import numpy as np

        from regsure.landmarks.sample import make_sample
        from regsure.scene.landmarks.logic import LandmarkErrorLogic

        self.delayDisplay("Fitting the sample landmarks")
        logic = LandmarkErrorLogic()
        result = logic.loadSample()
        self.assertEqual(result.model, "rigid")
        self.assertTrue(result.assessment.ellipsoids.contains(make_sample().true_targets.positions).all())
        self.assertGreater(result.modelNode.GetPolyData().GetNumberOfCells(), 0)
        centers = slicer.util.arrayFromMarkupsControlPoints(result.ellipsoidsNode, world=True)
        targets = slicer.util.arrayFromMarkupsControlPoints(logic.settings.targets, world=True)
        self.assertLess(np.abs(centers - targets).max(), 1e-6)

        self.delayDisplay("Moving a landmark 10 mm")
        x, y, z = logic.settings.moving.GetNthControlPointPosition(5)
        logic.settings.moving.SetNthControlPointPosition(5, x + 10, y, z)
        self.assertEqual(logic.result.statuses[5], "outlier")
        self.assertGreater(logic.result.error, 1.5 * result.error)
        logic.leaveOut(5)
        self.assertLess(logic.result.error, 1.5 * result.error)
        self.delayDisplay("Test passed")
