"""Carrying a segmentation, a label map or markups from one frame through the input's frames."""

import numpy as np
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix
from regsure.scene import transforms, volumes
from regsure.scene.masks import visible_segments
from regsure.scene.placement import set_parent
from regsure.scene.sequence import plots
from regsure.scene.sequence.frames import Frames, go_to
from regsure.scene.sequence.stored import StoredAlignment
from regsure.scene.task import Node, Steps, counting, part
from regsure.scene.volumes import PlacedVolume, VoxelGrid
from regsure.sequence.propagation import carried_labels, label_sizes
from regsure.sequence.result import Alignment

_Curves = tuple[str, dict[str, np.ndarray]]  # What they show, and each curve by its name.


def propagate(stored: StoredAlignment, node: Node, frame: int | None) -> Steps[tuple[Node, Node]]:
    """A sequence of the node as it lies on each input frame, and a chart of its sizes or paths."""
    if stored.input is None or stored.browser is None or stored.stack is not None:
        raise InputError(_("This needs an aligned sequence of frames in the scene, not a file or a stack."))
    frames = Frames(stored.input)
    yield from frames.gather()
    alignment = stored.result
    if len(frames.values) != len(alignment) or frames.voxels[0].shape[:3] != alignment.motion.shape:
        raise InputError(_("The sequence has been edited since it was aligned. Align it again."))
    browser = stored.browser
    if frame is None:
        shown = browser.GetMasterSequenceNode().GetNthIndexValue(browser.GetSelectedItemNumber())
        frame = stored.input.GetItemNumberFromIndexValue(shown, False)
    alignment.require_frame(frame)
    go_to(browser, frames.values[frame])  # Its parent transform may change with the frame.
    sequence = frames.new_sequence(_("{name} in all frames").format(name=node.GetName()))
    carry = _carry_markups if isinstance(node, slicer.vtkMRMLMarkupsNode) else _carry_labels
    title, curves = yield from part(carry(node, frames, alignment, frame, sequence), 0, 1, needs=(node, stored.node))

    slicer.mrmlScene.AddNode(sequence)
    browser.AddSynchronizedSequenceNode(sequence)
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    proxy = browser.GetProxyNode(sequence)
    proxy.CreateDefaultDisplayNodes()
    set_parent(proxy, frames.shown.GetParentTransformNode())
    charted = plots.add_curves(node.GetName(), title, curves)
    stored.made = [*stored.made, sequence, *charted]
    return sequence, charted[0]


def _placement(frames: Frames, frame: int) -> transforms.VtkTransform:
    """From a frame's voxels to the world."""
    return transforms.in_turn(transforms.from_matrix(frames.matrices[frame]), transforms.to_world(frames.shown))


def _carry_labels(node: Node, frames: Frames, alignment: Alignment, frame: int, sequence: Node) -> Steps[_Curves]:
    motion = alignment.motion
    lattice = VoxelGrid(tuple(motion.size.tolist()), _placement(frames, frame))
    names = {}
    if isinstance(node, slicer.vtkMRMLSegmentationNode):
        labels = np.zeros(motion.shape, np.int16)
        for value, (name, segment) in enumerate(visible_segments(node), 1):
            names[value] = name
            labels[(yield from segment.resampled(lattice)).voxels > 0] = value
    else:
        labels = (yield from PlacedVolume.of(node).resampled(lattice, 0)).voxels
    values = np.unique(labels[labels != 0])
    volume = slicer.vtkMRMLLabelMapVolumeNode()
    volume.SetName(sequence.GetName())
    sizes = []
    steps = counting(len(alignment), _("Carrying the labels through the frames"))
    for index, (step, carried) in enumerate(zip(steps, carried_labels(motion, labels, frame), strict=True)):
        yield step
        volumes.fill_volume(volume, carried, frames.matrices[index])
        sequence.SetDataNodeAtValue(volume, frames.values[index])
        sizes.append(label_sizes(carried, values, motion))
    headings = [f"{value} {names[value]}" if names else _("Label {value}").format(value=value) for value in values]
    title = _("Volume (mm³)") if motion.dimension == 3 else _("Area (mm²)")
    return title, dict(zip(headings, np.transpose(sizes), strict=True))


def _carry_markups(node: Node, frames: Frames, alignment: Alignment, frame: int, sequence: Node) -> Steps[_Curves]:
    rows = [
        row
        for row in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(row) == node.PositionDefined
    ]
    if not rows:
        raise InputError(_("{name} has no points. Place some on a frame.").format(name=node.GetName()))
    to_voxels = transforms.in_turn(transforms.to_world(node), transforms.inverse(_placement(frames, frame)))
    voxels = transforms.move_points(to_voxels, [node.GetNthControlPointPosition(row) for row in rows])
    spacing = alignment.motion.spacing
    carried = alignment.propagate(voxels * spacing, frame) / spacing
    places = np.array([apply_matrix(*pair) for pair in zip(frames.matrices, carried, strict=True)])
    copy = node.CreateNodeInstance()
    copy.UnRegister(None)
    copy.CopyContent(node)
    copy.SetName(sequence.GetName())
    for index, step in enumerate(counting(len(alignment), _("Carrying the points through the frames"))):
        yield step
        for row, place in zip(rows, places[index].tolist(), strict=True):
            copy.SetNthControlPointPosition(row, *place)
        sequence.SetDataNodeAtValue(copy, frames.values[index])
    names = [f"{row + 1} {node.GetNthControlPointLabel(row)}".strip() for row in rows]
    distances = np.linalg.norm(places - places[frame], axis=2)
    return _("Distance from frame {frame} (mm)").format(frame=frame), dict(zip(names, distances.T, strict=True))
