"""Sequences that SimpleITK reads: NIfTI, NRRD, MetaImage and multi-frame DICOM. These are held in memory."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import KEY_PREFIX, caveats
from regsure.imaging.files import write_image
from regsure.imaging.formats.slicer_nrrd import as_slicer_sequence, listed_times, metadata, storable
from regsure.imaging.movie import Movie, array_movie, checked_axes, in_reading_order, new_movie
from regsure.progress import Progress, portion
from regsure.tables import parse_number

_SAME_FORMAT = {".nii.gz": ".nii.gz", ".nii": ".nii", ".nrrd": ".nrrd", ".nhdr": ".nrrd", ".mha": ".mha"}
_SAME_FORMAT |= {".mhd": ".mha"} | dict.fromkeys((".hdr", ".img", ".hdr.gz", ".img.gz"), ".nii")
_SAME_FORMAT |= dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), ".png")
_MOST_COLOURS = 4


class _Pixels:
    """Lends an image's buffer to NumPy, and keeps the image alive for as long as the array."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        self.__array_interface__ = sitk.GetArrayViewFromImage(image).__array_interface__


def image_movie(image: sitk.Image, name: str = "", axes: str | None = None, *, in_folder: bool = False) -> Movie:
    """The frames of an image, from a file called `name`. In a folder, a 3D image is one frame."""
    array, dimension = np.asarray(_Pixels(image)), image.GetDimension()
    facts = metadata(image)
    if array.shape[dimension:] == (1,):  # A list of one volume.
        array = array[..., 0]
    listed = "list" in facts.values() or any(key.startswith("axis ") for key in facts) or ".seq." in name.lower()
    letters = checked_axes(axes, array.shape) if axes else _name_axes(image, facts, listed, in_folder)
    movie = array_movie(array, letters, index_to_world=_placement(image, letters), unit="mm", placed=True)
    if "T" in letters[:dimension] and not axes and dimension == 3 and "0028|0008" not in facts:
        movie.notes.append("The image has three axes, so the third was taken as time.")
    suffix = next((new for old, new in _SAME_FORMAT.items() if name.lower().endswith(old)), None)
    if suffix == ".png":
        movie.unit = "px"
    else:
        movie.notes += [f"The sequence {caveat}" for caveat in caveats(image)]
    if "0008|0016" in facts:
        movie.times, movie.time_unit = _dicom_times(facts, len(movie)), "ms"
        return as_slicer_sequence(movie, {})  # DICOM's fields name the patient, so none is carried over.
    if suffix is None or (suffix == ".nrrd" and listed):
        movie.times, movie.time_unit = listed_times(facts, len(movie))
        return as_slicer_sequence(movie, facts if suffix else {})
    if dimension == 4 and letters[0] == "T":
        movie.times = image.GetOrigin()[3] + np.arange(len(movie)) * image.GetSpacing()[3]
    movie.suffix, movie.write = suffix, partial(_write, image)
    return movie


def images_movie(images: Sequence[sitk.Image]) -> Movie:
    """One frame from each image."""
    first = image_movie(images[0], ".nrrd", in_folder=True)
    frames = [np.asarray(_Pixels(image)) for image in images]
    if len({frame.shape for frame in frames}) > 1 or "T" in first.axes:
        raise InputError("The frames differ in shape, or are sequences themselves. Give frames of one size.")
    axes, kind = "T" + first.axes, np.result_type(*{frame.dtype for frame in frames})

    def read(indices: np.ndarray) -> np.ndarray:
        return in_reading_order(np.stack([frames[index] for index in indices.tolist()]), axes)

    facts = {"index_to_world": first.index_to_world, "unit": "mm", "placed": True}
    movie = new_movie((len(frames), *frames[0].shape), axes, kind, read, **facts)
    for number, image in enumerate(images):
        movie.admit_frame_at(_placement(image, first.axes), f"Frame {number}")
    return movie


def _name_axes(image: sitk.Image, facts: dict[str, str], listed: bool, in_folder: bool) -> str:
    dimension, components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    if dimension > 4:
        raise InputError("The image has five axes. Name them with 'axes', slowest first, as in 'CTZYX'.")
    kind = facts.get("NRRD_kinds[pixel]", "list" if listed else "")
    in_components = dimension < 4 and components > 1 and (components > _MOST_COLOURS or kind in ("list", "time"))
    if in_components or (dimension == 3 and listed and components > 1 and "color" not in kind):
        return "ZYXT"[3 - dimension :]
    one_volume = (in_folder and "0028|0008" not in facts) or "axis 3 index type" in facts
    axes = {2: "YX", 3: "ZYX" if one_volume else "TYX", 4: "TZYX"}[dimension]
    return axes + "C" if components > 1 else axes


def _placement(image: sitk.Image, letters: str) -> np.ndarray:
    """The first three axes' place in the world. Where the third is time, it counts as 1 long."""
    dimension = image.GetDimension()
    count = min(dimension, 3)
    spacing = np.array(image.GetSpacing()[:count])
    if count == 3 and letters[dimension - 3] != "Z":
        spacing[2] = 1
    matrix = np.eye(4)
    matrix[:count, :count] = np.reshape(image.GetDirection(), (dimension, -1))[:count, :count] * spacing
    matrix[:count, 3] = image.GetOrigin()[:count]
    return matrix


def _dicom_times(facts: dict[str, str], count: int) -> np.ndarray | None:
    """From Frame Time Vector or Frame Time."""
    steps = [parse_number(step) for step in facts.get("0018|1065", "").split("\\")]
    if len(steps) == count and None not in steps:
        return np.cumsum(np.array(steps, float))
    step = parse_number(facts.get("0018|1063", ""))
    return np.arange(count) * step if step else None


def _write(source: sitk.Image, movie: Movie, path: Path, progress: Progress | None) -> None:
    dimension = source.GetDimension()
    array = movie.to_array(portion(progress, 0, 0.7))
    image = sitk.GetImageFromArray(array, isVector=array.ndim > dimension)
    del array
    start = [movie.start["XYZ".index(axis)] if axis in "XYZ" else 0 for axis in movie.axes[dimension - 1 :: -1]]
    image.SetOrigin(source.TransformIndexToPhysicalPoint(start))
    image.SetSpacing(source.GetSpacing())
    image.SetDirection(source.GetDirection())
    for key, value in metadata(source).items():
        # What ITK notes about the source's own layout would contradict the new file's.
        if not key.startswith(("ITK_", "NRRD_", "scl_", KEY_PREFIX)) and "[UNKNOWN_PRINT" not in value:
            image.SetMetaData(key, storable(value))
    write_image(image, path, compress=path.suffix == ".gz")
