"""Applying a result: each input is told by its kind, moved in the way that fits it, and written under its own name."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, require_choice
from regsure.imaging.files import ImageSource, read_image, read_labels
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.formats.folder import image_files
from regsure.imaging.paths import ending_of, format_of, holds_points, is_dicom, split_names
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.jobs.handover.gradients import doubt_dicom_gradients, turn_along, write_gradient_files
from regsure.jobs.handover.image_files import write_time_points
from regsure.jobs.handover.images import (
    Resampling,
    is_label_map,
    move_image,
    move_time_points,
    read_time_points,
)
from regsure.jobs.handover.options import AS_INPUT, DICOM, FRAME, IMAGE_FORMATS, INTERPOLATIONS
from regsure.jobs.handover.points import move_point_file, move_positions
from regsure.jobs.handover.route import ResultSource, Route, find_route
from regsure.jobs.job import require_own_folder
from regsure.landmarks.point_files import read_points
from regsure.outputs import RECORD, AnyPath, staged_folder
from regsure.progress import Progress, portion
from regsure.transforms.formats.frames import is_nifti, spatial_grid

_STRUCTURE_MODALITIES = ("RTSTRUCT", "SEG")


@dataclass(frozen=True)
class Handling:
    """How the inputs are read and written."""

    resampling: Resampling
    image_format: str
    series: str | None
    coordinates: str
    decimal_mark: str

    def point_options(self, route: Route) -> ReadingOptions:
        return ReadingOptions(route.source.side, self.coordinates, self.decimal_mark)


def _modality(path: Path) -> str:
    """Of a DICOM file; nothing for any other."""
    if not path.is_file() or format_of(path) != DICOM or not is_dicom(path):
        return ""
    from regsure.jobs.handover.dicom.objects import read_header

    return str(read_header(path).get("Modality", ""))


def output_name(source: AnyPath, image_format: str) -> str:
    """The input's own name, with the ending of another format if one is chosen."""
    path = split_names(source)[0].absolute()
    name = Path(os.path.normpath(path)).name
    if image_format in (AS_INPUT, DICOM) or holds_points(path):
        return name
    ending = ending_of(path) or (".dcm" if name.casefold().endswith(".dcm") else "")
    return f"{name[: len(name) - len(ending)]}.{image_format}"


def require_source_frame(route: Route, frames: Collection[str], name: object) -> None:
    """DICOM says where an input belongs."""
    if not any(frames) or route.source.dicom is None or route.source.dicom.frame_of_reference in ("", *frames):
        return
    problem = f"{name} does not lie in the {route.source.side} image's frame of reference."
    if route.destination.dicom and route.destination.dicom.frame_of_reference in frames:
        problem += (
            f" It lies in the {route.destination.side} one's, so {'leave out' if route.inverse else 'add'} --inverse."
        )
    route.require_confirmed(FRAME, problem)


def _move_structures(source: AnyPath, modality: str, output: Path, route: Route, resampling: Resampling) -> None:
    from regsure.imaging.structures import read_structures
    from regsure.jobs.handover.dicom import objects, segmentation, structure_set

    path, names = split_names(source)
    dataset = objects.read_header(path)
    frames = {item.get("ReferencedFrameOfReferenceUID", "") for item in dataset.get("StructureSetROISequence", ())}
    require_source_frame(route, frames or {dataset.get("FrameOfReferenceUID", "")}, path.name)
    if format_of(output) != DICOM:
        labels = read_labels(source, route.source.image)
        moved = move_time_points([labels], route, resampling, path.name)
        write_time_points(moved, output, space=route.destination.frame, compress=True)
        return
    with objects.quietly():
        if modality == "SEG":
            segmentation.write_segmentation(dataset, read_structures(source) or [], output, route)
        else:
            chosen = {one.number for one in read_structures(source) or ()} if names else None
            structure_set.write_structure_set(dataset, chosen, output, route)


def move_file(source: AnyPath, output: Path, route: Route, handling: Handling) -> None:
    """Write the moved input as `output`, which for a DICOM series is a folder."""
    resampling, image_format = handling.resampling, handling.image_format
    path = split_names(source)[0]
    if holds_points(path):
        move_point_file(path, output, route, handling.point_options(route))
        return
    if (modality := _modality(path)) in _STRUCTURE_MODALITIES:
        _move_structures(source, modality, output, route, resampling)
        return
    frames = read_time_points(source, handling.series)
    origin = dicom_source(frames[0])
    if origin is not None:
        require_source_frame(route, [origin.frame_of_reference], path.name)
        doubt_dicom_gradients(frames, route, path.name, stays_dicom=image_format in (AS_INPUT, DICOM))
    if image_format == DICOM and origin is None:
        raise InputError(f"{path} is not DICOM, so no series can be derived from it. Choose another format.")
    if origin is not None and image_format in (AS_INPUT, DICOM):
        from regsure.jobs.handover.dicom import dose, objects
        from regsure.jobs.handover.dicom import series as dicom_series

        write = dose.write_dose if origin.modality == "RTDOSE" else dicom_series.write_series
        with objects.quietly():
            write(frames, output, route, resampling)
        return
    moved = move_time_points(frames, route, resampling, path.name)
    if path.is_dir() and image_format == AS_INPUT:
        ending = ending_of(image_files(path)[0])
        if len(moved) == 1 and moved[0].GetDimension() == 3:
            moved = [moved[0][:, :, index] for index in range(moved[0].GetDepth())]
        for index, frame in enumerate(moved):
            write_time_points([frame], output / f"{index:05}{ending}")
        return
    space = route.destination.frame if is_nifti(output) and is_nifti(route.destination.path) else None
    has_gradients = any(key.startswith("DWMRI") for key in frames[0].GetMetaDataKeys())
    if has_gradients and format_of(output) != "nrrd":
        raise InputError(f"Only NRRD can hold the diffusion gradients of {path.name}. Leave out the format.")
    turn = turn_along(route, path.name) if has_gradients else None
    write_time_points(moved, output, source=path, space=space, compress=is_label_map(frames, resampling), turn=turn)
    write_gradient_files(path, output, frames[0], moved[0], route)


