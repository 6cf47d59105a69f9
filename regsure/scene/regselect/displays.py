"""Volumes that are made only to be looked at: comparisons of a pair, error maps and edge maps."""

import numpy as np
import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from regsure.imaging.resampling import Grid
from regsure.jobs.job import job_from_request
from regsure.pairs.error_map import BAND_COLOURS, BAND_OPACITIES, band_names, bands, nothing_known
from regsure.pairs.result import Registration
from regsure.scene import transforms, volumes
from regsure.scene.placement import set_parent
from regsure.scene.regselect import worker_side
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node, Step, Steps, part
from regsure.scene.views import show_volumes
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker

_SQUARES = 8  # Of the checkerboard, along the volume's longest side.
_MOST_BAND_VOXELS = 160  # Along each axis.
_BANDS = "RegSure.errorBands"


def _grey(voxels: np.ndarray, node: Node) -> np.ndarray:
    """From 0 to 255, in the window that the user has set."""
    values = voxels[..., :3].mean(axis=-1) if voxels.ndim == 3 else voxels.astype(np.float32)
    display = node.GetDisplayNode()
    if display is not None and display.IsA("vtkMRMLScalarVolumeDisplayNode"):
        low, high = display.GetWindowLevelMin(), display.GetWindowLevelMax()
    else:
        low, high = node.GetImageData().GetScalarRange()
    return np.asarray(np.clip(np.nan_to_num((values - low) / ((high - low) or 1)), 0, 1) * 255, np.uint8)


def _odd_cubes(fixed: Node) -> tuple[np.ndarray, np.ndarray]:
    """Which squares of a slice, and which slices, are odd. The middle, which the views show first, is no border."""
    spacing, size = np.array(fixed.GetSpacing()), fixed.GetImageData().GetDimensions()
    side = (spacing * size).max() / _SQUARES
    i, j, k = (np.round((np.arange(n) - n / 2) * step / side) % 2 == 1 for n, step in zip(size, spacing, strict=True))
    return j[:, None] ^ i, k


def comparison(fixed: Node, moving: Node, view: str) -> Steps[Node]:
    """The two volumes as they lie now: cubes of each in turn ("checkerboard"), or magenta and green ("colours")."""
    fixed_image = PlacedVolume.of(fixed)
    moving_image = yield from part(PlacedVolume.of(moving).resampled(fixed_image.lattice), 0, 0.7)
    squares, slices = _odd_cubes(fixed)
    size = fixed_image.voxels.shape[:3]
    voxels = np.empty((*size, 3) if view == "colours" else size, np.uint8)
    for z, odd in enumerate(slices):
        yield Step(0.7 + 0.3 * z / len(slices), _("Preparing the views"))
        one, other = _grey(fixed_image.voxels[z], fixed), _grey(moving_image.voxels[z], moving)
        voxels[z] = np.stack([one, other, one], -1) if view == "colours" else np.where(squares ^ odd, other, one)
    node = slicer.mrmlScene.AddNewNodeByClass(volumes.volume_class(voxels), _("Comparison"))
    volumes.fill_volume(node, voxels, volumes.ijk_to_ras(fixed), copy=False)
    set_parent(node, fixed.GetParentTransformNode())
    volumes.set_window(node, 0, 255)
    show_volumes(node)
    return node


def _band_colours(tolerance: float) -> Node:
    """The scene's colour table for the bands of this tolerance. The data probe shows their names."""
    names = band_names(tolerance)
    for table in slicer.util.getNodesByClass("vtkMRMLColorTableNode"):
        if table.GetAttribute(_BANDS) == names[0]:
            return table
    table = slicer.vtkMRMLColorTableNode()
    table.SetName(slicer.mrmlScene.GenerateUniqueName(_("Error bands")))
    table.SetAttribute(_BANDS, names[0])
    table.SetTypeToUser()
    table.SetNumberOfColors(len(names) + 1)
    table.SetColor(0, "", 0, 0, 0, 0)
    for label, (name, colour, opacity) in enumerate(zip(names, BAND_COLOURS / 255, BAND_OPACITIES, strict=True), 1):
        table.SetColor(label, name, *colour, opacity)
    return slicer.mrmlScene.AddNode(table)


def error_map(result: Registration, fixed: Node, moving: Node) -> Node:
    """A label map of the bands of a result's error bound, shown over the pair. It lies in the world."""
    grid = result.fixed_grid
    size = np.minimum(grid.size, _MOST_BAND_VOXELS)
    spacing = np.multiply(grid.spacing, grid.size) / size
    origin = grid.origin + np.reshape(grid.direction, (3, 3)) @ (spacing - grid.spacing) / 2
    coarse = Grid(tuple(size.tolist()), tuple(origin), tuple(spacing), grid.direction)
    bounds = (result.local_error or nothing_known(grid)).on(coarse)
    labels = sitk.GetImageFromArray(1 + bands(sitk.GetArrayViewFromImage(bounds), result.tolerance_mm))
    labels.CopyInformation(bounds)
    node = volumes.add_volume(labels, _("Error map"), labels=True)
    node.GetDisplayNode().SetAndObserveColorNodeID(_band_colours(result.tolerance_mm).GetID())
    show_volumes(fixed, moving)
    slicer.util.setSliceViewerLayers(label=node, labelOpacity=1.0)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.SetUseLabelOutline(False)
    return node


def edge_map(node: Node, forest: str) -> Steps[Node]:
    """A volume's boundaries as a forest finds them, shown over it. They lie in its space, so they move with it."""
    with scratch_folder() as folder:
        image = yield from PlacedVolume.of(node, transforms.parents(node)).write(folder / "image.nrrd")
        job = job_from_request({"job": "edge-map", "image": image, "forest": forest})
        yield from worker.call(worker_side.edge_map, request=job.request(), file=str(folder / "edges.nrrd"))
        edges = sitk.ReadImage(folder / "edges.nrrd")
    made = volumes.add_volume(edges, _("{name} edges").format(name=node.GetName()))
    set_parent(made, node.GetParentTransformNode())
    volumes.set_window(made, 0, made.GetImageData().GetScalarRange()[1])
    made.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeYellow")
    show_volumes(node, made)
    return made
