"""A registration as the scene holds it: its result, its nodes, and what the user can do with them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.jobs.accept import AcceptJob
from regsure.pairs.result import Registration
from regsure.report.pair_record import accept, load_registration
from regsure.report.record import read_record, write_record
from regsure.report.review import ReviewRecord, review_from, write_review
from regsure.scene import transforms, volumes
from regsure.scene.archive import unpacked
from regsure.scene.placement import Correction, set_parent
from regsure.scene.regselect.guides import kept_guides
from regsure.scene.settings import Reference, References, Settings, Value
from regsure.scene.task import Node, Steps, part
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker
from regsure.selection.candidates import Candidate


@lru_cache(maxsize=1)
def load(archive: str) -> Registration:
    with unpacked(archive) as folder:
        return load_registration(folder)


def resampled(fixed: PlacedVolume, moving: PlacedVolume, transform: sitk.Transform) -> Steps[PlacedVolume]:
    return moving.then(transforms.inverse(transforms.to_vtk(transform))).resampled(fixed.lattice)


def require_carriable(nodes: Collection[Node], fixed: Node) -> None:
    if not isinstance(nodes, Collection) or not all(isinstance(one, slicer.vtkMRMLTransformableNode) for one in nodes):
        raise InputError(_("'carry' must be a list of nodes that can go under a transform."))
    if {fixed, *transforms.parents(fixed)} & set(nodes):
        raise InputError(_("The fixed volume cannot move too. Choose another volume as the moving one."))


def identity_of(volume: Node) -> str:
    """The volume's name, and its patient and series if it was loaded from DICOM."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    facts = [volume.GetName()]
    if item := hierarchy.GetItemByDataNode(volume):
        tags = ("PatientName", "PatientID", "StudyDate")
        facts += [hierarchy.GetAttributeFromItemAncestor(item, f"DICOM.{tag}") for tag in tags]
        facts.append(hierarchy.GetItemUID(item, "DICOM"))
    return ", ".join(filter(None, facts))


class Reviewable(Settings):
    """A result that a person can accept or reject."""

    reviews = Value[list[dict[str, Any]]]([])  # Oldest first, each with the candidate that it is about.

    @property
    def result(self) -> Registration:
        raise NotImplementedError

    def review_obstacle(self) -> str:
        """Why the views no longer show the result, if so."""
        raise NotImplementedError

    @property
    def review(self) -> ReviewRecord | None:
        found = [values for values in self.reviews if values["candidate"] == self.result.strategy]
        return review_from(found[-1], _("This scene")) if found else None

    def record(self, review: ReviewRecord) -> None:
        self.reviews = [*self.reviews, review.values() | {"candidate": self.result.strategy}]

    def hand_on_review(self, report: Path) -> None:
        if review := self.review:
            write_review(report, review)


