"""The steps of one registration, from nodes through the worker to nodes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.jobs.job import job_from_request
from regsure.scene import transforms, volumes
from regsure.scene.archive import pack
from regsure.scene.placement import Correction, vacate
from regsure.scene.regselect.guides import GuideNodes, keep_guides, shared_frame
from regsure.scene.regselect.stored import StoredRegistration, load, require_carriable, resampled
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node, Steps, part
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker
from regsure.transforms.files import read_transform, write_transform
from regsure.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class PairNodes(GuideNodes):
    """The nodes that a registration reads and writes."""

    fixed: Node
    moving: Node
    initial: Any = None  # A transform node, a SimpleITK transform or a file.
    carry: Sequence[Node] = ()
    outputTransform: Node = None
    outputVolume: Node = None

    def check(self) -> None:
        volumes.require_volume(self.fixed)
        volumes.require_volume(self.moving)
        super().check()
        require_carriable(self.carry, self.fixed)
        if self.outputTransform is not None:
            transforms.require_transform(self.outputTransform)
        if self.fixed is self.moving:
            raise InputError(_("The fixed volume cannot move too. Choose another volume as the moving one."))
        if self.outputVolume is not None:
            if self.outputVolume in (self.fixed, self.moving, *self.carry, *self.guides()):
                raise InputError(_("The resampled volume would replace an input. Choose another output volume."))
            if self.outputVolume.GetClassName() != self.moving.GetClassName():
                raise InputError(_("The output volume must be of the moving volume's kind. Choose a new volume."))
        if self.outputTransform is not None and self.outputTransform is self.initial:
            raise InputError(_("The result would replace the initial transform. Choose another output transform."))

    def guides(self) -> list[Node]:
        return self.on("fixed") + self.on("moving")

    def carried(self) -> list[Node]:
        """What guides from the moving volume stays on it, so that it fits the next registration too."""
        guides = [node for node in self.on("moving") if node not in (self.fixed, *self.on("fixed"))]
        return [node for node in dict.fromkeys([*self.carry, *guides]) if node is not self.moving]

    def all(self) -> list[Node]:
        nodes = (*vars(self).values(), *self.carry, *self.guides())
        return [node for node in nodes if isinstance(node, slicer.vtkMRMLNode)]


def _write_inputs(nodes: PairNodes, images: dict[str, PlacedVolume], folder: Path) -> Steps[dict[str, Path]]:
    files = yield from nodes.write(images, folder)
    for name, placed in images.items():
        files[name] = yield from placed.write(folder / f"{name}.nrrd")
    initial = nodes.initial
    if initial in transforms.parents(nodes.moving):  # It is in effect already.
        initial = sitk.Transform(3, sitk.sitkIdentity)
    elif isinstance(initial, slicer.vtkMRMLTransformNode):
        initial = transforms.to_sitk(transforms.from_world(initial), images["fixed"].lattice.points())
    if isinstance(initial, str | os.PathLike):  # The worker has the readers of other tools' files.
        files["initial"] = Path(initial)
    elif initial is not None:
        files["initial"] = folder / "initial.h5"
        write_transform(read_transform(initial), files["initial"])
    return files


def _compute(
    nodes: PairNodes, resample: bool, options: dict[str, Any]
) -> Steps[tuple[str, list[Any], PlacedVolume | None]]:
    images = {"fixed": PlacedVolume.of(nodes.fixed), "moving": PlacedVolume.of(nodes.moving)}
    fingerprints = [placed.fingerprint() for placed in images.values()]
    if options.get("shared_frame") in (None, "auto"):
        options = options | {"shared_frame": shared_frame(nodes.fixed, nodes.moving)}
    with scratch_folder() as folder:
        # The options are checked before anything is written.
        files_only = {"transform_only": True, "inverse_file": False}  # Slicer inverts a transform node itself.
        job = job_from_request(options | {"job": "register", "fixed": folder, "moving": folder} | files_only)
        job.check()
        files = yield from part(_write_inputs(nodes, images, folder), 0, 0.05)
        yield from part(worker.run_job(replace(job, **files), folder / "result"), 0.05, 0.95)
        keep_guides(files, folder / "result")
        archive = pack(folder / "result")
    result = load(archive)
    volume = None
    if resample and result.verdict != Verdict.FAILED:
        volume = yield from part(resampled(images["fixed"], images["moving"], result.transform), 0.95, 1)
    volumes.require_unchanged((nodes.fixed, nodes.moving), fingerprints)
    return archive, fingerprints, volume


def register(nodes: PairNodes, resample: bool, options: dict[str, Any]) -> Steps[StoredRegistration]:
    nodes.check()
    archive, fingerprints, volume = yield from part(_compute(nodes, resample, options), 0, 1, needs=nodes.all())

    result = load(archive)
    output = nodes.outputTransform
    failed = result.verdict == Verdict.FAILED
    if output is not None and (failed or output in transforms.parents(nodes.fixed)):
        vacate(output)
    name = _("{moving} to {fixed}").format(moving=nodes.moving.GetName(), fixed=nodes.fixed.GetName())
    carried = nodes.carried()
    correction = Correction.create([nodes.moving, *carried], name, linear=result.transform.IsLinear(), into=output)
    stored = StoredRegistration(volumes.add_node("vtkMRMLScriptedModuleNode", "RegSelect result"))
    stored.archive = archive
    stored.fingerprints = fingerprints
    stored.resample = resample
    stored.fixed, stored.moving = nodes.fixed, nodes.moving
    stored.carried = carried
    stored.corrections = correction.nodes
    stored.chosenTransform, stored.chosenVolume = output, nodes.outputVolume
    stored.show(result.transform, applied=not failed)
    if volume is not None:
        stored.store_volume(volume)
    return stored
