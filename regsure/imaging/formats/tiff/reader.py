"""The series of a TIFF file. ITK would drop the pages of a truncated file, and take channels for slices."""

import logging
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import tifffile

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.buffers import blank_image, fits_image
from regsure.imaging.formats.raw import raw_movie, stopped_early
from regsure.imaging.formats.reading import Reading
from regsure.imaging.formats.tiff import ome, scanimage
from regsure.imaging.formats.tiff.calibration import calibration, printed_spacing
from regsure.imaging.formats.tiff.writer import keep_metadata
from regsure.imaging.limits import cut_short, refusing_damage, require_size
from regsure.imaging.movie import Movie, in_reading_order, new_movie

_MOST_PLANES = 20_000_000
_DAMAGE = re.compile("corrupt|invalid (page )?offset|missing data (offset|ByteCounts)|circular")


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """tifffile logs a broken chain of pages and goes on with those before it, which would lose frames unseen."""
    complaints: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and _DAMAGE.search(record.getMessage()):
            complaints.append(record.getMessage())
        return record.thread != thread

    tifffile.logger().addFilter(note)
    try:
        with refusing_damage(path, "a TIFF"):
            yield
            if complaints:
                raise ValueError(re.sub(r"<.*?> ", "", complaints[0]))
    finally:
        tifffile.logger().removeFilter(note)


def _chosen_series(tiff: Any, reading: Reading, path: Path) -> list[Any]:
    """The series with the wanted number or name; else the only one, or all if they are the pieces of one stack."""
    # tifffile would make a list of all the planes before it found them missing.
    if tiff.is_ome and (planes := ome.count_planes(tiff.ome_metadata)) > _MOST_PLANES:
        raise InputError(f"{path} claims {planes:,} planes, past the limit of {_MOST_PLANES:,}. Split it.")
    found = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    for page in (series.keyframe for series in found if series.keyframe.is_tiled):
        require_size(f"A tile of {path}", (page.tilewidth, page.tilelength, page.tiledepth), page.samplesperpixel)
    names = [f"{number} ({series.name or series.axes}, {series.shape})" for number, series in enumerate(found[:20])]
    wanted = reading.series
    if wanted is not None and not (reading.role == "still" and len(found) == 1 and "T" in found[0].axes):
        chosen = [series for number, series in enumerate(found) if str(wanted) in (str(number), series.name)]
        if not chosen:
            raise InputError(f"{path} has no series {wanted!r}. Choose one of: {'; '.join(names)}.")
        if reading.role == "still" and "T" in chosen[0].axes:
            raise InputError(f"The series {wanted!r} of {path} is a sequence. Save one time point of it.")
        return chosen[:1]
    layouts = {(series.keyframe.shape, series.dtype, series.ndim <= series.keyframe.ndim + 1) for series in found}
    if len(found) == 1 or (len(layouts) == 1 and layouts.pop()[2] and found[0].kind != "ome"):
        return found
    raise InputError(f"{path} holds {len(found)} series. Choose one with 'series': {'; '.join(names)}.")


