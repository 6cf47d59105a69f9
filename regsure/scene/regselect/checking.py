"""Checking a transform node from any tool, and the check as the scene holds it."""

from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import SimpleITK as sitk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.jobs.job import job_from_request
from regsure.pairs.checking.measurements import Measurements
from regsure.pairs.error_map import ERROR_MAP, ErrorMap
from regsure.pairs.result import CheckedTransform
from regsure.report.pair_record import registration_from
from regsure.report.record import read_record
from regsure.scene import transforms, volumes
from regsure.scene.archive import pack, unpacked
from regsure.scene.regselect.guides import GuideNodes, keep_guides, kept_guides
from regsure.scene.regselect.ranking import fingerprints_of, has_changed, parent_for, placed_pair
from regsure.scene.regselect.stored import Reviewable
from regsure.scene.scratch import scratch_folder
from regsure.scene.settings import Reference, Value
from regsure.scene.task import Node, Steps, part
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker
from regsure.transforms.files import TRANSFORM, read_transform, write_transform


@lru_cache(maxsize=1)
def _load(archive: str) -> CheckedTransform:
    with unpacked(archive) as folder:
        record = read_record(folder)
        result = registration_from(record, read_transform(folder / TRANSFORM), [])
        result.local_error = ErrorMap(sitk.ReadImage(folder / ERROR_MAP))
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return CheckedTransform(**values, measurements=Measurements.from_values(record["measurements"]))


def _written(images: list[PlacedVolume], folder: Path) -> Steps[dict[str, Path]]:
    fixed = yield from images[0].write(folder / "fixed.nrrd")
    return {"fixed": fixed, "moving": (yield from images[1].write(folder / "moving.nrrd"))}


def check(fixed: Node, moving: Node, transform: Node, options: dict[str, Any]) -> Steps["StoredCheck"]:
    """The transform is judged as if the moving volume were placed under it."""
    guides = GuideNodes(
        **{field.name: options.pop(field.name) for field in fields(GuideNodes) if field.name in options}
    )
    guides.check()
    parent, images = parent_for(moving, transform), placed_pair(fixed, moving)
    fingerprints = fingerprints_of(fixed, moving, [parent])
    with scratch_folder() as folder:
        paths = {"fixed": folder, "moving": folder, "transform": folder}
        job = job_from_request(options | paths | {"job": "check", "page": False})
        job.check()
        drawn = guides.write_unplaced(images, moving, folder)
        guides.name_labels(drawn)
        file = folder / TRANSFORM
        write_transform(transforms.to_sitk(transforms.from_world(parent), images[0].lattice.points()), file)
        files: dict[str, Any] = yield from part(_written(images, folder), 0, 0.1)
        files |= drawn | {"transform": (file,)}
        yield from part(worker.run_job(replace(job, **files), folder / "result"), 0.1, 1)
        file.rename(folder / "result" / TRANSFORM)
        keep_guides(drawn, folder / "result")
        archive = pack(folder / "result")
    stored = StoredCheck(volumes.add_node("vtkMRMLScriptedModuleNode", "RegSelect check"))
    stored.archive, stored.fingerprints = archive, fingerprints
    stored.fixed, stored.moving, stored.transform = fixed, moving, parent
    return stored


class StoredCheck(Reviewable):
    archive = Value("")
    fingerprints = Value[dict[str, Any]]({})
    fixed = Reference()
    moving = Reference()
    transform = Reference()  # The node that the moving volume goes under.

    @property
    def result(self) -> CheckedTransform:
        return _load(self.archive)

    def obstacle(self) -> str:
        """Why the check no longer holds, if so."""
        if self.fixed is None or self.moving is None or self.transform is None:
            return str(_("A node of this check has been deleted. Check again."))
        if has_changed(self.fingerprints, self.fixed, self.moving, [self.transform]):
            return str(_("A volume or the transform has changed since this check. Check again."))
        return ""

    def review_obstacle(self) -> str:
        return self.obstacle()

    def save_report(self, output: Path) -> Steps[None]:
        """Write what `regsure check` writes."""
        if obstacle := self.obstacle():
            raise InputError(obstacle)
        with unpacked(self.archive) as folder:
            files = yield from part(_written(placed_pair(self.fixed, self.moving), folder.parent), 0, 0.1)
            settings = kept_guides(read_record(folder)["settings"], folder) | files
            request = settings | {"job": "check", "transform": folder / TRANSFORM, "page": True}
            yield from part(worker.run_job(job_from_request(request), output), 0.1, 1)
        self.hand_on_review(output)
