"""Whatever a user calls a sequence, as a Movie."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, refusing_unreadable
from regsure.imaging.files import is_dicom, read_image
from regsure.imaging.formats.dicom_movies import dicom_movie
from regsure.imaging.formats.folder import files_movie, frame_files
from regsure.imaging.formats.itk import image_movie, images_movie
from regsure.imaging.formats.raw import open_npy, write_npy
from regsure.imaging.formats.slicer_nrrd import read_nrrd
from regsure.imaging.formats.text_headers import NRRD_ENDINGS
from regsure.imaging.movie import Movie, array_movie, checked_axes, reading_shape

_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
_MOST_COLOURS = 4
_LAYOUTS = {2: ["YX"], 3: ["TYX", "ZYX"], 4: ["TZYX", "TYXC", "TCYX"], 5: ["TZYXC", "TCZYX", "TZCYX"]}


def open_movie(
    source: Any,
    *,
    axes: str | None = None,
    series: str | None = None,
    spacing: Sequence[float] | float | None = None,
    frame_shape: tuple[int, ...] | None = None,
) -> Movie:
    """An array, a SimpleITK image, a file, a folder, or a list of frames or of their files.

    `spacing` replaces the source's own. `frame_shape`, if known, tells an array's channels from its slices.
    """
    with refusing_unreadable("the frames"):
        movie = _opened(source, axes, series, frame_shape)
    if spacing is not None:
        try:
            steps = _checked_spacing(spacing, movie)
        except InputError:
            movie.resources.close()
            raise
        movie.index_to_world = movie.index_to_world @ np.diag([*steps / movie.spacing, 1])
        movie.placed = False
        if movie.unit == "px":
            movie.unit = "mm"
    return movie


def _opened(source: Any, axes: str | None, series: str | None, frame_shape: tuple[int, ...] | None) -> Movie:
    choose_axes = partial(_array_axes, axes, frame_shape)
    open_part = partial(_open_file, axes=axes, series=series, in_folder=True)
    if isinstance(source, sitk.Image):
        return image_movie(source, ".nrrd", axes)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not os.path.exists(path):  # noqa: PTH110 (Path's raises on an overlong or forbidden path)
            raise InputError(f"There is no file or folder {path}. Check the path.")
        if path.suffix.lower() == ".npy":
            return open_npy(path, choose_axes)
        if not path.is_dir():
            return _open_file(path, axes, series, in_folder=False)
        files = frame_files(path)
        if not files or (len(files) == 1 and sum(1 for _ in path.iterdir()) > 4):  # One may be an export's preview.
            return dicom_movie(path, series, axes)
        return files_movie(files, open_part)
    if isinstance(source, list | tuple) and source:
        if all(isinstance(item, str | os.PathLike) for item in source):
            return files_movie([Path(item) for item in source], open_part)
        if all(isinstance(item, sitk.Image) for item in source):
            return images_movie(source)
    array = _as_array(source)
    return array_movie(array, choose_axes(array.shape), write=write_npy)


def _open_file(path: Path, axes: str | None, series: str | None, *, in_folder: bool) -> Movie:
    if path.suffix.lower() in _TIFF_SUFFIXES:
        from regsure.imaging.formats.tiff_movies import open_tiff  # Arrays should not wait for tifffile to load.

        return open_tiff(path, axes, series, in_folder=in_folder)
    if path.suffix.lower() == ".npy":  # One frame among others.
        return open_npy(
            path, lambda shape: checked_axes(axes, shape) if axes else _array_axes(None, None, (1, *shape))[1:]
        )
    if is_dicom(path):
        return dicom_movie(path, series, axes)
    image = read_nrrd(path) if path.suffix.lower() in NRRD_ENDINGS else read_image(path)
    return image_movie(image, path.name, axes, in_folder=in_folder)


def _as_array(source: Any) -> np.ndarray:
    if isinstance(source, np.ma.MaskedArray) and source.dtype.kind == "f":
        return source.filled(np.nan)
    try:
        return np.asarray(source)
    except ValueError as error:
        raise InputError("The frames differ in shape. Crop or pad them to one size.") from error


def _array_axes(axes: str | None, frame_shape: tuple[int, ...] | None, shape: tuple[int, ...]) -> str:
    if axes:
        return checked_axes(axes, shape)
    layouts = _LAYOUTS.get(len(shape), [])
    for layout in layouts:
        if reading_shape(shape, layout)[2:] == frame_shape:
            return layout
    if len(shape) in (4, 5) and shape[-1] <= _MOST_COLOURS:
        return "TYXC" if len(shape) == 4 else "TZYXC"
    if len(shape) in (2, 3, 4):
        return layouts[0]
    raise InputError(
        f"Frames come as (t, y, x) or (t, z, y, x), not in the shape {shape}. For channels, name the 'axes', "
        "as in 'TCZYX'."
    )


def _checked_spacing(spacing: Sequence[float] | float, movie: Movie) -> np.ndarray:
    """(x, y, z), from one number or one for each axis."""
    dimension = movie.dimension
    try:
        steps = np.array(spacing, float).reshape(-1)
    except (TypeError, ValueError):
        steps = np.empty(0)
    if len(steps) not in (1, dimension, 3) or not ((steps > 1e-12) & (steps < 1e12)).all():
        raise InputError(
            f"The spacing must be {dimension} positive numbers in the order x, y, z, not {spacing!r}. "
            "If an axis holds channels, name the 'axes', as in 'TCYX'."
        )
    return np.resize(steps, 3)
