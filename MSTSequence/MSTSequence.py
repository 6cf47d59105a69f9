"""MSTSequence: align a long 2D or 3D sequence through drift and poor frames."""

import sys
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Slicer adds a module's own folder to the path. In a source checkout, the package lies one level above it.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "regsure").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from regsure.scene import module  # noqa: E402

_LOGIC = "regsure.scene.sequence.logic:MSTSequenceLogic"
MSTSequenceWidget = module.made_when_called("regsure.scene.sequence.widget:MSTSequenceWidget")
__getattr__ = module.imported_when_asked(_LOGIC)


class MSTSequence(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        summary = _(
            "Choose a sequence and press Align. MSTSequence links each frame to those most like it, so that drift "
            "and poor frames do no harm, and gives an aligned sequence, its transforms and the poor frames."
        )
        module.describe(self, _("MSTSequence"), summary, "MSTSequence head series", _LOGIC)


class MSTSequenceTest(module.SelfTest):
    def test_sample_is_aligned_and_its_poor_frames_found(self) -> None:
        from regsure.scene.sequence.logic import MSTSequenceLogic, sample_sequence

        self.delayDisplay("Aligning the sample series")
        logic = MSTSequenceLogic()
        truth = sample_sequence()
        result = logic.align(logic.loadSample())
        self.assertLess(truth.errors(result.anchor, result.transform).max(), 0.5)
        self.assertEqual(result.poor_frames, truth.poor_frames)
        for sequence in (result.sequenceNode, result.transformSequenceNode):
            self.assertEqual(sequence.GetNumberOfDataNodes(), len(truth.frames))
            self.assertTrue(result.browserNode.IsSynchronizedSequenceNode(sequence))
        self.delayDisplay("Test passed")
