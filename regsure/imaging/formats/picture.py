"""PNG, JPEG and BMP. They have no pixel size, except a PNG that ITK or Slicer wrote: dots per inch are for printing."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import SimpleITK as sitk
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin

from regsure.errors import InputError
from regsure.imaging.formats.itk import header_movie
from regsure.imaging.formats.reading import PIXEL, Reading
from regsure.imaging.itk_errors import itk_header
from regsure.imaging.limits import cut_short, refusing_damage, require_size
from regsure.imaging.movie import Movie, array_movie

# By their first bytes. Image.open would refuse a large slide, for which we have our own limit.
_KINDS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}
_KINDS[b"BM"] = BmpImagePlugin.BmpImageFile
_MOST_PIXELS_PER_BYTE = 512  # A JPEG takes at least a bit for 8 x 8 pixels.


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        kind = _KINDS.get(file.read(2))
    if kind is None:
        raise InputError(f"{path} is no PNG, JPEG or BMP file. Give it the ending of its format, or convert it.")
    return kind(path)


def stated_shape(path: Path) -> tuple[int, ...]:
    with refusing_damage(path, "a picture"), _opened(path) as picture:
        return (*picture.size, len(picture.getbands()))


def _pixels(path: Path, picture: Any) -> np.ndarray:
    require_size(path, picture.size, len(picture.getbands()))
    if picture.format == "PNG":  # Pillow would cut 16-bit colours down to 8.
        pixels = np.asarray(imagecodecs.png_decode(path.read_bytes()))
        return pixels[..., 0] if pixels.shape[2:] == (2,) else pixels  # Grey, without its alpha.
    if math.prod(picture.size) > _MOST_PIXELS_PER_BYTE * path.stat().st_size:
        raise cut_short(path)
    grey = picture.mode in ("1", "L")
    return np.asarray(picture if picture.mode in ("L", "RGB", "RGBA") else picture.convert("L" if grey else "RGB"))


def open_image(path: Path, reading: Reading) -> Movie:
    with _opened(path) as picture:
        pixels = _pixels(path, picture)
    grid, itk_spacing = sitk.Image(1, 1, sitk.sitkUInt8), (1.0, 1.0)
    with suppress(InputError):
        itk_spacing = itk_header(path, picture.format).GetSpacing()
    if picture.format == "PNG" and min(itk_spacing) > 0:
        grid.SetSpacing(itk_spacing)
    movie = header_movie(grid, pixels.shape, partial(array_movie, pixels, suffix=".png"), reading)
    movie.unit = PIXEL if grid.GetSpacing() == (1, 1) else "mm"
    movie.itk_spacing, movie.placed = itk_spacing, False
    return movie
