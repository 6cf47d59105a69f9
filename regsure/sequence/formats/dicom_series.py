"""A folder of DICOM slices that were taken again and again at the same places."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.dicom import find_time_points, read_stack
from regsure.sequence.formats.itk import image_movie, placement
from regsure.sequence.formats.slicer_nrrd import as_slicer_sequence
from regsure.sequence.movie import Movie, array_movie


def dicom_movie(folder: Path, series: str | None) -> Movie:
    """The sequence in a folder. It is written back as a .seq.nrrd, without any DICOM field."""
    stacks = find_time_points(folder, series)
    if len(stacks) == 1 and len(stacks[0]) > 1:
        raise InputError(f"{folder} holds one volume's slices, and no sequence. Choose a cine or a dynamic study.")
    images = [read_stack(folder, stack) for stack in stacks]
    if len(images) == 1:
        return image_movie(images[0])
    if len({(image.GetSize(), image.GetNumberOfComponentsPerPixel()) for image in images}) > 1:
        raise InputError(f"The time points in {folder} differ in size, so some files may be missing. Export it again.")
    frames = np.stack([sitk.GetArrayViewFromImage(image) for image in images])
    movie = array_movie(
        frames, "TZYXC"[: frames.ndim], index_to_world=placement(images[0], "ZYX"), unit="mm", placed=True
    )
    if not np.allclose([image.GetOrigin() for image in images], images[0].GetOrigin(), atol=1e-2):
        movie.notes.append("The time points lie at different places. All were taken to lie where the first does.")
    triggers = np.array([stack[0].number("trigger") for stack in stacks], float)
    if (np.diff(triggers) > 0).all():
        movie.times, movie.time_unit = triggers, "ms"
    return as_slicer_sequence(movie, {})
