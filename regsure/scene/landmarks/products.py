"""What is made from a fit on request: the error map, the resampled volume, the next landmark and the report."""

from pathlib import Path

import numpy as np
import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.formats.markups import write_points
from regsure.imaging.points.lists import PointList, from_ras
from regsure.imaging.points.options import MILLIMETRES
from regsure.imaging.resampling import Grid
from regsure.jobs.landmarks import LandmarksJob
from regsure.landmarks.checking import Check, check_mapped
from regsure.landmarks.error_map import error_map
from regsure.landmarks.next_fiducial import Suggestion, suggest_fiducial
from regsure.scene import transforms, volumes
from regsure.scene.landmarks import markups
from regsure.scene.landmarks.drawing import error_colours
from regsure.scene.landmarks.scene_fit import Inputs, SceneFit
from regsure.scene.landmarks.settings import JOB_OPTIONS, Request
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Node, Steps, part
from regsure.scene.transforms import FLIP
from regsure.scene.views import show_volumes
from regsure.scene.volumes import PlacedVolume, VoxelGrid
from regsure.scene.worker.client import worker
from regsure.transforms.files import write_transform


def _placed_volume(result: SceneFit, side: str) -> PlacedVolume:
    volume = getattr(result.inputs.request, f"{side}_volume")
    if volume is None:
        raise InputError(_("Choose the fixed volume.") if side == "fixed" else _("Choose the moving volume."))
    return PlacedVolume.of(volume, result.outputs.placements)


def _fixed_lattice(result: SceneFit) -> tuple[VoxelGrid, np.ndarray]:
    """The fixed volume's voxels, and the 4 by 4 matrix from their indices to world RAS."""
    lattice = _placed_volume(result, "fixed").lattice.straightened()
    return lattice, np.asarray(transforms.as_matrix(lattice.placement))


def _lps_grid(lattice: VoxelGrid, ijk_to_ras: np.ndarray) -> Grid:
    ijk_to_lps = FLIP @ ijk_to_ras
    origin = ijk_to_lps[:3, 3]
    spacing = np.linalg.norm(ijk_to_lps[:3, :3], axis=0)
    direction = ijk_to_lps[:3, :3] / spacing
    return Grid(lattice.size, tuple(origin.tolist()), tuple(spacing.tolist()), tuple(direction.ravel().tolist()))


def add_error_map(result: SceneFit) -> Node:
    """Show the map over the fixed volume, green within the tolerance and red beyond it."""
    request = result.inputs.request
    lattice, ijk_to_ras = _fixed_lattice(result)
    grid = _lps_grid(lattice, ijk_to_ras)
    image = error_map(result.assessment.fit, grid, request.confidence, kind=request.kind, method=request.method)
    node = result.outputs.replace("errorMap", volumes.add_volume(image, _("Error map")))
    node.GetDisplayNode().SetAndObserveColorNodeID(error_colours().GetID())
    volumes.set_window(node, 0, 2 * request.tolerance)
    show_volumes(request.fixed_volume, node, opacity=0.35)
    return node


def add_resampled(result: SceneFit) -> Steps[Node]:
    request = result.inputs.request
    lattice, ijk_to_ras = _fixed_lattice(result)
    onto_fixed = transforms.inverse(transforms.to_vtk(result.assessment.fit.transform))
    steps = _placed_volume(result, "moving").then(onto_fixed).resampled(lattice)
    picture = yield from part(steps, 0, 1, needs=(request.fixed_volume, request.moving_volume))
    name = _("{name} resampled").format(name=request.moving_volume.GetName())
    node = volumes.add_node(volumes.volume_class(picture.voxels, picture.labels), name)
    volumes.fill_volume(node, picture.voxels, ijk_to_ras)
    volumes.display_like(node, request.moving_volume)
    show_volumes(request.fixed_volume, node)
    return result.outputs.replace("resampled", node)


def add_suggestion(result: SceneFit) -> Suggestion:
    if result.assessment.at_landmarks:
        raise InputError(_("Place a target first."))
    suggestion = suggest_fiducial(result.assessment.fit, result.assessment.fixed_targets)
    node = result.outputs.replace("suggestion", markups.add_list(_("Next landmark")))
    markups.fill_list(node, PointList(suggestion.position[None], (_("next landmark"),)))
    node.SetLocked(True)
    node.GetDisplayNode().SetGlyphType(slicer.vtkMRMLMarkupsDisplayNode.StarBurst2D)
    node.GetDisplayNode().SetSelectedColor(1.0, 0.6, 0.1)
    return suggestion


def _mapping(transform: Node) -> transforms.VtkTransform:
    """From fixed points to moving points in the world."""
    above = transforms.to_world(transform)
    return transforms.in_turn(transforms.inverse(above), transform.GetTransformFromParent(), above)


def check(request: Request, transform: Node) -> tuple[Check, Check]:
    """The landmarks' errors with the transform node as the moving image's parent, and without it."""
    transforms.require_transform(transform)
    pairs = Inputs.read(request, [transform]).pairs()
    fixed = pairs.fixed[pairs.used]
    mapped = from_ras(transforms.move_points(_mapping(transform), from_ras(fixed))) if len(fixed) else fixed
    return check_mapped(pairs, mapped, request.confidence), check_mapped(pairs, fixed, request.confidence)


def save_report(result: SceneFit, folder: Path, checked: Node = None) -> Steps[None]:
    """Write what `regsure landmarks` writes."""
    inputs = result.inputs
    request = inputs.request
    fit = result.assessment.fit
    options = {name: getattr(request, name) for name in JOB_OPTIONS}
    lists = ("fixed", "moving") if result.assessment.at_landmarks else ("fixed", "moving", "targets")
    sides_with_volume = ("fixed",) if request.moving_volume is None else ("fixed", "moving")
    left_out = [label for label, status in zip(fit.pairs.labels, fit.statuses, strict=True) if status == "left out"]
    with scratch_folder() as scratch:
        for name in lists:
            options[name] = scratch / f"{name}.mrk.json"
            write_points(options[name], getattr(inputs, name), request.unit)
        # In the unit px the job would count from each image's corner, and the scene does not.
        if request.fixed_volume is not None and request.unit in MILLIMETRES:
            to_millimetres = transforms.from_matrix(np.diag([MILLIMETRES[request.unit]] * 3 + [1.0]))
            for side in sides_with_volume:
                steps = _placed_volume(result, side).then(to_millimetres).write(scratch / f"{side}.nrrd")
                options[f"{side}_image"] = yield from part(steps, 0.0, 0.1)
        if checked is not None:
            in_effect = checked in transforms.parents(request.moving)  # Then the points have moved already.
            mapping = transforms.from_matrix(np.eye(4)) if in_effect else _mapping(checked)
            options["check_transform"] = scratch / "checked.h5"
            region = from_ras(fit.pairs.fixed[fit.pairs.used])
            write_transform(transforms.to_sitk(mapping, region), options["check_transform"])
        leave_out = "".join(f"{label};" for label in left_out) or None
        job = LandmarksJob(**options, leave_out=leave_out, assumed_error=inputs.assumed_error)
        yield from part(worker.run_job(job, folder), 0.1, 1.0)
