"""The steps of one alignment, from nodes or a file through the worker to nodes."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from regsure.jobs.job import job_from_request
from regsure.jobs.sequence import TRANSFORMS
from regsure.report.record import plain
from regsure.scene import transforms, volumes
from regsure.scene.archive import pack, unpacked
from regsure.scene.placement import set_parent
from regsure.scene.scratch import scratch_folder
from regsure.scene.sequence import browsing, plots, time_points, worker_side
from regsure.scene.sequence.frames import Frames, browser_of, frames_of, voxels_of_frames
from regsure.scene.sequence.stored import StoredAlignment, load
from regsure.scene.task import Node, Steps, counting, part
from regsure.scene.worker.client import worker
from regsure.sequence.result import Alignment


def _resample(frames: Frames, options: dict[str, Any], mask: Node = None) -> Steps[tuple[str, Node]]:
    """The stored alignment, and a sequence of aligned frames that is not yet in the scene."""
    with scratch_folder() as folder:
        if frames.first.IsA("vtkMRMLLabelMapVolumeNode"):
            options = options | {"interpolation": "nearest"}
        job: Any = job_from_request(options | {"job": "sequence", "input": folder})
        job.check()
        yield from frames.gather()
        job = replace(job, **(yield from part(frames.write(folder / "frames.npy"), 0, 0.1)))
        if mask is not None:
            job = replace(job, mask=(yield from part(frames.write_mask(mask, folder / "mask.npy"), 0.1, 0.1)))
        places = {"frames": str(folder / "aligned"), "stored": str(folder / "stored")}
        file = yield from part(worker.call(worker_side.align, request=job.request(), **places), 0.1, 0.8)
        archive = pack(folder / "stored")
        alignment = load(archive)
        matrix = frames.matrices[alignment.anchor].copy()
        matrix[:3, 3] += matrix[:3, :3] @ alignment.canvas(job.canvas).start
        kept = np.flatnonzero(~alignment.poor).tolist() if job.drop_poor else range(len(alignment))
        name = _("{name} aligned").format(name=frames.node.GetName())
        return archive, (yield from part(frames.read(Path(file), matrix, kept, name), 0.8, 1))


def _transform_sequence(frames: Frames, alignment: Alignment) -> Steps[Node]:
    """Each transform, as the parent of its frame, puts it on the anchor."""
    sequence = frames.new_sequence(_("{name} transforms").format(name=frames.node.GetName()))
    linear = alignment.model != "deformable"
    node = slicer.vtkMRMLLinearTransformNode() if linear else slicer.vtkMRMLTransformNode()
    node.SetName(sequence.GetName())
    anchor = frames.matrices[alignment.anchor]
    matrix = vtk.vtkMatrix4x4()
    onto_anchor = anchor @ np.linalg.inv(frames.matrices @ alignment.motion.voxel_matrices)
    for index, step in enumerate(counting(len(alignment), _("Loading the transforms"))):
        yield step
        if linear:
            matrix.DeepCopy(onto_anchor[index].ravel().tolist())
            node.SetMatrixTransformToParent(matrix)
        else:
            motion = transforms.to_vtk(alignment.world_transform(index, transforms.FLIP @ anchor))
            to_frame = transforms.from_matrix(frames.matrices[index] @ np.linalg.inv(anchor))
            transforms.set_from_parent(node, transforms.in_turn(motion, to_frame))
        sequence.SetDataNodeAtValue(node, frames.values[index])
    return sequence


def _stack(sequence: Node) -> Steps[Node]:
    """A sequence of slices as one volume, not yet in the scene."""
    frames = frames_of(sequence)
    planes = []
    stack = frames[0].CreateNodeInstance()
    stack.UnRegister(None)
    stack.SetName(slicer.mrmlScene.GenerateUniqueName(_("{name} stack").format(name=sequence.GetName())))
    for step, plane in zip(counting(len(frames), _("Stacking the frames")), voxels_of_frames(frames), strict=True):
        yield step
        planes.append(plane)
    volumes.fill_volume(stack, np.concatenate(planes), volumes.ijk_to_ras(frames[0]), copy=False)
    return stack


def _store(archive: str, name: str) -> StoredAlignment:
    stored = StoredAlignment(volumes.add_node("vtkMRMLScriptedModuleNode", "MSTSequence result"))
    stored.archive = archive
    stored.made = plots.add_plots(load(archive), name)
    stored.motionChart, stored.qualityChart, stored.table = stored.made[:3]
    return stored


def _compute(frames: Frames, options: dict[str, Any], mask: Node) -> Steps[tuple[str, Node, Node, Node]]:
    """The stored alignment, the aligned frames, their transforms and any stack. None is in the scene yet."""
    archive, aligned = yield from part(_resample(frames, options, mask), 0, 0.9)
    frame_transforms = yield from part(_transform_sequence(frames, load(archive)), 0.9, 0.97)
    stack = None
    if frames.is_stack:
        stack = yield from part(_stack(aligned), 0.97, 1)
    return archive, aligned, frame_transforms, stack


def align_node(node: Node, options: dict[str, Any], mask: Node) -> Steps[StoredAlignment]:
    frames = yield from part(Frames.of(node), 0, 0, needs=[node])
    archive, aligned, frame_transforms, stack = yield from part(
        _compute(frames, options, mask), 0, 1, needs=(node, mask)
    )

    stored = _store(archive, node.GetName())
    made = [aligned, frame_transforms]
    if frames.copied_from is not None:
        made.append(frames.node)
        time_points.show_like(frames.node, browsing.add_browser(node, made), node)
        node = frames.node
    browser = browser_of(node)
    anchor = stored.result.anchor
    parent = browsing.anchor_parent(frames, anchor, made)
    if browser is None:
        browser = browsing.add_browser(node, made)
        if not frames.is_stack:
            browser.AddSynchronizedSequenceNode(node)
    # The transforms come first: they lead a new browser, and have every frame.
    browsing.show_in(browser, frames, anchor, [frame_transforms, aligned], parent)
    browsing.keep_index_when_saved(frame_transforms, made)
    if stack is not None:
        made.append(slicer.mrmlScene.AddNode(stack))
        set_parent(stack, parent)
        volumes.display_like(stack, node)
    stored.input = node
    stored.aligned = aligned
    stored.transforms = frame_transforms
    stored.stack = stack
    stored.browser = browser
    stored.options = plain(options)
    stored.checksum = frames.checksum
    stored.made = [*stored.made, *made]
    return stored


def align_file(file: Path, output: Path, options: dict[str, Any]) -> Steps[StoredAlignment]:
    yield from worker.run_job(job_from_request(options | {"job": "sequence", "input": file}), output)
    with scratch_folder() as folder:
        (folder / "stored").mkdir()
        shutil.copy(output / TRANSFORMS, folder / "stored")
        stored = _store(pack(folder / "stored"), file.name)
    stored.folder = str(output)
    return stored


def apply(stored: StoredAlignment, node: Node) -> Steps[Node]:
    """A new sequence of a node's frames, moved by a stored alignment."""
    frames = yield from part(Frames.of(node), 0, 0, needs=[node])
    with unpacked(stored.archive) as folder:
        options = {name: stored.options.get(name) for name in ("canvas", "drop_poor", "interpolation")}
        steps = _resample(frames, options | {"transforms": folder / TRANSFORMS})
        _archive, aligned = yield from part(steps, 0, 1, needs=(node, stored.node))
    browser = browser_of(node) or stored.browser
    anchor = stored.result.anchor
    made = [aligned]
    if browser is None or not browsing.can_show(browser, aligned, frames.values[anchor]):
        browser = browsing.add_browser(node, made)
    browsing.show_in(browser, frames, anchor, [aligned], browsing.anchor_parent(frames, anchor, made))
    stored.made = [*stored.made, *made]
    return aligned
