"""Puts new sequences into a browser, where and how the frames that they came from are shown."""

import slicer
from slicer.i18n import tr as _

from regsure.scene import transforms, volumes
from regsure.scene.placement import set_parent
from regsure.scene.sequence.frames import Frames, browser_of, go_to
from regsure.scene.task import Node

_SAVED_PRECISION = 0.001  # Of an index value in Slicer's default file for linear transforms.


def anchor_parent(frames: Frames, anchor: int, made: list[Node]) -> Node:
    """The transform node under which the anchor is seen. A node that is made for it is added to `made`.

    A parent that changes from frame to frame, such as a tracked probe's, would shake the aligned frames again.
    """
    shown = frames.shown
    browser = browser_of(frames.node)
    if shown is None:
        return None
    if browser is None or not any(browser.IsProxyNodeID(parent.GetID()) for parent in transforms.parents(shown)):
        return shown.GetParentTransformNode()
    go_to(browser, frames.values[anchor])
    made.append(volumes.add_node("vtkMRMLTransformNode", _("{name} anchor").format(name=frames.node.GetName())))
    transforms.set_from_parent(made[-1], transforms.from_world(shown.GetParentTransformNode()))
    return made[-1]


def keep_index_when_saved(frame_transforms: Node, made: list[Node]) -> None:
    """Slicer's default file for linear transforms reads each index value as a number with three decimals.

    Where that would lose the index, the sequence gets another storage node, which is added to `made`.
    """
    if (
        frame_transforms.GetIndexType() == frame_transforms.TextIndex
        or frame_transforms.GetNumericIndexValueTolerance() < _SAVED_PRECISION
    ):
        made.append(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceStorageNode"))
        frame_transforms.SetAndObserveStorageNodeID(made[-1].GetID())


def can_show(browser: Node, sequence: Node, value: str) -> bool:
    """Whether the browser can take in the sequence, and has a frame with this index value."""
    master = browser.GetMasterSequenceNode()
    alike = master is not None and slicer.vtkSlicerSequencesLogic.IsNodeCompatibleForBrowsing(master, sequence)
    return bool(alike and master.GetItemNumberFromIndexValue(value, False) >= 0)


def add_browser(node: Node, made: list[Node]) -> Node:
    """A new browser named after `node`. It is added to `made` too."""
    made.append(volumes.add_node("vtkMRMLSequenceBrowserNode", _("{name} browser").format(name=node.GetName())))
    return made[-1]


def show_in(browser: Node, frames: Frames, anchor: int, sequences: list[Node], parent: Node) -> None:
    """Add sequences to the scene and to a browser, displayed like the frames that they came from."""
    for sequence in sequences:
        slicer.mrmlScene.AddNode(sequence)
        browser.AddSynchronizedSequenceNode(sequence)
    go_to(browser, frames.values[anchor])  # A sequence gets its proxy node only at a frame that it has.
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    for proxy in map(browser.GetProxyNode, sequences):
        set_parent(proxy, parent)
        if proxy.IsA("vtkMRMLVolumeNode") and frames.shown is not None:
            volumes.display_like(proxy, frames.shown)
