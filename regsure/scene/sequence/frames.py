"""The frames of a sequence node, or of a volume whose third axis is time, to and from the worker's files."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from numpy.lib import format as npy
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.scene import transforms, volumes
from regsure.scene.masks import mask_on
from regsure.scene.sequence import time_points
from regsure.scene.task import Node, Step, Steps, counting
from regsure.scene.volumes import PlacedVolume, VoxelGrid

_SAME_SPACING = 1e-3  # Relative. Files round their spacing.
_CHECKSUM_ROW_STEP = 7  # Every so many rows show an edit, in a fraction of the time. Scenes store the checksum.


def browser_of(sequence: Node) -> Node:
    if not sequence.IsA("vtkMRMLSequenceNode") or sequence.GetScene() is None:
        return None
    return slicer.modules.sequences.logic().GetFirstBrowserNodeForSequenceNode(sequence)


def go_to(browser: Node, value: str) -> None:
    """Show the frame with this index value."""
    browser.SetSelectedItemNumber(browser.GetMasterSequenceNode().GetItemNumberFromIndexValue(value, False))


def sequence_behind(node: Node) -> Node:
    """The sequence that a volume shows one frame of, else the node itself. Users pick either for the other."""
    if not isinstance(node, slicer.vtkMRMLSequenceNode | slicer.vtkMRMLVolumeNode):
        raise InputError(_("A sequence, a volume or a file is needed, not {kind}.").format(kind=type(node).__name__))
    browser = slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(node)
    return browser.GetSequenceNode(node) if browser else node


def voxels_of_frames(frames: Iterable[Node]) -> Iterator[np.ndarray]:
    """A view of each frame's voxels, through one image.

    VTK remembers every living image that Python has seen, and searches them all whenever Python lets go of one.
    """
    relay = vtk.vtkPassThrough()
    for frame in frames:
        if frame.GetImageDataConnection() is not None:
            relay.SetInputConnection(frame.GetImageDataConnection())
            relay.Update()
        if frame.GetImageDataConnection() is None or relay.GetOutput().GetPointData().GetScalars() is None:
            raise InputError(_("A frame of the sequence is empty. Remove it in the Sequences module."))
        yield volumes.voxels_of(relay.GetOutput())


def frames_of(sequence: Node) -> list[Node]:
    return [sequence.GetNthDataNode(index) for index in range(sequence.GetNumberOfDataNodes())]


class Frames:
    """Frames of one size, type and spacing. Each may lie elsewhere: `matrices` maps its indices to RAS."""

    @classmethod
    def of(cls, node: Node) -> Steps["Frames"]:
        """The frames of any node that a user can choose."""
        if volumes.holds_time_points(node):
            return cls((yield from time_points.as_sequence(node)), copied_from=node)
        return cls(node)

    def __init__(self, node: Node, copied_from: Node = None) -> None:
        self.node = node
        self.copied_from = copied_from  # The volume whose time points `node` holds.
        self.is_stack = not node.IsA("vtkMRMLSequenceNode")
        self.checksum = 0
        self.voxels: list[np.ndarray] = []
        self.matrices = np.empty((0, 4, 4))
        self.values: list[str] = []  # Of the sequence's index.
        self.first: Node = node
        if not self.is_stack:
            self.first = node.GetNthDataNode(0) if node.GetNumberOfDataNodes() else None
        if not isinstance(self.first, slicer.vtkMRMLVolumeNode):
            raise InputError(_("{name} holds no volumes. Choose a sequence of images.").format(name=node.GetName()))
        browser = browser_of(node)
        if browser is not None and browser.GetRecordingActive():
            raise InputError(_("{name} is being recorded. Stop the recording first.").format(name=node.GetName()))

    @property
    def shown(self) -> Node:
        """The volume through which the user sees the frames, if any."""
        if self.is_stack:
            return self.node
        browser = browser_of(self.node)
        return browser.GetProxyNode(self.node) if browser else self.copied_from

    def gather(self) -> Steps[None]:
        """Fill `voxels`, `matrices` and `values`."""
        step = Step(0.0, _("Reading the frames"))
        yield step
        if self.is_stack:
            self.voxels = list(PlacedVolume.of(self.node).voxels[:, None])
            self.matrices = np.repeat(volumes.ijk_to_ras(self.node)[None], len(self.voxels), axis=0)
            self.values = [str(index) for index in range(len(self.voxels))]
            return
        frames = frames_of(self.node)
        matrices = []
        self.values = [self.node.GetNthIndexValue(index) for index in range(len(frames))]
        for frame, voxels in zip(frames, voxels_of_frames(frames), strict=True):
            yield step
            self.voxels.append(voxels)
            matrices.append(volumes.ijk_to_ras(frame))
        self.matrices = np.array(matrices)
        if 1 in self.voxels[0].shape[1:3]:  # A single slice across i or j is turned to lie across k.
            thin = self.voxels[0].shape.index(1, 1)
            self.voxels = [voxels.swapaxes(0, thin) for voxels in self.voxels]
            self.matrices[..., [2, 2 - thin]] = self.matrices[..., [2 - thin, 2]]
        self._require_alike()

    def _require_alike(self) -> None:
        steps = np.linalg.norm(self.matrices[:, :3, : self.dimension], axis=1)
        alike = np.isclose(steps, steps[0], rtol=_SAME_SPACING).all(axis=1)
        alike &= [
            (voxels.shape, voxels.dtype) == (self.voxels[0].shape, self.voxels[0].dtype) for voxels in self.voxels
        ]
        if not alike.all():
            message = _("Frame {number} of {name} differs from the first in size, spacing or type. Resample it.")
            raise InputError(message.format(number=alike.argmin(), name=self.node.GetName()))

    @property
    def dimension(self) -> int:
        return 2 if len(self.voxels[0]) == 1 else 3

    @property
    def spacing(self) -> list[float]:
        return [float(step) for step in np.linalg.norm(self.matrices[0][:3, : self.dimension], axis=0)]

    def write(self, path: Path) -> Steps[dict[str, Any]]:
        """Write an .npy file, and return the job's settings that describe it."""
        first = self.voxels[0]
        shape = (len(self.voxels), *first.shape[3 - self.dimension :])
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, {"descr": first.dtype.str, "fortran_order": False, "shape": shape})
            for step, voxels in zip(
                counting(shape[0], _("Passing the frames to the worker")), self.voxels, strict=True
            ):
                yield step
                self.checksum = zlib.crc32(voxels[:, ::_CHECKSUM_ROW_STEP].tobytes(), self.checksum)
                file.write(np.ascontiguousarray(voxels).data)
        axes = "T" + "ZYX"[3 - self.dimension :] + "C" * (first.ndim == 4)
        return {"input": path, "axes": axes, "spacing": self.spacing}

    def write_mask(self, mask_node: Node, path: Path) -> Steps[Path]:
        """In a stack, what the mask covers in any slice counts in all."""
        to_world = transforms.to_world(self.shown) if self.shown else transforms.in_turn()
        placement = transforms.in_turn(transforms.from_matrix(self.matrices[0]), to_world)
        lattice = (
            PlacedVolume.of(self.node).lattice if self.is_stack else VoxelGrid(self.voxels[0].shape[2::-1], placement)
        )
        inside = (yield from mask_on(mask_node, lattice)).voxels
        np.save(path, inside.max(axis=0) if self.dimension == 2 else inside)
        return path

    def new_sequence(self, name: str) -> Node:
        """An empty sequence with the same index, not yet in the scene."""
        sequence = slicer.vtkMRMLSequenceNode()
        sequence.SetName(slicer.mrmlScene.GenerateUniqueName(name))
        sequence.SetIndexName("frame" if self.is_stack else self.node.GetIndexName())
        sequence.SetIndexUnit("" if self.is_stack else self.node.GetIndexUnit())
        if not self.is_stack:
            sequence.SetIndexType(self.node.GetIndexType())
            sequence.SetNumericIndexValueTolerance(self.node.GetNumericIndexValueTolerance())
        return sequence

    def read(self, path: Path, matrix: np.ndarray, kept: Sequence[int], name: str) -> Steps[Node]:
        """A new sequence, not yet in the scene, of the frames in an .npy file. They stand for the frames `kept`."""
        sequence = self.new_sequence(name)
        frame = self.first.CreateNodeInstance()
        frame.UnRegister(None)
        frame.SetName(sequence.GetName())
        with path.open("rb") as file:
            reader = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            (_count, *shape), _order, dtype = reader(file)
            voxels = np.empty([1] * (self.dimension == 2) + shape, dtype)
            volumes.fill_volume(frame, voxels, matrix, copy=False)
            for step, index in zip(counting(len(kept), _("Loading the aligned frames")), kept, strict=True):
                yield step
                file.readinto(voxels.data)
                sequence.SetDataNodeAtValue(frame, self.values[index])  # It stores a copy.
        return sequence
