"""One image from a TIFF file. ITK would drop the pages of a truncated file and take channels for slices."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import tifffile

from regsure.errors import InputError
from regsure.imaging.caveats import add_caveat, note_no_calibration
from regsure.imaging.formats.tiff_files import MILLIMETRES, PIXEL, calibration, chosen_series, refusing_damage
from regsure.imaging.limits import cut_short, require_size


def _spacing(tiff: Any, series: Any) -> tuple[np.ndarray, str]:
    """The stated calibration, or else the one that ITK takes from the dots per inch."""
    steps, unit = calibration(tiff, series)
    page = series.keyframe
    printed = {tifffile.RESUNIT.INCH: "in", tifffile.RESUNIT.CENTIMETER: "cm"}.get(page.resolutionunit)
    if unit == PIXEL and printed and "XResolution" in page.tags and min(page.resolution) > 0:
        return np.array([*MILLIMETRES[printed] / np.array(page.resolution), 1.0]), "mm"
    return steps, unit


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


def _read(tiff: Any, wanted: str | None, path: Path) -> sitk.Image:
    parts = chosen_series(tiff, wanted, path)
    axes, shape, page = parts[0].axes, parts[0].shape, parts[0].keyframe
    if len(parts) > 1:  # A stack that was saved a piece at a time.
        axes, shape = "Z" + page.axes, (sum(part.size for part in parts) // page.size, *page.shape)
    channels = [index for index, axis in enumerate(axes) if axis in "CS"]
    space = [side for index, side in enumerate(shape) if index not in channels]
    if len(space) > 3 or "T" in axes:
        raise InputError(
            f"{path} has the axes {axes}, so it is a sequence. Save one time point of it, "
            "or if its frames are slices, say so in ImageJ's Image > Properties."
        )
    require_size(path, space[::-1], math.prod(shape[index] for index in channels))
    if not _is_complete(tiff):
        raise cut_short(path)
    voxels = parts[0].asarray() if len(parts) == 1 else np.concatenate([part.asarray().ravel() for part in parts])
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and voxels.dtype.kind in "bu":
        voxels = ~voxels
    voxels = np.moveaxis(voxels.reshape(shape), channels, range(-len(channels), 0)).reshape(*space, -1)
    voxels = voxels.astype(
        {"bool": "uint8", "float16": "float32"}.get(voxels.dtype.name, voxels.dtype.name), copy=False
    )
    several = voxels.shape[-1] > 1
    image = sitk.GetImageFromArray(voxels if several else voxels[..., 0], isVector=several)
    steps, unit = _spacing(tiff, parts[0])
    image.SetSpacing((steps * MILLIMETRES.get(unit, 1))[: len(space)])
    if unit == PIXEL:
        note_no_calibration(image)
    elif unit not in MILLIMETRES:
        add_caveat(image, f"has the unknown unit {unit[:20]!a}. One of those counts as 1 mm.")
    return image


def read_tiff(path: Path, series: str | None = None) -> sitk.Image:
    with refusing_damage(path), tifffile.TiffFile(path) as tiff:
        return _read(tiff, series, path)
