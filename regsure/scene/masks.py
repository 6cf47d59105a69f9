"""Masks from a segmentation, a region of interest or a label map."""

from collections.abc import Iterator

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.scene import transforms
from regsure.scene.task import Node, Steps
from regsure.scene.volumes import PlacedVolume, VoxelGrid


def visible_segments(node: Node) -> Iterator[tuple[str, PlacedVolume]]:
    """Each with its name."""
    name = slicer.vtkSegmentationConverter.GetSegmentationBinaryLabelmapRepresentationName()
    segmentation, display = node.GetSegmentation(), node.GetDisplayNode()
    if not segmentation.ContainsRepresentation(name):
        segmentation = slicer.vtkSegmentation()  # Convert a copy: the input stays as it is.
        segmentation.DeepCopy(node.GetSegmentation())
        segmentation.CreateRepresentation(name)
    for identifier in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(identifier)
        data = segment.GetRepresentation(name)
        if data is not None and not data.IsEmpty() and (display is None or display.GetSegmentVisibility(identifier)):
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


def _regions(node: Node) -> Iterator[PlacedVolume]:
    if isinstance(node, slicer.vtkMRMLSegmentationNode):
        return (region for _name, region in visible_segments(node))
    if isinstance(node, slicer.vtkMRMLMarkupsROINode):
        return iter([_box(node)])
    volume = PlacedVolume.of(node)
    voxels = volume.voxels.reshape(*volume.voxels.shape[:3], -1)
    return iter([PlacedVolume(np.nan_to_num(voxels).any(axis=-1).view(np.uint8), volume.placement, labels=True)])


def mask_on(node: Node, lattice: VoxelGrid) -> Steps[PlacedVolume]:
    """Ones where the node covers the lattice. Of a segmentation, the visible segments count."""
    inside = np.zeros(lattice.size[::-1], np.uint8)
    for region in _regions(node):
        inside |= (yield from region.resampled(lattice)).voxels
    if not inside.any():
        message = _("The mask {name} covers no part of its volume. Move it, or make one of its segments visible.")
        raise InputError(message.format(name=node.GetName()))
    return PlacedVolume(inside, lattice.placement, labels=True)