def move_files(
    sources: Sequence[AnyPath], folder: Path, route: Route, handling: Handling, progress: Progress | None
) -> list[str]:
    """Write each into the empty folder, and return their names."""
    names = [output_name(source, handling.image_format) for source in sources]
    taken = {RECORD, "report.html"}
    for name in names:
        if name.casefold() in taken:
            raise InputError(f"Two outputs would be called {name}. Apply the result to each with a folder of its own.")
        taken.add(name.casefold())
    for index, (source, name) in enumerate(zip(sources, names, strict=True)):
        portion(progress)(index / len(names), f"Moving {name}")
        move_file(source, folder / name, route, handling)
    return names


def chosen_resampling(
    interpolation: str, reference: ImageSource | None, keep_spacing: bool, fill: float | None
) -> Resampling:
    require_choice("interpolation", interpolation, INTERPOLATIONS)
    grid = None if reference is None else spatial_grid(read_image(reference))
    return Resampling(interpolation, grid, keep_spacing, fill)


def _in_memory(source: Any, route: Route, handling: Handling) -> Any:
    if isinstance(source, str | os.PathLike) and holds_points(Path(source)):
        points = read_points(source, **vars(handling.point_options(route)))
        return move_positions(points.positions, route, points.unit)
    if isinstance(source, sitk.Image | str | os.PathLike):
        return move_image(source, route, handling.resampling, handling.series)
    try:
        positions = np.asarray(source, float)
    except (TypeError, ValueError) as error:
        raise InputError("Give an image, a file, or points as rows of coordinates.") from error
    return move_positions(positions, route)


def apply(
    result: ResultSource,
    inputs: Any,
    output: AnyPath | None = None,
    *,
    inverse: bool = False,
    then: Sequence[ResultSource] = (),
    fixed: ImageSource | None = None,
    moving: ImageSource | None = None,
    convention: str | Sequence[str] | None = None,
    interpolation: str = "auto",
    reference: ImageSource | None = None,
    keep_spacing: bool = False,
    fill: float | None = None,
    format: str = AS_INPUT,
    series: str | None = None,
    coordinates: str = "auto",
    decimal_mark: str = "auto",
    confirm: Collection[str] = (),
    progress: Progress | None = None,
) -> Any:
    """Bring what lies on the moving image onto the fixed one or, with `inverse`, the other way.

    result: what `register` returned, a result's folder, or whatever `read_transform` takes.
    inputs: an image, (n, d) points in LPS, or a file; or a list of images and files.
    output: a folder. Each file is then written there under its own name and format, and the paths are returned.
        Without it, the moved images and points themselves are returned.
    then: further results, each from the fixed image of the one before. Images are still resampled only once.
    fixed, moving: the images at the two ends, where the result does not tell.
    interpolation: "linear" or "nearest". "auto" takes the nearest voxel for label maps.
    reference: an image whose grid the outputs get. keep_spacing: they keep their own voxel size.
    fill: the value beyond an image. By default air for CT, and else 0.
    format: of the written images, such as "nii.gz".
    series: among those of a DICOM folder. coordinates, decimal_mark: of point files, as in `read_points`.
    confirm: any of "failed", "rejected", "changed", "patients" and "frame", which otherwise stop the writing of DICOM.
    """
    require_choice("format", format, IMAGE_FORMATS)
    route = find_route(
        result, then=then, inverse=inverse, fixed=fixed, moving=moving, convention=convention, confirm=confirm
    )
    resampling = chosen_resampling(interpolation, reference, keep_spacing, fill)
    handling = Handling(resampling, format, series, coordinates, decimal_mark)
    is_list = isinstance(inputs, list | tuple) and all(
        isinstance(one, sitk.Image | str | os.PathLike) for one in inputs
    )
    sources = list(inputs) if is_list else [inputs]
    if output is None:
        moved = [_in_memory(source, route, handling) for source in sources]
    elif not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("Only files have a name and a format to keep. Give files, or leave out the output folder.")
    else:
        require_own_folder(output, "apply")
        with staged_folder(output, inputs=[split_names(source)[0] for source in sources]) as folder:
            names = move_files(sources, folder, route, handling, progress)
        moved = [Path(output, name) for name in names]
    route.warn()
    return moved if is_list else moved[0]
