"""Aligned frames as a TIFF of the source's kind, with its metadata."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from regsure.imaging.formats.raw import write_raw
from regsure.imaging.formats.tiff import ome
from regsure.imaging.movie import Movie
from regsure.imaging.paths import all_without_folders
from regsure.progress import Progress
from regsure.tables import parse_number

_IMAGEJ_AXES = "TZCYXS"
_IMAGEJ_LAYOUT = {"ImageJ", "images", "channels", "slices", "frames", "order"}
_CLASSIC_BYTES = 2**32 - 2**26  # Past this, a file needs BigTIFF's offsets.


def keep_metadata(tiff: Any, series: Any, movie: Movie, own: str) -> None:
    """Give the movie the file's timing, and a writer that keeps its metadata. `own` are tifffile's axes."""
    page = series.keyframe
    colours = "S" in own and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
    kept = page.photometric in (tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.SEPARATED)
    tags: dict[str, Any] = {"photometric": "rgb" if colours else page.photometric if kept else "minisblack"}
    if "S" in own:
        tags["planarconfig"] = "contig" if own[-1] == "S" else "separate"
    if page.colormap is not None and movie.dtype == np.uint8 and "S" not in own:
        tags |= {"colormap": page.colormap, "photometric": None}
    resolution = np.array(page.resolution, float)
    if "XResolution" in page.tags and (resolution > 0).all() and page.resolutionunit in list(tifffile.RESUNIT):
        tags |= {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    timed = own[max(movie.axes.find("T"), 0)] == "T"
    if page.software == "InsightToolkit":  # It marks the resolution as a true pixel size.
        tags["software"] = page.software
    if series.kind == "ome":
        image = ome.Image(tiff.ome_metadata, tiff.series.index(series))
        tags["ome"] = image
        movie.times = image.times(len(movie)) if timed else None
    elif series.kind == "imagej":
        tags["imagej"] = facts = {k: v for k, v in tiff.imagej_metadata.items() if k not in _IMAGEJ_LAYOUT}
        interval = parse_number(str(facts.get("finterval"))) or 0
        if 0 < interval < math.inf:
            movie.times = np.arange(len(movie)) * interval
            movie.time_unit = str(facts.get("tunit", "s"))
    elif series.kind == "shaped":
        described = tiff.shaped_metadata[[one for one in tiff.series if one.kind == "shaped"].index(series)]
        tags["metadata"] = {k: v for k, v in described.items() if k not in ("shape", "truncated")}
    else:
        tags["metadata"] = {"description": page.description} if page.description else {}
    movie.suffix, movie.write = ".ome.tif" if series.kind == "ome" else ".tif", partial(_write, own, tags)


def _write(own: str, kept_tags: dict[str, Any], movie: Movie, path: Path, progress: Progress | None) -> None:
    tags, order = all_without_folders(kept_tags), list(range(len(own)))
    large = math.prod(movie.shape) * movie.dtype.itemsize + 300 * math.prod(movie.shape[:3]) > _CLASSIC_BYTES
    options: dict[str, Any] = {"bigtiff": large, "ome": False}
    if image := tags.pop("ome", None):
        tags |= {"description": image.rewritten(movie, own), "metadata": None}
    elif (facts := tags.pop("imagej", None)) is not None:
        names = own.replace("I", "Z").replace("Q", "Z")
        order.sort(key=lambda axis: _IMAGEJ_AXES.index(names[axis]))
        # ImageJ reads no BigTIFF, but finds the frames of a large file from its first page.
        options, tags["truncate"] = {"imagej": True}, large
        tags["metadata"] = _imagej_facts(facts, movie, order) | {"axes": "".join(names[axis] for axis in order)}
        tags.pop("planarconfig", None)
    else:
        tags["metadata"] = tags["metadata"] | {"axes": _shaped_axes(own, movie.axes)}
    with tifffile.TiffWriter(path, **options) as writer:
        shape = tuple(movie.source_shape[axis] for axis in order)
        offset, _ = writer.write(shape=shape, dtype=movie.dtype, returnoffset=True, **tags)
    write_raw(movie, path, offset, progress, order)


def _shaped_axes(own: str, ours: str) -> str:
    return "".join("S" if theirs == "S" else letter for theirs, letter in zip(own, ours, strict=True))


def _imagej_facts(facts: dict[str, Any], movie: Movie, order: list[int]) -> dict[str, Any]:
    """Labels go with their frames. Outlines go if the canvas has moved, as they would lie in the wrong place."""
    kept = {key: value for key, value in facts.items() if key not in ("ROI", "Overlays") or not any(movie.start)}
    if movie.kept is not None and isinstance(labels := kept.get("Labels"), list) and "T" in movie.axes:
        axes = [movie.axes[axis] for axis in order]
        sizes = [-1 if movie.axes[axis] == "T" else movie.source_shape[axis] for axis in order[: axes.index("Y")]]
        try:
            kept["Labels"] = np.reshape(labels, sizes).take(movie.kept, axes.index("T")).ravel().tolist()
        except (ValueError, IndexError):  # Not one for each page, so there is no telling which to keep.
            del kept["Labels"]
    # The description is ASCII, with ImageJ's escapes. Info and Labels go into a tag that takes any text.
    return {_escaped(key): value if key in ("Info", "Labels") else _escaped(value) for key, value in kept.items()}


def _escaped(value: Any) -> Any:
    return re.sub(r"[^\0-\x7f]", lambda match: f"\\u{ord(match[0]):04X}", value) if isinstance(value, str) else value
