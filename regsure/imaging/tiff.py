"""One image from a TIFF file. ITK would drop the pages of a truncated file and take channels for slices."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import SimpleITK as sitk
import tifffile

from regsure.errors import InputError
from regsure.imaging.limits import cut_short, require_size

_MILLIMETRES = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1000.0, "inch": 25.4} | dict.fromkeys(
    ("um", "micron", "microns", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m"), 1e-3
)


def tiff_spacing(tiff: Any) -> tuple[float, float, float]:
    """The (x, y, z) spacing in millimetres, from OME or ImageJ metadata or else the resolution; 1 where unstated."""
    page = tiff.pages.first
    steps = [1 / value if value else 1.0 for value in page.resolution]
    if (
        tiff.is_ome
        and (pixels := ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels[@PhysicalSizeX]")) is not None
    ):
        axes = [axis if f"PhysicalSize{axis}" in pixels.attrib else "X" for axis in "XYZ"]
        steps = [
            float(pixels.attrib[f"PhysicalSize{axis}"])
            * _MILLIMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), 1)
            for axis in axes
        ]
    elif tiff.is_imagej and tiff.imagej_metadata.get("unit") in _MILLIMETRES:
        unit = _MILLIMETRES[tiff.imagej_metadata["unit"]]
        steps = [unit * step for step in (*steps, abs(float(tiff.imagej_metadata.get("spacing", 1))))]
    else:
        inch_or_cm = {2: 25.4, 3: 10.0}.get(page.resolutionunit) if "XResolution" in page.tags else None
        steps = [inch_or_cm * step if inch_or_cm else 1.0 for step in steps] + [1.0]
    x, y, z = (step if 0 < step < math.inf else 1.0 for step in steps)
    return x, y, z


def _is_complete(tiff: Any) -> bool:
    """Whether the chain of pages ends properly, and every page's data lies inside the file."""
    handle = tiff.filehandle
    handle.seek(tiff.pages.next_page_offset)
    if handle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        return False
    if tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > tiff.series[0].size // tiff.pages.first.size:
        return False
    ends = (
        start + count for page in tiff.pages for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)
    )
    return bool(max(ends) <= handle.size)


def _read(path: Path) -> sitk.Image:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        shape = dict(enumerate(series.shape))
        channels = [index for index, axis in enumerate(series.axes) if axis in "CS"]
        space = [shape[index] for index in shape if index not in channels]
        require_size(path, space[::-1], math.prod(shape[index] for index in channels))
        if not _is_complete(tiff):
            raise cut_short(path)
        if len(space) > 3:
            raise InputError(f"{path} has the axes {series.axes}, so it is a sequence. Save one time point of it.")
        voxels, spacing = series.asarray(), tiff_spacing(tiff)
        if tiff.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE and voxels.dtype.kind in "bu":
            voxels = ~voxels
    voxels = np.moveaxis(voxels, channels, range(-len(channels), 0)).reshape(*space, -1)
    voxels = voxels.astype(
        {"bool": "uint8", "float16": "float32"}.get(voxels.dtype.name, voxels.dtype.name), copy=False
    )
    several = voxels.shape[-1] > 1
    image = sitk.GetImageFromArray(voxels if several else voxels[..., 0], isVector=several)
    image.SetSpacing(spacing[: len(space)])
    return image


def read_tiff(path: Path) -> sitk.Image:
    try:
        return _read(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs raise whatever a damaged file leads them to.
        raise InputError(f"Cannot read {path} as a TIFF image ({error}). Check that it is complete.") from error