class StoredRegistration(Reviewable):
    archive = Value("")
    # Of the fixed and the moving volume, when they were registered.
    fingerprints = Value[list[dict[str, Any]]]([], stored_as="sightings")
    fixed = Reference()
    moving = Reference()
    carried = References()
    corrections = References()
    chosenTransform = Reference()  # Output nodes that the user chose, and that Undo therefore leaves.
    chosenVolume = Reference()
    resample = Value(False)
    volume = Reference()
    accepted = Value[int | None](None)  # The candidate that the user preferred.
    previewed = Value[int | None](None)
    appliedBeforePreview = Value(True)
    hardened = Value(False)
    previous = Reference()

    @property
    def result(self) -> Registration:
        automatic = load(self.archive)
        return automatic if self.accepted is None else accept(automatic, self.accepted)

    @property
    def candidates(self) -> list[Candidate]:
        return load(self.archive).candidates

    @property
    def metrics_used(self) -> list[str]:
        return load(self.archive).metrics_used

    @property
    def explanation(self) -> list[str]:
        return load(self.archive).choice

    @property
    def current(self) -> int:
        return [candidate.name for candidate in self.candidates].index(self.result.strategy)

    @property
    def correction(self) -> Correction:
        return Correction(self.corrections)

    def obstacle(self) -> str:
        """Why the moving volume can no longer be switched, if so."""
        if self.hardened:
            return str(_("The result has been hardened."))
        if self.fixed is None or self.moving is None or not self.corrections:
            return str(_("A node of this result has been deleted."))
        return ""

    def review_obstacle(self) -> str:
        if self.fixed is None or self.moving is None:
            return self.obstacle()
        if self.previewed is not None:
            return str(_("Use the candidate or end its preview."))
        return str(_("A volume or a transform has been changed. Register again.")) if self.outdated() else ""

    def outdated(self) -> bool:
        """Whether the volumes or the result's own transform have been moved or edited since."""
        if self.obstacle() or self.previewed is not None:
            return False
        images = [PlacedVolume.of(node, self.corrections) for node in (self.fixed, self.moving)]
        if not all(map(PlacedVolume.matches, images, self.fingerprints)):
            return True
        fixed, uncorrected = images
        corrected = PlacedVolume.of(self.moving)
        correction = transforms.in_turn(transforms.inverse(corrected.placement), uncorrected.placement)
        points = fixed.lattice.points()
        now = transforms.move_points(correction, points)
        then = transforms.move_points(transforms.to_vtk(self.result.transform), points)
        return self.correction.applied and not volumes.same_points(now, then)

    def show(self, transform: sitk.Transform, applied: bool) -> None:
        self.correction.set(transforms.to_vtk(transform))
        self.correction.apply(applied)

    def preview(self, index: int | None) -> None:
        """Show a candidate in the views. None goes back to the result."""
        if index is None and self.previewed is None:
            return
        if index is not None:
            self._registered_images()
            if self.previewed is None:
                self.appliedBeforePreview = self.correction.applied
        transform = self.result.transform if index is None else self.candidates[index].transform
        self.show(transform, index is not None or self.appliedBeforePreview)
        self.previewed = index

    def accept(self, index: int) -> Steps[None]:
        """Make a candidate the result, and resample again if there was to be a resampled volume."""
        fixed, moving = self._registered_images()
        transform = self.candidates[index].transform
        if self.resample:
            needs = (self.node, self.fixed, self.moving)
            self.store_volume((yield from part(resampled(fixed, moving, transform), 0, 1, needs=needs)))
        self.show(transform, True)
        self.accepted = index
        self.previewed = None

    def store_volume(self, placed: PlacedVolume) -> None:
        name = _("{name} registered").format(name=self.moving.GetName())
        node = self.volume or self.chosenVolume or volumes.add_node(self.moving.GetClassName(), name)
        volumes.fill_volume(node, placed.voxels, volumes.ijk_to_ras(self.fixed))
        set_parent(node, self.fixed.GetParentTransformNode())
        volumes.display_like(node, self.moving)
        self.volume = node

    def harden(self) -> None:
        if obstacle := self.obstacle():
            raise InputError(obstacle)
        if not self.correction.applied:
            raise InputError(_("The result is not applied."))
        for node in (self.moving, *self.carried):
            node.HardenTransform()
        self.hardened = True

    def undo(self) -> None:
        if self.hardened:
            raise InputError(self.obstacle())
        self.correction.remove(keep=self.chosenTransform)
        if self.volume is not None and self.volume is not self.chosenVolume:
            slicer.mrmlScene.RemoveNode(self.volume)
        slicer.mrmlScene.RemoveNode(self.node)

    def carry(self, nodes: Sequence[Node]) -> None:
        """Make these the nodes that move along. A new one moves at once, and one that is left out goes back."""
        if obstacle := self.obstacle():
            raise InputError(obstacle)
        require_carriable(nodes, self.fixed)
        correction, applied = self.correction, self.correction.applied
        self.carried = [node for node in dict.fromkeys(nodes) if node is not self.moving]
        correction.regroup([self.moving, *self.carried])
        self.corrections = correction.nodes
        shown = self.result.transform if self.previewed is None else self.candidates[self.previewed].transform
        self.show(shown, applied)

    def images(self) -> list[PlacedVolume]:
        """The fixed and the moving volume as they were registered, even if they have since been hardened or moved."""
        if self.fixed is None or self.moving is None:
            raise InputError(_("A node of this result has been deleted."))
        images = [
            PlacedVolume.of(node, self.corrections).placed_as(fingerprint)
            for node, fingerprint in zip((self.fixed, self.moving), self.fingerprints, strict=True)
        ]
        self._require_unchanged(images)
        return images

    def save_report(self, output: Path) -> Steps[None]:
        """Write what `regsure register` writes."""
        images = self.images()
        with unpacked(self.archive) as folder:
            record = read_record(folder)
            record["settings"] = kept_guides(record["settings"], folder)
            for name, placed in zip(("fixed", "moving"), images, strict=True):
                path = yield from part(placed.write(folder.parent / f"{name}.nrrd"), 0, 0.1)
                record["settings"][name] = str(path)
            write_record(folder, record)
            yield from part(worker.run_job(AcceptJob(result=folder, candidate=self.result.strategy), output), 0.1, 1)
        self.hand_on_review(output)

    def _registered_images(self) -> list[PlacedVolume]:
        if obstacle := self.obstacle():
            raise InputError(obstacle)
        images = [PlacedVolume.of(node, self.corrections) for node in (self.fixed, self.moving)]
        self._require_unchanged(images)
        return images

    def _require_unchanged(self, images: list[PlacedVolume]) -> None:
        if not all(map(PlacedVolume.matches, images, self.fingerprints)):
            raise InputError(_("A volume has been moved or edited since it was registered. Register again."))
