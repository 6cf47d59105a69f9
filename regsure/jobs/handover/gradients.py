"""The directions of a diffusion series' gradients, which have to turn with the image."""

import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.paths import gradient_files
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
        route.doubt("gradients_turned_rigidly", f"{text} Fit the diffusion model first, and move its maps.")
    linear, d = np.eye(3), route.dimension
    linear[:d, :d] = describe_motion(route.pull, route.destination.grid).matrix[:d, :d]
    return _nearest_turn(linear).T


def doubt_dicom_gradients(frames: list[sitk.Image], route: Route, name: str, *, stays_dicom: bool) -> None:
    """Only DICOM's standard attribute is carried along. Most scanners keep the directions in private ones."""
    from regsure.jobs.handover.dicom.objects import read_header

    if len(frames) == 1:
        return
    files = dict.fromkeys(source.files[0] for frame in frames if (source := dicom_source(frame)))
    headers = [read_header(file) for file in files]
    keywords = {element.keyword for header in headers for element in header.iterall()}
    is_turned = stays_dicom and "DiffusionGradientOrientation" in keywords
    if not is_turned and ("DiffusionBValue" in keywords or "DIFFUSION" in (headers[0].get("ImageType") or ())):
        text = f"The moved {name} has no diffusion gradients, and the original ones no longer fit it."
        route.doubt("gradients_dropped", f"{text} Convert it to NIfTI with a .bvec file, and move that.")


def write_gradient_files(source: Path, output: Path, before: sitk.Image, after: sitk.Image, route: Route) -> None:
    """FSL's .bvec and .bval, if the source has them. Its directions are counted along the voxel axes."""
    if not (files := gradient_files(source)):
        return
    file, *strengths = files
    try:
        table = np.loadtxt(read_text(file).splitlines(), ndmin=2)
        directions = table if len(table) == 3 else table.T
        old, new = (_nearest_turn(ImageFrame.of(image).to_fsl[:3, :3]) for image in (before, after))
        turned = new @ turn_along(route, source.name) @ old.T @ directions
    except ValueError as error:
        raise InputError(f"{file} does not hold three numbers for each volume. Mend it, or move it away.") from error
    lines = (" ".join(f"{value:z.6f}" for value in row) + "\n" for row in (turned if len(table) == 3 else turned.T))
    write_text(output.with_name(file.name), "".join(lines))
    for unchanged in strengths:
        shutil.copyfile(unchanged, output.with_name(unchanged.name))
