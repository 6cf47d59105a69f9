"""Targets, landmarks, label maps and the frame of reference, from nodes to what the worker reads."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.formats.markups import write_points
from regsure.imaging.points.lists import PointList
from regsure.imaging.points.pairing import label_key
from regsure.scene.landmarks.markups import left_out_rows, points_of, require_markups
from regsure.scene.masks import labels_on, mask_on, segment_names
from regsure.scene.placement import set_parent
from regsure.scene.task import Node, Steps, run
from regsure.scene.volumes import PlacedVolume

_FRAME_OF_REFERENCE = "0020,0052"

_KEPT = "guides"  # A folder of a stored result.
_SHOWN = [f"{side}_{kind}" for side in ("fixed", "moving") for kind in ("target", "landmarks", "labels", "mask")]


@dataclass(frozen=True)
class GuideNodes:
    """A target and `keep_volume` may also be a segmentation with the name or ID of one of its segments."""

    fixed_target: Any = None
    moving_target: Any = None
    landmarks: tuple[Node, Node] | None = None
    keep_volume: Any = None
    fixed_labels: Node = None
    moving_labels: Node = None
    fixed_mask: Node = None
    moving_mask: Node = None

    def check(self) -> None:
        if self.landmarks is not None:
            if not isinstance(self.landmarks, tuple | list) or len(self.landmarks) != 2:
                raise InputError(_("'landmarks' must be two point lists: the fixed and the moving one."))
            for node in self.landmarks:
                require_markups(node)
            if self.landmarks[0] is self.landmarks[1]:
                raise InputError(_("The fixed and the moving list are the same. Choose two different lists."))
        for node in self.on("fixed") + self.on("moving"):
            if not isinstance(node, slicer.vtkMRMLDisplayableNode):
                raise InputError(_("A node is needed, not {kind}.").format(kind=type(node).__name__))
        if len({_is_segmentation(node) for node in (self.fixed_labels, self.moving_labels) if node}) > 1:
            raise InputError(_("Give the labels as two segmentations, or as two label maps."))

    def on(self, side: str) -> list[Node]:
        """The nodes that lie on the "fixed" or the "moving" volume."""
        given = [getattr(self, f"{side}_{kind}") for kind in ("target", "labels", "mask")]
        given += [self.landmarks[side == "moving"]] if self.landmarks else []
        given += [self.keep_volume] if side == "moving" else []
        return [_with_segment(one)[0] for one in given if one is not None]

    def write(self, images: dict[str, PlacedVolume], folder: Path) -> Steps[dict[str, Path]]:
        """The files, by the names of the job's options."""
        files = {}
        for side, node in zip(images, self.landmarks or (), strict=False):
            points = points_of(node)
            if side == "fixed":  # As LandmarkError marks them.
                left_out = np.isin(np.arange(len(points.positions)), left_out_rows(node))
                points = replace(points, positions=np.where(left_out[:, None], np.nan, points.positions))
            files[f"{side}_landmarks"] = _written(points, node, folder / f"{side}_landmarks.mrk.json")
        for name, side in ("fixed_target", "fixed"), ("moving_target", "moving"), ("keep_volume", "moving"):
            node, segment = _with_segment(getattr(self, name))
            if isinstance(node, slicer.vtkMRMLMarkupsFiducialNode):
                files[name] = _written(points_of(node), node, folder / f"{name}.mrk.json")
            elif node is not None:
                mask = yield from mask_on(node, images[side].lattice.straightened(), segment)
                files[name] = yield from mask.write(folder / f"{name}.nrrd")
        names = segment_names(self.fixed_labels) if _is_segmentation(self.fixed_labels) else []
        for side, placed in images.items():
            if node := getattr(self, f"{side}_mask"):
                mask = yield from mask_on(node, placed.lattice.straightened())
                files[f"{side}_mask"] = yield from mask.write(folder / f"{side}_mask.nrrd")
            if node := getattr(self, f"{side}_labels"):
                labels = yield from labels_on(node, placed.lattice.straightened(), names)
                files[f"{side}_labels"] = yield from labels.write(folder / f"{side}_labels.nrrd")
        return files

    def write_unplaced(self, images: list[PlacedVolume], moving: Node, folder: Path) -> dict[str, Path]:
        """As `write`, with what is drawn on the moving volume lying as that volume does without its parents."""
        nodes = self.on("moving")
        parent = moving.GetParentTransformNode()
        for node in nodes:
            if node.GetParentTransformNode() is not parent:
                message = _(
                    "{name} is not under the same transform as the moving volume. Put it there, or take both out."
                )
                raise InputError(message.format(name=node.GetName()))
        try:
            for node in nodes:
                set_parent(node, None)
            return run(self.write(dict(zip(("fixed", "moving"), images, strict=True)), folder))
        finally:
            for node in nodes:
                set_parent(node, parent)

    def name_labels(self, files: Mapping[str, Path]) -> None:
        """Give the label maps that `write` made of two segmentations the names of their segments."""
        if not _is_segmentation(self.fixed_labels):
            return
        segmentation, keys = self.fixed_labels.GetSegmentation(), segment_names(self.fixed_labels)
        titles = (segmentation.GetSegment(one).GetName() for one in segmentation.GetSegmentIDs())
        names = {label_key(title): title for title in titles}
        for path in files["fixed_labels"], files["moving_labels"]:
            labels = sitk.ReadImage(path)
            for index, value in enumerate(np.flatnonzero(np.bincount(sitk.GetArrayViewFromImage(labels).ravel())[1:])):
                for key, fact in {"Name": names[keys[value]], "LabelValue": value + 1, "Layer": 0}.items():
                    labels.SetMetaData(f"Segment{index}_{key}", str(fact))
            sitk.WriteImage(labels, path)


def keep_guides(files: Mapping[str, Path], result: Path) -> None:
    """Put beside a result the files that its report draws and measures."""
    for name in files.keys() & _SHOWN:
        (result / _KEPT).mkdir(exist_ok=True)
        shutil.move(files[name], result / _KEPT / files[name].name)


def kept_guides(settings: Mapping[str, Any], result: Path) -> dict[str, Any]:
    """A stored result's settings, with those files where they now are."""
    paths = {name: next((result / _KEPT).glob(f"{name}.*"), None) for name in _SHOWN}
    return {**settings} | {name: path and str(path) for name, path in paths.items()}


def shared_frame(fixed: Node, moving: Node) -> str:
    """By Slicer's DICOM database, while neither volume is under a transform: "yes", "no", or else "auto"."""
    database, frames = getattr(slicer, "dicomDatabase", None), []
    for node in fixed, moving:
        instances = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
        if not (database and instances) or node.GetParentTransformNode():
            return "auto"
        frames.append(database.instanceValue(instances[0], _FRAME_OF_REFERENCE))
    return "auto" if not all(frames) else "yes" if frames[0] == frames[1] else "no"


def _is_segmentation(node: Node) -> bool:
    return isinstance(node, slicer.vtkMRMLSegmentationNode)


def _with_segment(given: Any) -> tuple[Node, str]:
    is_named = isinstance(given, tuple | list) and len(given) == 2 and _is_segmentation(given[0])
    return (given[0], str(given[1])) if is_named else (given, "")


def _written(points: PointList, node: Node, path: Path) -> Path:
    if not points.placed.any():
        raise InputError(
            _("{name} has no points. Place some, or choose None in its place.").format(name=node.GetName())
        )
    write_points(path, points)
    return path
