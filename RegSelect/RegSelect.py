"""RegSelect: register two volumes, with the method chosen for you and a verdict on the result."""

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
from regsure.scene.regselect.reopening import restore_when_opened  # noqa: E402

_LOGIC = "regsure.scene.regselect.logic:RegSelectLogic"
RegSelectWidget = module.made_when_called("regsure.scene.regselect.widget:RegSelectWidget")
__getattr__ = module.imported_when_asked(_LOGIC)


class RegSelect(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        summary = _(
            "Choose a fixed and a moving volume and press Register. RegSelect picks the method, places the moving "
            "volume under the resulting transform, and says how far the result can be trusted."
        )
        module.describe(self, _("RegSelect"), summary, "RegSelect head pair", _LOGIC)
        module.once_started(restore_when_opened)


class RegSelectTest(module.SelfTest):
    def test_sample_is_aligned_in_the_world(self) -> None:
        import numpy as np

        from regsure.scene.regselect.logic import RegSelectLogic, sample_pair

        self.delayDisplay("Registering the sample pair")
        logic = RegSelectLogic()
        fixed, moving = logic.loadSample()
        result = logic.register(fixed, moving, resample=True, history=False)
        self.assertEqual(result.verdict, "reliable")
        self.assertIs(moving.GetParentTransformNode(), result.transformNode)
        self.assertEqual(result.volumeNode.GetImageData().GetDimensions(), fixed.GetImageData().GetDimensions())

        pair = sample_pair()
        to_ras = np.array([-1, -1, 1])
        marks = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "Moving landmarks")
        slicer.util.updateMarkupsControlPointsFromArray(marks, pair.moving_landmarks * to_ras)
        marks.SetAndObserveTransformNodeID(result.transformNode.GetID())
        seen = slicer.util.arrayFromMarkupsControlPoints(marks, world=True)
        self.assertLess(np.linalg.norm(seen - pair.fixed_landmarks * to_ras, axis=1).mean(), 1.0)

        logic.undo()
        self.assertIsNone(moving.GetParentTransformNode())
        self.delayDisplay("Test passed")
