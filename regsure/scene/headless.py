"""The command line inside Slicer. It runs with the worker's packages, and can take its inputs from a saved scene."""

import argparse
import itertools
import os
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import slicer

from regsure.errors import InputError
from regsure.jobs.job import JOB_NAMES, job_class
from regsure.jobs.settings import settings_of
from regsure.scene import transforms, volumes
from regsure.scene.masks import mask_on
from regsure.scene.scratch import scratch_folder
from regsure.scene.sequence import time_points
from regsure.scene.task import Node, Steps, run
from regsure.scene.volumes import PlacedVolume
from regsure.scene.worker.client import worker
from regsure.scene.worker.process import WorkerError, launch_plan
from regsure.transforms.files import write_transform

_FAULT, _BAD_INPUT = 1, 2
_KINDS = ("Volume", "Sequence", "Transform", "Markups", "Segmentation")


def _file_arguments(arguments: list[str]) -> Iterator[tuple[int, str]]:
    """The place of each argument that names an input file, with the name of its setting."""
    settings = settings_of(job_class(arguments[0]))
    positional = [setting for setting in settings.values() if setting.required]
    place = 1
    while place < len(arguments):
        word = arguments[place]
        if word.startswith("-"):
            setting = settings.get(word.lstrip("-").replace("-", "_"))
            if setting is None:
                count = 1 if word in ("-o", "--output") else 0
            elif setting.kind is bool:
                count = 0
            else:
                count = setting.count or 1
            if setting and setting.kind is Path and place + 1 < len(arguments):
                yield place + 1, setting.name
            place += 1 + count
            continue
        if positional and positional[0].kind is Path:
            yield place, positional[0].name
        if positional and positional[0].count is not None:
            positional.pop(0)
        place += 1


def _find(name: str) -> Node:
    nodes = [node for kind in _KINDS for node in slicer.util.getNodesByClass(f"vtkMRML{kind}Node")]
    nodes = [node for node in nodes if not node.GetHideFromEditors()]
    found = [node for node in nodes if node.GetName() == name]
    # A sequence and the volume that shows its current frame share their name.
    found = [node for node in found if node.IsA("vtkMRMLSequenceNode")] or found
    if len(found) > 1:
        raise InputError(f"The scene has {len(found)} nodes named {name!r}. Rename all but one.")
    if not found and not os.path.exists(name):  # noqa: PTH110 (Path's raises on an overlong name)
        names = ", ".join(sorted({node.GetName() for node in nodes}))
        raise InputError(f"{name!r} is neither a node in the scene nor a file. The scene has: {names}.")
    return found[0] if found else None


def _save(node: Node, writer: Node, path: Path) -> Path:
    writer.SetFileName(str(path))
    writer.SetUseCompression(False)
    if not writer.WriteData(node):
        raise InputError(
            f"{node.GetName()} cannot be used as an input. {writer.GetUserMessages().GetAllMessagesAsString()}"
        )
    return path


def _export(node: Node, role: str, others: dict[str, Node], folder: Path) -> Steps[Path]:
    """A node as a file, in world coordinates. `others` are the nodes of all the settings."""
    if role.endswith("mask"):
        image = others.get("input" if role == "mask" else role.removesuffix("_mask"))
        if image is not None:
            image = image.GetNthDataNode(0) if image.IsA("vtkMRMLSequenceNode") else image
            mask = yield from mask_on(node, PlacedVolume.of(image).lattice.straightened())
            return (yield from mask.write(folder / "mask.nrrd"))
    if role == "input" and volumes.holds_time_points(node):
        node = yield from time_points.as_sequence(node)
    if node.IsA("vtkMRMLVolumeNode"):
        # Transforms to rank take the place of the moving volume's parents, as in the panel.
        without = transforms.parents(node) if role == "moving" and "transforms" in others else []
        return (yield from PlacedVolume.of(node, without).write(folder / f"{role}.nrrd"))
    if node.IsA("vtkMRMLSequenceNode"):
        return _save(node, slicer.vtkMRMLVolumeSequenceStorageNode(), folder / "sequence.seq.nrrd")
    if node.IsA("vtkMRMLMarkupsFiducialNode"):
        copy = slicer.vtkMRMLMarkupsFiducialNode()
        copy.CopyContent(node)
        copy.ApplyTransform(transforms.to_world(node))
        return _save(copy, slicer.vtkMRMLMarkupsJsonStorageNode(), folder / f"{role}.mrk.json")
    if node.IsA("vtkMRMLTransformNode"):
        in_effect = role == "initial" and "moving" in others and node in transforms.parents(others["moving"])
        path = folder / (re.sub(r"\W+", "_", node.GetName()) + ".h5")
        mapping = transforms.in_turn() if in_effect else transforms.from_world(node)
        bounds = [0.0] * 6
        if "fixed" in others:
            others["fixed"].GetRASBounds(bounds)
        write_transform(transforms.to_sitk(mapping, np.reshape(bounds, (3, 2)).T), path)
        return path
    raise InputError(f"{node.GetName()} cannot be the input '{role}'. A mask needs its image to be in the scene too.")


def _with_files(arguments: list[str], scene: str, folder: Path) -> Steps[list[str]]:
    """The arguments, with a file in place of each node's name."""
    if not arguments or arguments[0] not in JOB_NAMES:
        raise InputError(f"--scene goes with one of these commands: {', '.join(JOB_NAMES)}.")
    try:
        slicer.util.loadScene(str(Path(scene).absolute()), {})
    except RuntimeError as error:
        raise InputError(f"Cannot open the scene {scene}. Give an .mrb or .mrml file that Slicer saved.") from error
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    found = [(place, role, _find(words[place])) for place, role in _file_arguments(words)]
    named = [(place, role, node) for place, role, node in found if node]
    others = {role: node for _place, role, node in named}
    for place, role, node in named:
        (folder / str(place)).mkdir()
        words[place] = str((yield from _export(node, role, others, folder / str(place))))
    return words


def _relayed(command: list[str], environment: dict[str, str]) -> int:
    """Run the command, and print its lines from here: Slicer garbles what a child process prints beyond ASCII."""
    lines: queue.Queue[tuple[str, TextIO]] = queue.Queue()

    def listen(pipe: Iterable[str], stream: TextIO) -> None:
        for line in itertools.chain(pipe, [""]):
            lines.put((line, stream))

    pipes: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "encoding": "utf-8",
        "errors": "replace",
    }
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        streams = {process.stdout: sys.stdout, process.stderr: sys.stderr}
        for pair in streams.items():
            threading.Thread(target=listen, args=pair, daemon=True).start()
        still_open = len(streams)
        while still_open:
            line, stream = lines.get()  # Only the main thread may write to Slicer's streams.
            stream.write(line)
            still_open -= not line
    return process.returncode


def main(arguments: list[str]) -> int:
    """Run a command line and return its exit status."""
    parser = argparse.ArgumentParser("RegSureHeadless.py", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--install-packages", action="store_true")
    parser.add_argument("--scene")
    try:
        ours, rest = parser.parse_known_args(arguments[1:] if arguments[:1] == ["--"] else arguments)
        worker.may_install |= ours.install_packages
        run(worker.prepare())
        worker.stop()
        if ours.install_packages and not rest:
            return 0
        with scratch_folder() as folder:
            command, environment = launch_plan(
                "regsure", run(_with_files(rest, ours.scene, folder)) if ours.scene else rest
            )
            return _relayed(command, environment)
    except (argparse.ArgumentError, InputError, WorkerError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _FAULT if isinstance(error, WorkerError) else _BAD_INPUT
