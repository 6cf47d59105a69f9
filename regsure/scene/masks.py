"""Masks and label maps from a segmentation, a region of interest or a label map."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.pairing import label_key
from regsure.scene import transforms
from regsure.scene.task import Node, Steps
from regsure.scene.volumes import PlacedVolume, VoxelGrid


def _chosen(node: Node, segment: str) -> list[str]:
    """The ID of the segment with this ID or name, or else those of the visible segments."""
    segmentation, display = node.GetSegmentation(), node.GetDisplayNode()
    identifiers = list(segmentation.GetSegmentIDs())
    if not segment:
        return [one for one in identifiers if display is None or display.GetSegmentVisibility(one)]
    named = [one for one in identifiers if segmentation.GetSegment(one).GetName() == segment]
    found = [segment] if segment in identifiers else named
    if len(found) != 1:
        message = _("{name} has no single segment {segment}. Choose one of its segments.")
        raise InputError(message.format(name=node.GetName(), segment=repr(segment)))
    return found


def segment_names(node: Node) -> list[str]:
    """Of the visible segments, without what a person would not notice."""
    return [label_key(node.GetSegmentation().GetSegment(one).GetName()) for one in _chosen(node, "")]


def visible_segments(node: Node, chosen: str = "") -> Iterator[tuple[str, PlacedVolume]]:
    """Each with its name; or the chosen one, visible or not."""
    name = slicer.vtkSegmentationConverter.GetSegmentationBinaryLabelmapRepresentationName()
    segmentation = node.GetSegmentation()
    if not segmentation.ContainsRepresentation(name):
        segmentation = slicer.vtkSegmentation()  # Convert a copy: the input stays as it is.
        segmentation.DeepCopy(node.GetSegmentation())
        segmentation.CreateRepresentation(name)
    for identifier in _chosen(node, chosen):
        segment = segmentation.GetSegment(identifier)
        data = segment.GetRepresentation(name)
        if data is not None and not data.IsEmpty():
            matrix = vtk.vtkMatrix4x4()
            data.GetImageToWorldMatrix(matrix)
            layer = PlacedVolume.of_data(data, transforms.from_matrix(transforms.array_of(matrix)), labels=True)
            inside = (layer.voxels == segment.GetLabelValue()).view(np.uint8)
            yield segment.GetName(), PlacedVolume(inside, layer.placement, labels=True).then(transforms.to_world(node))


def _box(node: Node) -> PlacedVolume:
    """Eight voxels that fill the region."""
    halves = np.diag([*np.maximum(node.GetSize(), 1e-6) / 2, 1.0])
    halves[:3, 3] = -halves.diagonal()[:3] / 2
    placement = transforms.from_matrix(transforms.array_of(node.GetObjectToNodeMatrix()) @ halves)
    return PlacedVolume(np.ones((2, 2, 2), np.uint8), placement, labels=True).then(transforms.to_world(node))


def _regions(node: Node, segment: str) -> Iterator[PlacedVolume]:
    if isinstance(node, slicer.vtkMRMLSegmentationNode):
        return (region for _name, region in visible_segments(node, segment))
    if isinstance(node, slicer.vtkMRMLMarkupsROINode):
        return iter([_box(node)])
    volume = PlacedVolume.of(node)
    voxels = volume.voxels.reshape(*volume.voxels.shape[:3], -1)
    return iter([PlacedVolume(np.nan_to_num(voxels).any(axis=-1).view(np.uint8), volume.placement, labels=True)])


def mask_on(node: Node, lattice: VoxelGrid, segment: str = "") -> Steps[PlacedVolume]:
    """Ones where the node covers the lattice. Of a segmentation, the named or else the visible segments count."""
    inside = np.zeros(lattice.size[::-1], np.uint8)
    for region in _regions(node, segment):
        inside |= (yield from region.resampled(lattice)).voxels
    if not inside.any():
        message = _("The mask {name} covers no part of its volume. Move it, or make one of its segments visible.")
        raise InputError(message.format(name=node.GetName()))
    return PlacedVolume(inside, lattice.placement, labels=True)


def labels_on(node: Node, lattice: VoxelGrid, names: Sequence[str]) -> Steps[PlacedVolume]:
    """A label map on the lattice. The visible segments of a segmentation are numbered by `names`, from 1."""
    if not isinstance(node, slicer.vtkMRMLSegmentationNode):
        return (yield from replace(PlacedVolume.of(node), labels=True).resampled(lattice))
    labels = np.zeros(lattice.size[::-1], np.uint16)
    for name, region in visible_segments(node):
        if label_key(name) in names:
            labels[(yield from region.resampled(lattice)).voxels != 0] = names.index(label_key(name)) + 1
    if not labels.any():
        message = _("No visible segment of {name} lies on its volume and is named as one on the other. Rename them.")
        raise InputError(message.format(name=node.GetName()))
    return PlacedVolume(labels, lattice.placement, labels=True)