def _shorten_if_stopped(tiff: Any) -> list[str]:
    """Let an ImageJ description name only the time points that a whole chain of pages holds. Returns a note if so."""
    facts = tiff.imagej_metadata or {}
    planned, pages = facts.get("frames", 1), facts.get("images", 0)
    if not (1 < planned <= pages and facts.get("order", "czt")[-1] == "t" and tiff.pages.is_multipage):
        return []
    if tiff.pages[1].offset >= pages * tiff.pages.first.nbytes:  # All values precede it, so spare the walk.
        return []
    count = len(tiff.pages) * planned // pages
    if not 0 < count < planned:
        return []
    facts.update(frames=count, images=count * pages // planned)
    return [stopped_early(count, planned)]


def _recorded(numbers: np.ndarray, pages: list[Any], axes: str, notes: list[str]) -> np.ndarray:
    """The page numbers of the whole frames. Only the end of a recording may be absent."""
    present = np.array([page is not None for page in pages])[numbers]
    if present.all():
        return numbers
    time = axes[: numbers.ndim].find("T")
    whole = np.moveaxis(present, time, 0).reshape(numbers.shape[time], -1).all(axis=1)
    count = int(whole.argmin())
    if time < 0 or not count or whole[count:].any():
        raise ValueError("pages are missing, or files that hold them")
    notes.append(stopped_early(count, len(whole)))
    return numbers.take(range(count), time)


def _paged_movie(path: Path, pages: list[Any], numbers: np.ndarray, axes: str, **facts: Any) -> Movie:
    """The movie whose leading axes are those of `numbers`, which says where each page goes."""
    page, lock = pages[numbers.flat[0]].keyframe, threading.RLock()
    used = [pages[number] for number in numbers.ravel().tolist()]
    for entry in used:
        if max(map(sum, zip(entry.dataoffsets, entry.databytecounts, strict=True))) > entry.parent.filehandle.size:
            raise cut_short(path)
    other_files = {entry.parent for entry in used if entry.parent.filehandle.closed}

    def read_page(entry: Any, plane: np.ndarray) -> None:
        if entry.parent in other_files:  # tifffile would open one itself, and close it under the next thread.
            with lock, closing(entry.parent.filehandle) as file:
                file.open()
                entry.asarray(out=plane, lock=lock, maxworkers=1)
        else:
            entry.asarray(out=plane, lock=lock, maxworkers=1)

    def fill(values: np.ndarray, wanted: np.ndarray) -> None:
        with _parsing(path):
            for number, plane in zip(wanted.ravel().tolist(), values.reshape(-1, *page.shape), strict=True):
                read_page(pages[number], plane)

    def read(indices: np.ndarray) -> np.ndarray:
        by_time = "T" in axes[: numbers.ndim]
        wanted = numbers.take(indices, axes.index("T")) if by_time else numbers
        fill(values := np.empty((*wanted.shape, *page.shape), page.dtype), wanted)
        frames = in_reading_order(values, axes)
        return frames[indices] if "T" in axes and not by_time else frames

    def load() -> sitk.Image:
        image, values = blank_image(shape, page.dtype)
        fill(values, numbers)
        return image

    shape, dtype = (*numbers.shape, *page.shape), np.uint8 if page.dtype == bool else page.dtype
    return new_movie(shape, axes, dtype, read, load=load if fits_image(axes, page.dtype) else None, **facts)


def _converted(movie: Movie, convert: Callable[[np.ndarray], np.ndarray], channels: int) -> Movie:
    shape = (len(movie), channels, *movie.frame_shape)
    return replace(movie, shape=shape, view=None, load=None, read=lambda indices: convert(movie.read(indices)))


def _as_shown(movie: Movie, page: Any) -> Movie:
    """A still image in its palette's colours, or grey without alpha and with white largest. Movies stay as stored."""
    if page.samplesperpixel == movie.shape[1] == 2 and page.extrasamples[:1] in ((1,), (2,)):
        movie = _converted(movie, lambda frames: frames[:, :1], 1)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and movie.shape[1] == 1 and not page.is_imagej:
        # In ImageJ a palette only tints the measured values.
        colours = (page.colormap >> 8 if page.colormap.max() > 255 else page.colormap).T.astype(np.uint8)
        movie = _converted(movie, lambda frames: np.moveaxis(colours[frames[:, 0]], -1, 1), 3)
        movie.dtype = colours.dtype
    elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and movie.dtype.kind == "u":
        movie = _converted(movie, lambda frames: 2**page.bitspersample - 1 - frames, movie.shape[1])
    return movie


def _open(tiff: Any, path: Path, reading: Reading) -> Movie:
    stopped = _shorten_if_stopped(tiff)
    parts = _chosen_series(tiff, reading, path)
    series, page = parts[0], parts[0].keyframe
    own, shape = series.axes, series.shape
    if len(parts) > 1 or page.is_scanimage:  # Saved a piece at a time.
        count = len(tiff.pages) if series.kind == "scanimage" else sum(part.size for part in parts) // page.size
        own, shape = "I" + page.axes, (count, *page.shape)
    numbers = scanimage.page_numbers(page, shape[0]) if page.is_scanimage and not reading.as_pages else None
    if numbers is not None:
        left_out = shape[0] - numbers.size
        own = "".join(axis for axis, length in zip("TZC", numbers.shape, strict=True) if length > 1) + page.axes
        numbers = numbers.squeeze()
        shape = (*numbers.shape, *page.shape)
    letters = "".join(axis if axis in "TZYX" else "?" if axis in "IQ" else "C" for axis in own)
    axes, notes = reading.named_axes(letters, shape, path)
    notes += stopped
    if numbers is not None and "Z" in own:
        notes.append(f"As its ScanImage header says, the pages are {shape[own.index('Z')]} planes in turn.")
    if numbers is not None and left_out:
        notes.append(f"{left_out} pages belong to the flyback or to no whole volume, and were left out.")

    (x, y, z), unit = calibration(tiff, series)
    facts: dict[str, Any] = {"index_to_world": np.diag([x, y, z or x, 1]), "unit": unit, "notes": notes}
    facts |= {"caveats": [] if z else [NO_SLICE_SPACING], "itk_spacing": (*(printed_spacing(page) or (1, 1)), 1)}
    # OME may keep a series in other files, and tifffile's offset does not say in which.
    pages = list(series) if series.kind == "ome" else []
    elsewhere = any(one is not None and one.parent is not tiff for one in pages)
    if elsewhere and reading.role == "frame":
        raise InputError(f"{path} belongs to an OME-TIFF in several files. Give this file, not its folder.")
    in_order = len(parts) == 1 and not (page.is_scanimage or elsewhere or None in pages)
    if in_order and series.dataoffset is not None:
        movie = raw_movie(path, series.dataoffset, shape, page.dtype.newbyteorder(tiff.byteorder), axes, **facts)
    else:
        pages = list(tiff.pages) if series.kind == "scanimage" else [entry for part in parts for entry in part]
        if numbers is None:
            sizes = shape[: len(shape) - page.ndim]
            numbers = _recorded(
                np.arange(math.prod(sizes) if stopped else len(pages)).reshape(sizes), pages, axes, notes
            )
        movie = _paged_movie(path, pages, numbers, axes, **facts)
    keep_metadata(tiff, series, movie, own)
    return _as_shown(movie, page) if reading.role == "still" else movie


def open_image(path: Path, reading: Reading) -> Movie:
    with ExitStack() as resources:
        with _parsing(path):
            movie = _open(resources.enter_context(tifffile.TiffFile(path)), path, reading)
        movie.resources = resources.pop_all()
    return movie
