"""Whatever a user gives as an image or a sequence, opened by the one reader of its format."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, refusing_unreadable
from regsure.imaging.caveats import NO_CALIBRATION, NO_SLICE_SPACING, OTHER_UNIT, PRINT_SPACING_KEY
from regsure.imaging.formats.folder import files_movie, frame_files, image_files, stacked
from regsure.imaging.formats.interleaved import unfolded
from regsure.imaging.formats.itk import image_movie, images_movie, movie_image
from regsure.imaging.formats.npy import write_npy
from regsure.imaging.formats.reading import MILLIMETRES, PIXEL, Reading
from regsure.imaging.limits import MOST_FRAME_VALUES, refusing_damage
from regsure.imaging.movie import Movie, array_movie
from regsure.imaging.paths import ending_of, files_under, format_of, is_dicom
from regsure.imaging.time_points import not_a_still
from regsure.verdict import Reason

_PREVIEWS = 4  # A DICOM export may hold so many pictures for each of its files.
_TITLES = {"nifti": "NIfTI", "metaimage": "MetaImage", "picture": "a picture", "npy": "a NumPy array"}


def reader_module(path: Path) -> Any:
    """Loaded when it is needed, so that no format waits for the library of another."""
    name = {"tiff": "tiff.reader", "dicom": "dicom.series"}.get(format_of(path), format_of(path))
    return import_module(f"regsure.imaging.formats.{name}")


def open_file(path: Path, reading: Reading) -> Movie:
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Copy or export it again.")
    if format_of(path) == "dicom" and not is_dicom(path):
        raise InputError(
            f"Cannot read {path}: its format is not supported. RegSure reads DICOM, NRRD, NIfTI, MGZ, MetaImage, TIFF, "
            "PNG, JPEG, BMP and .npy. Unpack an archive, and convert another format with Slicer."
        )
    reader = reader_module(path)
    with refusing_damage(path, _TITLES.get(format_of(path), format_of(path).upper())):
        movie: Movie = reader.open_image(path, reading)
    return movie


def _holds_frames(folder: Path, reading: Reading) -> bool:
    """Whether its images of other formats are the content, and not the previews or conversions of DICOM files."""
    count = len(image_files(folder))
    near = folder.iterdir() if count > 1 and reading.role == "sequence" else files_under(folder)
    marked = (path for path in near if count and not ending_of(path) and path.is_file() and is_dicom(path))
    return count > _PREVIEWS * len(list(islice(marked, count // _PREVIEWS + 1)))


def _open_path(path: Path, reading: Reading) -> Movie:
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError(f"There is no file or folder {path}. Check the path.") from error
    if not path.is_dir():
        return open_file(path, reading)
    if not _holds_frames(path, reading):
        from regsure.imaging.formats.dicom.series import open_image

        return open_image(path, reading)
    part = None if str(reading.series).strip().isdecimal() else reading.series  # A number is for the files.
    files = frame_files(path, part)
    series = None if part or reading.role == "still" else reading.series
    if reading.role == "still" and len(files) == 1:
        return open_file(files[0], replace(reading, series=series))
    movie = files_movie(files, partial(open_file, reading=replace(reading, role="frame", series=series)))
    are_slices = reading.role == "still" and movie.dimension == 2 and len(movie) == len(files)
    return stacked(movie, files) if are_slices else movie


def _opened(source: Any, reading: Reading) -> Movie:
    if isinstance(source, sitk.Image):
        return image_movie(source, reading)
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source), reading)
    if isinstance(source, list | tuple) and source:
        if all(isinstance(item, str | os.PathLike) for item in source):
            return files_movie(list(map(Path, source)), partial(open_file, reading=replace(reading, role="frame")))
        if all(isinstance(item, sitk.Image) for item in source):
            return images_movie(source)
    if isinstance(source, np.ma.MaskedArray) and source.dtype.kind == "f":
        source = source.filled(np.nan)
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InputError("The frames differ in shape. Crop or pad them to one size.") from error
    return array_movie(array, reading.array_axes(array.shape), write=write_npy)


def _respace(movie: Movie, spacing: Sequence[float] | float) -> None:
    """Give the movie the user's spacing: one number, or (x, y[, z])."""
    try:
        steps = np.array(spacing, float).reshape(-1)
    except (TypeError, ValueError):
        steps = np.empty(0)
    if len(steps) not in (1, movie.dimension, 3) or not ((steps > 1e-12) & (steps < 1e12)).all():
        raise InputError(
            f"The spacing must be {movie.dimension} positive numbers in the order x, y, z, not {spacing!r}. "
            "If an axis holds channels, name the 'axes', as in 'TCYX'."
        )
    movie.index_to_world = movie.index_to_world @ np.diag([*np.resize(steps, 3) / movie.spacing, 1])
    settled = NO_SLICE_SPACING.code, NO_CALIBRATION.code, OTHER_UNIT
    movie.caveats = [caveat for caveat in movie.caveats if caveat.code not in settled]
    movie.placed = False
    if movie.unit == PIXEL:
        movie.unit = "mm"


