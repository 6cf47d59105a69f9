"""The directions of a diffusion series' gradients, which have to turn with the image."""

import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.paths import ending_of
from regsure.jobs.handover.route import Route
from regsure.outputs import write_text
from regsure.report.motion import describe_motion
from regsure.tables import read_text
from regsure.transforms.formats.frames import ImageFrame


def _nearest_turn(linear: np.ndarray) -> np.ndarray:
    """The orthogonal part of a 3x3 matrix."""
    left, _, right = np.linalg.svd(linear)
    return np.asarray(left @ right)


def turn_along(route: Route, name: str) -> np.ndarray:
    """The 3x3 matrix that takes LPS directions from the source to the destination."""
    if not route.is_linear:
        text = f"The diffusion gradients of {name} are turned as a whole, and do not follow the deformation."
        route.note("gradients_turned_rigidly", f"{text} Fit the diffusion model first, and move its maps.")
    linear, d = np.eye(3), route.dimension
    linear[:d, :d] = describe_motion(route.pull, route.destination.grid).matrix[:d, :d]
    return _nearest_turn(linear).T


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name[: len(path.name) - len(ending_of(path))] + ending)


def write_gradient_files(source: Path, output: Path, before: sitk.Image, after: sitk.Image, route: Route) -> None:
    """FSL's .bvec and .bval, if the source has them. Its directions are counted along the voxel axes."""
    if not (file := _beside(source, ".bvec")).is_file():
        return
    try:
        table = np.loadtxt(read_text(file).splitlines(), ndmin=2)
        directions = table if len(table) == 3 else table.T
        old, new = (_nearest_turn(ImageFrame.of(image).to_fsl[:3, :3]) for image in (before, after))
        turned = new @ turn_along(route, source.name) @ old.T @ directions
    except ValueError as error:
        raise InputError(f"{file} does not hold three numbers for each volume. Mend it, or move it away.") from error
    lines = (" ".join(f"{value:z.6f}" for value in row) + "\n" for row in (turned if len(table) == 3 else turned.T))
    write_text(_beside(output, ".bvec"), "".join(lines))
    if _beside(source, ".bval").is_file():
        shutil.copyfile(_beside(source, ".bval"), _beside(output, ".bval"))
