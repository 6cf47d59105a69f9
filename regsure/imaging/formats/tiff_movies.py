"""TIFF, OME-TIFF and ImageJ hyperstacks. Frames stream from the disk and to it."""

import math
import re
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from regsure.errors import InputError
from regsure.imaging.formats import ome
from regsure.imaging.formats.raw import raw_movie, write_raw
from regsure.imaging.formats.tiff_files import calibration, chosen_series, refusing_damage
from regsure.imaging.movie import Movie, checked_axes, in_reading_order, new_movie
from regsure.progress import Progress
from regsure.tables import parse_number

_IMAGEJ_AXES = "TZCYXS"
_IMAGEJ_LAYOUT = {"ImageJ", "images", "channels", "slices", "frames", "order"}
_MOST_CHANNELS = 4  # An unnamed axis that is longer is taken as depth.
_MOST_PLANES = 20_000_000
_CLASSIC_BYTES = 2**32 - 2**26  # Past this, a file needs BigTIFF's offsets.


def open_tiff(path: Path, axes: str | None, series: str | None, *, in_folder: bool = False) -> Movie:
    with ExitStack() as resources, refusing_damage(path):
        tiff = resources.enter_context(tifffile.TiffFile(path))
        # tifffile would make a list of them all before it found them missing.
        if tiff.is_ome and (planes := ome.count_planes(tiff.ome_metadata)) > _MOST_PLANES:
            raise InputError(f"{path} claims {planes:,} planes, past the limit of {_MOST_PLANES:,}. Split it.")
        parts = chosen_series(tiff, series, path)
        own, shape, page = parts[0].axes, parts[0].shape, parts[0].keyframe
        if len(parts) > 1:  # A movie that was saved a piece at a time.
            own, shape = "I" + page.axes, (sum(part.size for part in parts) // page.size, *page.shape)
        letters, notes = (checked_axes(axes, shape), []) if axes else _name_axes(own, shape, path, in_folder)
        # OME may keep a series in other files, and tifffile's offset does not say in which.
        elsewhere = parts[0].kind == "ome" and any(one is not None and one.parent is not tiff for one in parts[0])
        if elsewhere and in_folder:
            raise InputError(f"{path} belongs to an OME-TIFF in several files. Give this file, not its folder.")
        if len(parts) == 1 and parts[0].dataoffset is not None and not elsewhere:
            movie = raw_movie(path, parts[0].dataoffset, shape, letters, page.dtype.newbyteorder(tiff.byteorder))
        else:
            movie = _paged_movie(parts, shape, letters, path)
        movie.notes = notes
        movie.suffix = ".ome.tif" if parts[0].kind == "ome" else ".tif"
        movie.write = partial(_write, own, _describe(tiff, parts[0], movie, own))
        held = resources.pop_all()
    movie.resources = held
    return movie


def _name_axes(own: str, shape: tuple[int, ...], path: Path, in_folder: bool) -> tuple[str, list[str]]:
    """Our letters for a file's axes, and what had to be assumed."""
    letters = [axis if axis in "TZYX" else "?" if axis in "IQ" else "C" for axis in own]
    notes = []
    if in_folder and "?" in letters:
        raise InputError(
            f"{path} has several pages, and does not say what they are. Set 'axes' to TYX if each file is a part of "
            "one movie, or to ZYX or CYX if each is one time point."
        )
    if "T" not in letters and not in_folder and own not in ("YX", "YXS"):
        # ImageJ calls the pages of any plain stack slices, and three or four grey frames are often saved as RGB.
        first = next((own.index(axis) for axis in "IQZ" if axis in own), 0)
        if own[first] not in "IQ":
            notes.append(f"The file names no time axis, so its axis {own[first]} was taken as time.")
        letters[first] = "T"
    for place in (place for place, letter in enumerate(letters) if letter == "?"):
        letters[place] = "Z" if shape[place] > _MOST_CHANNELS and "Z" not in letters else "C"
        meaning = "depth" if letters[place] == "Z" else "channels"
        if shape[place] > 1:
            notes.append(f"An unnamed axis of length {shape[place]} was taken as {meaning}. If it is not, set 'axes'.")
    return checked_axes("".join(letters), shape), notes


def _paged_movie(parts: list[Any], shape: tuple[int, ...], axes: str, path: Path) -> Movie:
    page, lock = parts[0].keyframe, threading.RLock()
    split = len(shape) - page.ndim  # The axes before this count pages.

    def read_page(entry: Any) -> np.ndarray:
        with lock:
            if entry.parent.filehandle.closed:
                # tifffile would open another file of the series itself, and close it under the next thread.
                entry.parent.filehandle.open()
                try:
                    return np.asarray(entry.asarray(lock=lock, maxworkers=1))
                finally:
                    entry.parent.filehandle.close()
        return np.asarray(entry.asarray(lock=lock, maxworkers=1))

    def read_pages(numbers: np.ndarray) -> np.ndarray:
        with refusing_damage(path):
            planes = [read_page(pages[number]) for number in numbers.ravel().tolist()]
            return np.stack(planes).reshape(*numbers.shape, *shape[split:])

    def read(indices: np.ndarray) -> np.ndarray:
        if "T" not in axes[:split]:
            return in_reading_order(read_pages(numbers), axes)[indices]
        return in_reading_order(read_pages(numbers.take(indices, axes.index("T"))), axes)

    movie = new_movie(shape, axes, np.uint8 if page.dtype == bool else page.dtype, read)
    pages = [entry for part in parts for entry in part.pages]
    if len(pages) != math.prod(shape[:split]) or any(entry is None for entry in pages):
        raise ValueError("pages are missing")
    ends = (map(sum, zip(entry.dataoffsets, entry.databytecounts, strict=True)) for entry in pages)
    if any(max(end) > entry.parent.filehandle.size for end, entry in zip(ends, pages, strict=True)):
        raise ValueError("it ends inside a page")
    numbers = np.arange(len(pages)).reshape(shape[:split])
    return movie


def _describe(tiff: Any, series: Any, movie: Movie, own: str) -> dict[str, Any]:
    """Give the movie the file's spacing and timing, and return what the writer needs to keep its metadata."""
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
    spacing, movie.unit = calibration(tiff, series)
    movie.index_to_world, timed = np.diag([*spacing, 1.0]), own[max(movie.axes.find("T"), 0)] == "T"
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
    return tags


def _write(own: str, kept_tags: dict[str, Any], movie: Movie, path: Path, progress: Progress | None) -> None:
    tags, order = dict(kept_tags), list(range(len(own)))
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
