"""MSTSequence for scripts and for its panel."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from regsure.errors import InputError
from regsure.outputs import AnyPath
from regsure.progress import Progress
from regsure.samples import SampleSequence, make_sequence
from regsure.scene import transforms, volumes
from regsure.scene.scratch import unused_folder
from regsure.scene.sequence import aligning, propagating
from regsure.scene.sequence.frames import browser_of, go_to, sequence_behind
from regsure.scene.sequence.settings import MSTSequenceSettings
from regsure.scene.sequence.stored import StoredAlignment
from regsure.scene.task import Node, Steps, run
from regsure.scene.views import show_volumes
from regsure.scene.volumes import PlacedVolume
from regsure.sequence.result import Alignment


def sample_sequence() -> SampleSequence:
    poor = {9: "blank", 17: "noise", 18: "noise", 19: "noise", 31: "blank"}
    return make_sequence("head", "T2", count=40, spacing=1.25, shift_mm=24, poor=poor)


def add_sequence(frames: np.ndarray, matrix: np.ndarray, name: str, seconds: float = 0.5) -> Node:
    """A sequence node with a browser, from frames (t, k, j, i[, channel]) whose indices `matrix` maps to RAS."""
    sequence = volumes.add_node("vtkMRMLSequenceNode", name)
    frame = getattr(slicer, volumes.volume_class(frames[0]))()
    frame.SetName(name)
    for index, voxels in enumerate(frames):
        volumes.fill_volume(frame, voxels, matrix)
        sequence.SetDataNodeAtValue(frame, f"{index * seconds:g}")
    browser = volumes.add_node("vtkMRMLSequenceBrowserNode", _("{name} browser").format(name=name))
    browser.AddSynchronizedSequenceNode(sequence)
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    return sequence


@dataclass(eq=False)
class SceneAlignment(Alignment):
    """An Alignment with its nodes. A file that was aligned on disk has only `folder` and `tableNode`."""

    sequenceNode: Node = None  # The aligned frames.
    transformSequenceNode: Node = None
    browserNode: Node = None
    volumeNode: Node = None  # Shows the browser's current aligned frame.
    transformNode: Node = None  # Holds the browser's current transform.
    stackNode: Node = None  # The aligned frames as one volume, if the input was one.
    tableNode: Node = None
    folder: Path | None = None


@dataclass(eq=False)
class ScenePropagation:
    sequenceNode: Node  # Label maps or markups, one for each input frame.
    node: Node  # Shows those of the browser's current frame.
    chartNode: Node  # The labels' sizes or the points' distances, over the frames.
    tableNode: Node


class MSTSequenceLogic(ScriptedLoadableModuleLogic):
    """Each method blocks until it is done, and needs no window. Those named ...Steps are for a `Task`."""

    @property
    def settings(self) -> MSTSequenceSettings:
        return MSTSequenceSettings(self.getParameterNode())

    @property
    def stored(self) -> StoredAlignment | None:
        """The latest alignment in the scene."""
        node = self.settings.result
        return None if node is None else StoredAlignment(node)

    def loadSample(self) -> Node:
        """Add a simulated MR series that drifts and has poor frames, and choose it as the input."""
        sample = sample_sequence()
        settings = self.settings
        sequence = add_sequence(sample.frames[:, None], transforms.FLIP * (*sample.spacing, 1, 1), "Sample series")
        settings.source = "scene"
        settings.sequence = sequence
        show_volumes(browser_of(sequence).GetProxyNode(sequence), fit=True)
        return sequence

    def align(
        self, sequenceNode: Any = None, model: str | None = None, *, progress: Progress | None = None, **options: Any
    ) -> SceneAlignment:
        """Align a sequence node, a MultiVolume, a volume whose third axis is time, or a file.

        The options are those of `regsure sequence`, with a node for `mask` unless the input is a file. A file is
        aligned on disk into the folder `output`. Without an input, the input and options are those of the panel.
        """
        if model:
            options["model"] = model
        return run(self.alignSteps(sequenceNode, **options), progress)

    def alignSteps(self, source: Any = None, **options: Any) -> Steps[SceneAlignment]:
        settings = self.settings
        if source is None:
            if obstacle := settings.obstacle():
                raise InputError(obstacle)
            source = settings.file if settings.source == "file" else settings.sequence
            options = settings.options() | options
        if isinstance(source, str | os.PathLike):
            file = Path(source).absolute()
            output = options.pop("output", None) or unused_folder(file.parent, file.name.split(".")[0] + " aligned")
            stored = yield from aligning.align_file(file, Path(output).absolute(), options)
        else:
            mask = options.pop("mask", None)
            stored = yield from aligning.align_node(sequence_behind(source), options, mask)
        stored.previous = settings.result
        settings.result = stored.node
        return SceneAlignment(
            **vars(stored.result),
            sequenceNode=stored.aligned,
            transformSequenceNode=stored.transforms,
            browserNode=stored.browser,
            volumeNode=stored.proxy(stored.aligned),
            transformNode=stored.proxy(stored.transforms),
            stackNode=stored.stack,
            tableNode=stored.table,
            folder=Path(stored.folder) if stored.folder else None,
        )

    def apply(self, sequenceNode: Node, progress: Progress | None = None) -> Node:
        """A new sequence of another's frames, moved by the latest alignment. Label maps gain no new values."""
        return run(self.applySteps(sequenceNode), progress)

    def applySteps(self, sequenceNode: Node) -> Steps[Node]:
        return aligning.apply(self._latest(), sequence_behind(sequenceNode))

    def propagate(self, node: Node, frame: int | None = None, progress: Progress | None = None) -> ScenePropagation:
        """Carry a segmentation, a label map or markups from one input frame, by default the shown one, through all."""
        return run(self.propagateSteps(node, frame), progress)

    def propagateSteps(self, node: Node, frame: int | None = None) -> Steps[ScenePropagation]:
        stored = self._latest()
        sequence, chart = yield from propagating.propagate(stored, node, frame)
        return ScenePropagation(sequence, stored.proxy(sequence), chart, chart.GetNthPlotSeriesNode(0).GetTableNode())

    def showAfter(self, after: bool = True) -> None:
        """Show the aligned frames in the slice views, or the original ones."""
        stored = self._latest()
        show_volumes(stored.proxy((stored.stack or stored.aligned) if after else stored.input))

    def showFrame(self, index: int) -> None:
        """Go to a frame of the latest alignment's input. If it was dropped, the original is shown."""
        stored = self._latest()
        if stored.browser is None or stored.transforms is None:
            raise InputError(_("The frames of this result are not in the scene."))
        value = stored.transforms.GetNthIndexValue(index)
        go_to(stored.browser, value)
        dropped = stored.aligned is None or stored.aligned.GetItemNumberFromIndexValue(value) < 0
        if dropped:
            self.showAfter(False)
        if stored.input is not None and stored.input.IsA("vtkMRMLVolumeNode"):
            size = stored.input.GetImageData().GetDimensions()
            centre = PlacedVolume.of(stored.input).placement.TransformPoint(size[0] / 2, size[1] / 2, index)
            slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *centre, slicer.vtkMRMLSliceNode.OffsetJumpSlice)

    def undo(self) -> None:
        """Delete the nodes of the latest alignment. Files stay."""
        stored = self._latest()
        previous = stored.previous
        original = stored.proxy(stored.input)
        if original is not None:
            show_volumes(original)
        stored.undo()
        self.settings.result = previous

    def saveReport(self, folder: AnyPath, progress: Progress | None = None) -> None:
        """Write the transforms, motion.csv and the reports of the latest alignment."""
        run(self._latest().save_report(Path(folder).absolute()), progress)

    def _latest(self) -> StoredAlignment:
        if self.stored is None:
            raise InputError(_("There is no alignment in the scene. Align first."))
        return self.stored
