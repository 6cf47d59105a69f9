"""Applying and exporting the scene's registration. Files are moved by the worker, and nodes here."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.resampling import looks_like_labels
from regsure.jobs.handover.options import CHANGED, Unconfirmed
from regsure.jobs.job import job_from_request
from regsure.report.record import new_record, write_record
from regsure.scene import transforms, volumes
from regsure.scene.placement import set_parent
from regsure.scene.regselect import worker_side
from regsure.scene.regselect.stored import StoredRegistration
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node, Steps, part
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import cleaning_up_after, worker
from regsure.transforms.chains.stages import in_turn
from regsure.transforms.files import TRANSFORM, write_transform
from regsure.transforms.itk import to_transform


def _loaded_from(node: Node) -> str:
    """A file of the DICOM series that a volume came from, or else its own file, or nothing."""
    instances = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    if instances and database is not None and (file := database.fileForInstance(instances[0])):
        return str(file)
    storage = node.GetStorageNode()
    return str(storage.GetFullNameFromFileName()) if storage else ""


def _write_result(stored: StoredRegistration, folder: Path) -> Steps[None]:
    """A result's folder whose transform joins the volumes' files. The scene's joins the volumes under their parents."""
    settings, into_world = {}, []
    for side, node, placed in zip(("fixed", "moving"), (stored.fixed, stored.moving), stored.images(), strict=True):
        parents = transforms.as_matrix(transforms.to_world(node, stored.corrections))
        to_world = transforms.in_turn() if parents is None else transforms.from_matrix(parents)
        copy = yield from part(placed.then(transforms.inverse(to_world)).write(folder / f"{side}.nrrd"), 0, 0.1)
        found = yield from part(worker.call(worker_side.original_of, copy=str(copy), file=_loaded_from(node)), 0.1, 0.2)
        settings[side], settings[f"{side}_series"] = found
        into_world.append(to_transform(transforms.FLIP @ transforms.as_matrix(to_world) @ transforms.FLIP, 3))
    result = stored.result
    write_transform(in_turn([into_world[0], result.transform, into_world[1].GetInverse()]), folder / TRANSFORM)
    write_record(folder, new_record("register", settings, {"verdict": result.verdict}))


def run_on_files(stored: StoredRegistration, request: Mapping[str, Any], output: Path) -> Steps[None]:
    """Run the job `apply` or `export`."""
    with scratch_folder() as folder:
        job = job_from_request({**request, "result": folder})
        job.check()
        if stored.outdated() and CHANGED not in (job.request()["confirm"] or ()):
            problem = _("A volume or the transform has been moved or edited since. The result is the one from before.")
            raise Unconfirmed(CHANGED, problem)
        yield from _write_result(stored, folder)
        call = worker.call(worker_side.hand_on, request=job.request(), output=str(output))
        doubt = yield from part(cleaning_up_after(call, output), 0.2, 1)
    if doubt:
        raise Unconfirmed(*doubt)


def moved_copy(stored: StoredRegistration, node: Node, inverse: bool) -> Steps[Node]:
    """A new node. A volume is resampled onto the other one's voxels, and anything else is transformed."""
    if not isinstance(node, slicer.vtkMRMLTransformableNode):
        raise InputError(_("Give volumes, segmentations, markups or models; or files and an output folder."))
    if obstacle := stored.obstacle():
        raise InputError(obstacle)
    fixed_to_moving = transforms.to_vtk(stored.result.transform)
    travel = fixed_to_moving if inverse else transforms.inverse(fixed_to_moving)
    target = stored.moving if inverse else stored.fixed
    name = _("{name} on {target}").format(name=node.GetName(), target=target.GetName())
    if node.IsA("vtkMRMLVolumeNode"):
        lattice = stored.images()[1 if inverse else 0].lattice
        placed = PlacedVolume.of(node, stored.corrections).then(travel)
        kind = volumes.volume_class(placed.voxels, placed.labels)
        # Slicer loads a label map as a plain volume unless it is told otherwise.
        labels = placed.labels or looks_like_labels(sitk.GetImageFromArray(placed.voxels, placed.voxels.ndim == 4))
        placed = yield from replace(placed, labels=labels).resampled(lattice)
        copy = volumes.add_node(kind, name)
        volumes.fill_volume(copy, placed.voxels, volumes.ijk_to_ras(target))
        volumes.display_like(copy, node)
    else:
        copy = volumes.add_node(node.GetClassName(), name)
        copy.CopyContent(node)
        into_target = transforms.inverse(transforms.to_world(target, stored.corrections))
        copy.ApplyTransform(transforms.in_turn(transforms.to_world(node, stored.corrections), travel, into_target))
        copy.CreateDefaultDisplayNodes()
    set_parent(copy, target.GetParentTransformNode())
    return copy
