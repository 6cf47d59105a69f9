"""A MultiVolume or a diffusion volume keeps its time points as components. They are aligned as a sequence."""

import numpy as np
import slicer
from slicer.i18n import tr as _

from regsure.scene import volumes
from regsure.scene.placement import set_parent
from regsure.scene.task import Node, Steps, counting


def as_sequence(node: Node) -> Steps[Node]:
    """A copy of the volume's time points, not yet in the scene."""
    voxels = volumes.voxels_of(node.GetImageData())
    count = voxels.shape[3]
    sequence = slicer.vtkMRMLSequenceNode()
    sequence.SetName(slicer.mrmlScene.GenerateUniqueName(_("{name} frames").format(name=node.GetName())))
    labels = (node.GetAttribute("MultiVolume.FrameLabels") or "").split(",")
    # A sequence sorts its frames by their index, so labels that fall or repeat, as b-values do, cannot be one.
    if len(labels) == count and np.all(np.diff(np.array(labels, float)) > sequence.GetNumericIndexValueTolerance()):
        sequence.SetIndexName(node.GetAttribute("MultiVolume.FrameIdentifyingDICOMTagName") or "time")
        sequence.SetIndexUnit(node.GetAttribute("MultiVolume.FrameIdentifyingDICOMTagUnits") or "")
    else:
        labels = [str(index) for index in range(count)]
        sequence.SetIndexName("frame")
        sequence.SetIndexUnit("")
    frame = slicer.vtkMRMLScalarVolumeNode()
    frame.SetName(sequence.GetName())
    for index, step in enumerate(counting(count, _("Reading the frames"))):
        yield step
        volumes.fill_volume(frame, np.ascontiguousarray(voxels[..., index]), volumes.ijk_to_ras(node), copy=False)
        sequence.SetDataNodeAtValue(frame, labels[index].strip())
    return sequence


def show_like(sequence: Node, browser: Node, original: Node) -> None:
    """Add the copy to the scene and to a browser, where the original is seen."""
    slicer.mrmlScene.AddNode(sequence)
    browser.AddSynchronizedSequenceNode(sequence)
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    proxy = browser.GetProxyNode(sequence)
    set_parent(proxy, original.GetParentTransformNode())
    if original.GetDisplayNode() is not None:
        volumes.set_window(
            proxy, original.GetDisplayNode().GetWindowLevelMin(), original.GetDisplayNode().GetWindowLevelMax()
        )
