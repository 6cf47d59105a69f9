"""Ranking transform nodes from any tool."""

from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.transform_files import write_transform
from regsure.jobs.rank import RankJob
from regsure.report.pair_record import ranking_from
from regsure.scene import transforms
from regsure.scene.placement import set_parent
from regsure.scene.regselect import worker_side
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node, Step, Steps, part
from regsure.scene.volumes import Picture
from regsure.scene.worker.client import worker
from regsure.selection.result import Ranking


class RankedTransforms(Ranking):
    """A Ranking of `transformNodes`. Each is judged as if the moving volume were placed under it."""

    def __init__(self, fixed: Node, moving: Node, nodes: Sequence[Node]) -> None:
        super().__init__([], [])
        self.fixed, self.moving, self.transformNodes = fixed, moving, list(nodes)
        self.previewed: int | None = None
        self.explanation: list[str] = []
        self._parent = moving.GetParentTransformNode()
        # One that is above the volume already is judged together with what lies between the two.
        self._entries = [self._parent if node in transforms.parents(moving) else node for node in nodes]

    @property
    def current(self) -> int | None:
        return self._entries.index(self._parent) if self._parent in self._entries else None

    def obstacle(self) -> str:
        deleted = any(node.GetScene() is None for node in (self.fixed, self.moving, *self._entries))
        return str(_("A node of this ranking has been deleted.")) if deleted else ""

    def preview(self, index: int | None) -> None:
        """Put the moving volume under one of the transforms. None puts it back."""
        if self.previewed is None:
            self._parent = self.moving.GetParentTransformNode()
        set_parent(self.moving, self._parent if index is None else self._entries[index])
        self.previewed = index

    def accept(self, index: int) -> Steps[None]:
        yield Step(1.0, "")
        self.preview(index)
        self._parent, self.previewed = self._entries[index], None

    def compute(self) -> Steps["RankedTransforms"]:
        if len(self.transformNodes) < 2:
            raise InputError(_("Ranking needs at least two transforms."))
        with scratch_folder() as folder:
            job, found = yield from part(self._job(folder), 0, 0.1)
            values = yield from part(worker.call(worker_side.rank, request=job.request()), 0.1, 1)
        ranking = ranking_from(values, found)
        self.candidates, self.metrics_used = ranking.candidates, ranking.metrics_used
        self.explanation = [_("The ranks combine these metrics: {names}.").format(names=", ".join(self.metrics_used))]
        return self

    def save_report(self, output: Path) -> Steps[None]:
        with scratch_folder() as folder:
            job, _found = yield from part(self._job(folder), 0, 0.1)
            yield from part(worker.run_job(job, output), 0.1, 1)

    def _job(self, folder: Path) -> Steps[tuple[RankJob, list[sitk.Transform]]]:
        fixed, moving = Picture.of(self.fixed), Picture.of(self.moving, transforms.parents(self.moving))
        found, files = [], []
        for index, entry in enumerate(self._entries):
            yield Step(index / len(self._entries), _("Passing the transforms to the worker"))
            found.append(transforms.to_sitk(transforms.from_world(entry), fixed.lattice.points()))
            files.append(folder / f"{index}.h5")
            write_transform(found[-1], files[-1])
        job = RankJob(
            fixed=(yield from fixed.write(folder / "fixed.nrrd")),
            moving=(yield from moving.write(folder / "moving.nrrd")),
            transforms=tuple(files),
            names=tuple(node.GetName() for node in self.transformNodes),
        )
        return job, found
