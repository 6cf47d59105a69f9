"""Ranking transform nodes from any tool, and the ranking as the scene holds it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import SimpleITK as sitk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.jobs.rank import RankJob
from regsure.report.pair_record import ranking_from
from regsure.scene import transforms, volumes
from regsure.scene.placement import set_parent
from regsure.scene.regselect import worker_side
from regsure.scene.regselect.guides import GuideNodes
from regsure.scene.scratch import scratch_folder
from regsure.scene.settings import Reference, References, Settings, Value
from regsure.scene.task import Node, Step, Steps, part
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker
from regsure.selection.candidates import Candidate, Ranking
from regsure.selection.names import metric_name
from regsure.transforms.files import write_transform


def placed_pair(fixed: Node, moving: Node) -> list[PlacedVolume]:
    """A ranked transform takes the place of the moving volume's parents."""
    return [PlacedVolume.of(fixed), PlacedVolume.of(moving, transforms.parents(moving))]


def fingerprints_of(fixed: Node, moving: Node, parents: Sequence[Node]) -> dict[str, Any]:
    """JSON values by which to tell later whether the volumes or the transforms have changed."""
    images = placed_pair(fixed, moving)
    points = images[0].lattice.points()
    return {
        "volumes": [volume.fingerprint() for volume in images],
        "transforms": [transforms.move_points(transforms.from_world(node), points).tolist() for node in parents],
    }


def has_changed(then: dict[str, Any], fixed: Node, moving: Node, parents: Sequence[Node]) -> bool:
    now = fingerprints_of(fixed, moving, parents)
    same_volumes = all(map(volumes.same_fingerprint, now["volumes"], then["volumes"]))
    return not (same_volumes and all(map(volumes.same_points, now["transforms"], then["transforms"])))


def parent_for(moving: Node, transform: Node) -> Node:
    """One that is above the volume already is judged together with what lies between the two."""
    return moving.GetParentTransformNode() if transform in transforms.parents(moving) else transform


def _job(
    fixed: Node, moving: Node, parents: Sequence[Node], names: Sequence[str], masks: GuideNodes, folder: Path
) -> Steps[tuple[RankJob, list[sitk.Transform]]]:
    fixed_image, moving_image = placed_pair(fixed, moving)
    found, files = [], []
    for index, parent in enumerate(parents):
        yield Step(index / len(parents), _("Passing the transforms to the worker"))
        found.append(transforms.to_sitk(transforms.from_world(parent), fixed_image.lattice.points()))
        files.append(folder / f"{index}.h5")
        write_transform(found[-1], files[-1])
    mask_files: dict[str, Any] = masks.write_unplaced([fixed_image, moving_image], moving, folder)
    job = RankJob(
        fixed=(yield from fixed_image.write(folder / "fixed.nrrd")),
        moving=(yield from moving_image.write(folder / "moving.nrrd")),
        transforms=tuple(files),
        names=tuple(names),
        **mask_files,
    )
    return job, found


def rank(fixed: Node, moving: Node, nodes: Sequence[Node], masks: GuideNodes) -> Steps[tuple[Ranking, "StoredRanking"]]:
    """Each transform is judged as if the moving volume were placed under it."""
    if len(nodes) < 2:
        raise InputError(_("Ranking needs at least two transforms."))
    parents = [parent_for(moving, node) for node in nodes]
    fingerprints = fingerprints_of(fixed, moving, parents)
    with scratch_folder() as folder:
        names = [node.GetName() for node in nodes]
        job, found = yield from part(_job(fixed, moving, parents, names, masks, folder), 0, 0.1)
        values = yield from part(worker.call(worker_side.rank, request=job.request()), 0.1, 1, needs=parents)
    stored = StoredRanking(volumes.add_node("vtkMRMLScriptedModuleNode", "RegSelect ranking"))
    stored.fixed, stored.moving, stored.parents = fixed, moving, parents
    stored.fixedMask, stored.movingMask = masks.fixed_mask, masks.moving_mask
    stored.values, stored.fingerprints = values, fingerprints
    return ranking_from(values, found), stored


class StoredRanking(Settings):
    """The scores of a ranking. The transforms themselves stay in their nodes."""

    values = Value[dict[str, Any]]({})  # Those of the rank job's report.
    fingerprints = Value[dict[str, Any]]({}, stored_as="sightings")
    fixed = Reference()
    moving = Reference()
    fixedMask = Reference()
    movingMask = Reference()
    parents = References()  # For each candidate, the node that the moving volume goes under.
    previewed = Value[int | None](None)
    parentBeforePreview = Reference()

    @property
    def candidates(self) -> list[Candidate]:
        return ranking_from(self.values, [sitk.Transform()] * len(self.values["candidates"])).candidates

    @property
    def metrics_used(self) -> list[str]:
        return list(self.values["metrics_used"])

    @property
    def explanation(self) -> list[str]:
        return [
            _("The ranks combine these metrics: {names}.").format(names=", ".join(map(metric_name, self.metrics_used)))
        ]

    @property
    def current(self) -> int | None:
        if self._incomplete():
            return None
        parent = self.moving.GetParentTransformNode() if self.previewed is None else self.parentBeforePreview
        return self.parents.index(parent) if parent in self.parents else None

    def obstacle(self) -> str:
        """Why the ranks no longer hold, if so."""
        if self._incomplete():
            return str(_("A node of this ranking has been deleted. Rank again."))
        if not has_changed(self.fingerprints, self.fixed, self.moving, self.parents):
            return ""
        return str(_("A volume or a transform has changed since this ranking. Rank again."))

    def preview(self, index: int | None) -> None:
        """Put the moving volume under one of the transforms. None puts it back."""
        if index is not None:
            self._require_current()
            if self.previewed is None:
                self.parentBeforePreview = self.moving.GetParentTransformNode()
            self._place(self.parents[index])
        elif self.previewed is not None and self.moving is not None:
            self._place(self.parentBeforePreview)
        self.previewed = index

    def _place(self, parent: Node) -> None:
        for node in filter(None, (self.moving, self.movingMask if self.movingMask is not self.fixedMask else None)):
            set_parent(node, parent)

    def accept(self, index: int) -> Steps[None]:
        yield Step(1.0, "")
        self.preview(index)
        self.previewed = None

    def save_report(self, output: Path) -> Steps[None]:
        """Write what `regsure rank` writes."""
        self._require_current()
        names = [candidate.name for candidate in self.candidates]
        masks = GuideNodes(fixed_mask=self.fixedMask, moving_mask=self.movingMask)
        with scratch_folder() as folder:
            job, _found = yield from part(_job(self.fixed, self.moving, self.parents, names, masks, folder), 0, 0.1)
            yield from part(worker.run_job(job, output), 0.1, 1)

    def _incomplete(self) -> bool:
        return self.fixed is None or self.moving is None or len(self.parents) != len(self.values["candidates"])

    def _require_current(self) -> None:
        if obstacle := self.obstacle():
            raise InputError(obstacle)