def open_movie(
    source: Any,
    *,
    axes: str | None = None,
    series: str | None = None,
    spacing: Sequence[float] | float | None = None,
    planes: int | None = None,
    channels: int | None = None,
    frame_shape: tuple[int, ...] | None = None,
) -> Movie:
    """An array, a SimpleITK image, a file, a folder, or a list of frames or of their files.

    `spacing` replaces the source's own. `planes` and `channels` unfold interleaved pages. `frame_shape`, if known,
    tells an array's channels from its slices.
    """
    as_pages = planes is not None or channels is not None
    with refusing_unreadable("the frames"):
        movie = _opened(source, Reading("sequence", axes, series, frame_shape, as_pages))
    try:
        if as_pages:
            movie = unfolded(movie, planes, channels)
        if math.prod(movie.shape[1:]) > MOST_FRAME_VALUES:
            raise InputError(
                f"The sequence claims the shape {movie.source_shape}, past the limits of {MOST_FRAME_VALUES:,} values "
                "in a frame. If the file is not damaged, crop or bin it."
            )
        if spacing is not None:
            _respace(movie, spacing)
    except InputError:
        movie.resources.close()
        raise
    movie.notes += [f"The sequence {caveat}" for caveat in movie.caveats]
    return movie


def _time_point(movie: Movie, series: str | None, path: Path) -> int | None:
    """Its index, or None for all of a 4D image."""
    if len(movie) == 1 or (series is None and "Z" in movie.axes):
        return None
    if series is None:
        raise not_a_still(path, len(movie))
    text = str(series).strip()
    if not (text.isdecimal() and 1 <= int(text) <= len(movie)):
        raise InputError(
            f"{path} has {len(movie)} time points, so its 'series' must be from 1 to {len(movie)}, not {series!r}."
        )
    return int(text) - 1


def _calibrate(movie: Movie, spacing: Sequence[float] | float | None) -> None:
    """Bring the movie into millimetres, and note what a user must know to load it as we did."""
    if movie.unit == PIXEL:
        movie.caveats.insert(0, NO_CALIBRATION)
    elif movie.unit not in MILLIMETRES and spacing is None:
        movie.caveats.append(Reason(OTHER_UNIT, f"has the unknown unit {movie.unit[:20]!a}, which counts as mm."))
    movie.index_to_world = np.diag([*[MILLIMETRES.get(movie.unit, 1)] * 3, 1]) @ movie.index_to_world
    theirs = (*(movie.itk_spacing or movie.spacing), 1)[: movie.dimension]
    if spacing is not None:
        _respace(movie, spacing)
    ours = movie.spacing[: movie.dimension]
    if not np.allclose(ours, theirs, rtol=1e-4, atol=0):
        used, loaded = (" x ".join(f"{step:.6g}" for step in steps) for steps in (ours, theirs))
        text = f"loads in ITK and Slicer with a spacing of {loaded}. To apply the transform there, set it to {used}."
        movie.caveats.append(Reason("loaded_otherwise", text))
        if NO_CALIBRATION in movie.caveats:
            movie.metadata[PRINT_SPACING_KEY] = " ".join(map(str, theirs))


def read_still(path: Path, series: str | None, spacing: Sequence[float] | float | None) -> sitk.Image:
    """What `read_image` returns for a path."""
    with refusing_unreadable(path), _open_path(path, Reading("still", series=series)) as movie:
        frame = _time_point(movie, series, path)
        _calibrate(movie, spacing)
        return movie_image(movie, frame, movie.load() if movie.load else None)
