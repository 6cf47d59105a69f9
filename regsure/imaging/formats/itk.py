"""SimpleITK images as movies, and movies as images."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import caveats, set_caveats
from regsure.imaging.formats.buffers import pixels_of
from regsure.imaging.formats.nrrd_writing import as_slicer_sequence, listed_times
from regsure.imaging.formats.reading import Reading, carried
from regsure.imaging.geometry import index_to_world, place
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size
from regsure.imaging.movie import Movie, array_movie, in_reading_order, new_movie
from regsure.outputs import confirm_written
from regsure.progress import Progress, portion

_ITK_TYPES = {"bool": "uint8", "float16": "float32"}  # For those that it lacks.


def _storable(text: str) -> str:
    """SimpleITK hands out text that was not UTF-8, but does not take it back."""
    return text.encode(errors="replace").decode()


def header_movie(header: Any, shape: Sequence[int], voxels: Callable[..., Movie], reading: Reading) -> Movie:
    """A movie with the geometry of an image or of a file reader, to be written by ITK.

    `voxels` makes it from its axes and facts, as `array_movie` does.
    """
    dimension = header.GetDimension()
    facts = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys() if key == _storable(key)}
    own = "?TZYX"[-dimension:]
    if len(shape) > dimension:
        listed = facts.get("NRRD_kinds[pixel]") in ("list", "time") or "axis 3 index type" in facts
        own += "C" if dimension > 3 else reading.component_axis(shape[-1], listed=listed)
    axes, notes = reading.named_axes(own, shape, "The image")
    movie = voxels(axes, index_to_world=index_to_world(header), unit="mm", placed=True, notes=notes)
    if dimension == 4 and axes[0] == "T":
        movie.times = header.GetOrigin()[3] + np.arange(len(movie)) * header.GetSpacing()[3]
    movie.metadata = {key: value for key, value in carried(facts).items() if "[UNKNOWN_" not in value}
    movie.write = partial(_write, header)
    return movie


def image_movie(image: sitk.Image, reading: Reading) -> Movie:
    pixels = pixels_of(image)
    movie = header_movie(image, pixels.shape, partial(array_movie, pixels, suffix=".nrrd"), reading)
    movie.caveats = caveats(image)
    if movie.axes.endswith("T"):
        movie.times = listed_times(movie.metadata, len(movie))
        return as_slicer_sequence(movie)
    return movie


def images_movie(images: Sequence[sitk.Image]) -> Movie:
    """One frame from each image."""
    first = image_movie(images[0], Reading("frame"))
    frames = [pixels_of(image) for image in images]
    if len({frame.shape for frame in frames}) > 1 or "T" in first.axes:
        raise InputError("The frames differ in shape, or are sequences themselves. Give frames of one size.")
    axes, kind = "T" + first.axes, np.result_type(*{frame.dtype for frame in frames})

    def read(indices: np.ndarray) -> np.ndarray:
        return in_reading_order(np.stack([frames[index] for index in indices.tolist()]), axes)

    facts = {"index_to_world": first.index_to_world, "unit": "mm", "placed": True, "caveats": first.caveats}
    movie = new_movie((len(frames), *frames[0].shape), axes, kind, read, metadata=first.metadata, **facts)
    for number, image in enumerate(images):
        movie.admit_frame_at(index_to_world(image), f"Frame {number}")
    return movie


def _copied(movie: Movie, start: int, stop: int) -> sitk.Image:
    require_size("The image", (*movie.frame_shape[::-1], stop - start), movie.shape[1])
    frames = movie.view()[start:stop] if movie.view else movie.read(np.arange(start, stop))
    voxels = np.moveaxis(frames.reshape(-1, *movie.shape[1:]), 1, -1)
    if stop - start == 1:
        voxels = voxels[0] if "Z" in movie.axes else voxels[0, 0]
    voxels = np.ascontiguousarray(voxels, _ITK_TYPES.get(movie.dtype.name, movie.dtype))
    several = movie.shape[1] > 1
    return sitk.GetImageFromArray(voxels if several else voxels[..., 0], several)


def movie_image(movie: Movie, frame: int | None = None, loaded: sitk.Image | None = None) -> sitk.Image:
    """One frame, or else all, in the movie's unit. Channels become components, and several frames a fourth axis.

    `loaded` is an image that holds these voxels already, and becomes the result.
    """
    start, stop = (0, len(movie)) if frame is None else (frame, frame + 1)
    image = _copied(movie, start, stop) if loaded is None else loaded
    place(image, movie.index_to_world)
    if stop - start > 1 and movie.times is not None and movie.times[-1] > movie.times[0]:
        image.SetOrigin([*image.GetOrigin()[:3], movie.times[0]])
        image.SetSpacing([*image.GetSpacing()[:3], np.diff(movie.times).mean()])
    for key, value in movie.metadata.items():
        image.SetMetaData(_storable(key), _storable(value))
    set_caveats(image, movie.caveats)
    if movie.dicom:
        image.dicom_source = movie.dicom[start]
    return image


def _write(source: Any, movie: Movie, path: Path, progress: Progress | None) -> None:
    dimension = source.GetDimension()
    image = sitk.GetImageFromArray(movie.to_array(portion(progress, 0, 0.7)), len(movie.axes) > dimension)
    steps = np.reshape(source.GetDirection(), (dimension, -1)) * source.GetSpacing()
    image.SetOrigin(source.GetOrigin() + steps @ movie.source_start()[-dimension:])
    image.SetSpacing(source.GetSpacing())
    image.SetDirection(source.GetDirection())
    for key, value in movie.metadata.items():
        image.SetMetaData(key, _storable(value))
    with itk_errors(f"Cannot write {path.name}", "Check the room on the disk."):
        sitk.WriteImage(image, str(path), False, 1)
    confirm_written(path)
