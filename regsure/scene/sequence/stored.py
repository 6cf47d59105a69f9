"""An alignment as the scene holds it."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.jobs.job import job_from_request
from regsure.jobs.sequence import TRANSFORMS
from regsure.scene.archive import unpacked
from regsure.scene.sequence import worker_side
from regsure.scene.sequence.frames import Frames, browser_of
from regsure.scene.settings import Reference, References, Settings, Value
from regsure.scene.task import Node, Steps, part
from regsure.scene.worker.client import cleaning_up_after, worker
from regsure.sequence.result import Alignment


@lru_cache(maxsize=1)
def load(archive: str) -> Alignment:
    with unpacked(archive) as folder:
        return Alignment.load(folder / TRANSFORMS)


class StoredAlignment(Settings):
    archive = Value("")
    options = Value[dict[str, Any]]({})  # Those of the sequence job.
    checksum = Value(0)  # Of the input's frames.
    folder = Value("")  # The output of a file that was aligned on disk. It has none of the nodes below but `made`.
    input = Reference()
    aligned = Reference()
    transforms = Reference()
    stack = Reference()  # The aligned frames as one volume, if the input was one.
    browser = Reference()
    motionChart = Reference()
    qualityChart = Reference()
    table = Reference()
    made = References()
    previous = Reference()

    @property
    def result(self) -> Alignment:
        return load(self.archive)

    def proxy(self, sequence: Node) -> Node:
        """The node that shows a sequence's current frame. A volume stands for itself."""
        if sequence is None or not sequence.IsA("vtkMRMLSequenceNode"):
            return sequence
        return self.browser.GetProxyNode(sequence) if self.browser else None

    def undo(self) -> None:
        made = self.made
        for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
            browser = browser_of(sequence)
            if browser is not None and (sequence in made or browser in made):
                made.append(browser.GetProxyNode(sequence))
                browser.RemoveSynchronizedSequenceNode(sequence.GetID())
        for node in (*made, self.node):
            if node is not None and node.GetScene() is not None:
                slicer.mrmlScene.RemoveNode(node)

    def save_report(self, output: Path) -> Steps[None]:
        """Write what `regsure sequence` writes, except the frames, which are in the scene."""
        if self.input is None:
            raise InputError(_("The sequence of this result is not in the scene."))
        frames = Frames(self.input)
        with unpacked(self.archive) as folder:
            yield from frames.gather()
            described = yield from part(frames.write(folder.parent / "frames.npy"), 0, 0.2)
            if frames.checksum != self.checksum:
                raise InputError(_("The sequence has been edited since it was aligned. Align it again."))
            job = job_from_request(self.options | described | {"job": "sequence", "transforms": folder / TRANSFORMS})
            steps = worker.call(worker_side.report, request=job.request(), output=str(output))
            yield from part(cleaning_up_after(steps, output), 0.2, 1)
