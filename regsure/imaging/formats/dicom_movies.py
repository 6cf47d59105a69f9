"""DICOM cines, and slices that were taken again and again at the same places."""

from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.formats.dicom_series import find_time_points
from regsure.imaging.formats.dicom_stacks import read_stacks
from regsure.imaging.formats.itk import image_movie, images_movie
from regsure.imaging.formats.slicer_nrrd import as_slicer_sequence
from regsure.imaging.movie import Movie


def dicom_movie(source: Path, series: str | None, axes: str | None) -> Movie:
    """The sequence in a folder or a file. It is written back as a .seq.nrrd, without any DICOM field."""
    stacks = find_time_points(source, series)
    if len(stacks) == 1 and len(stacks[0]) > 1:
        raise InputError(f"{source} holds one volume's slices, and no sequence. Choose a cine or a dynamic study.")
    images = list(read_stacks(source, stacks))
    if len(images) == 1:
        return image_movie(images[0], axes=axes)
    if len({(image.GetSize(), image.GetNumberOfComponentsPerPixel()) for image in images}) > 1:
        raise InputError(f"The time points in {source} differ in size, so some files may be missing. Export it again.")
    movie = images_movie(images)
    triggers = np.array([stack[0].number("trigger") for stack in stacks], float)
    if (np.diff(triggers) > 0).all():
        movie.times, movie.time_unit = triggers, "ms"
    return as_slicer_sequence(movie, {})
