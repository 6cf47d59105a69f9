"""Arrays inside files, which stream unless they are packed."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import igzip

from regsure.errors import InputError
from regsure.imaging.formats.buffers import blank_image, fits_image
from regsure.imaging.limits import cut_short, require_size
from regsure.imaging.movie import Movie, array_movie, in_reading_order, new_movie
from regsure.progress import Progress

_BEST_RATIO = 1032  # The most that gzip can achieve.
_PIECE_BYTES, _SPARE_BYTES = 2**20, 2**16


def stopped_early(count: int, planned: int) -> str:
    return f"The recording was stopped early: it holds {count} whole frames of the {planned} that its header names."


def _require_frame_size(path: Path, shape: Sequence[int], axes: str) -> None:
    require_size(path, [max(side, 0) for side, axis in zip(shape, axes, strict=True) if axis != "T"])


def _recorded(
    path: Path, stored: int, shape: Sequence[int], dtype: np.dtype, axes: str, facts: dict[str, Any]
) -> tuple[int, ...]:
    """The shape that `stored` bytes fill. Data that ends too soon, but with a whole frame, is noted as stopped."""
    count, rest = divmod(stored, math.prod(shape[1:]) * dtype.itemsize or 1)
    if count >= shape[0]:
        return tuple(shape)
    if axes[0] != "T" or count < 1 or rest:
        raise cut_short(path)
    facts["notes"] = [*facts.get("notes", ()), stopped_early(count, shape[0])]
    return (count, *shape[1:])


def packed_movie(
    path: Path, start: int, offset: int, shape: Sequence[int], dtype: np.dtype, axes: str, **facts: Any
) -> Movie:
    """The movie whose values lie in order, from `offset` on, in what gzip packed from `start` on."""
    _require_frame_size(path, shape, axes)
    length = min(max(math.prod(shape), 0), _BEST_RATIO * path.stat().st_size // dtype.itemsize)
    if fits_image(axes, dtype) and length == math.prod(shape):
        image, values = blank_image(shape, dtype)
        facts["load"] = lambda: image
    else:
        values = np.empty(length, dtype)
    content, filled = values.reshape(-1).view(np.uint8), 0
    with path.open("rb") as file:
        file.seek(start)
        with igzip.open(file) as stream:
            stream.seek(offset)
            while count := stream.readinto(content[filled : filled + _PIECE_BYTES].data):
                filled += count
            stream.read(_SPARE_BYTES)  # Asking for more makes it compare its checksum.
    shape = _recorded(path, filled, shape, dtype, axes, facts)
    return array_movie(np.ndarray(shape, dtype, content), axes, **facts)


def raw_movie(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype, axes: str, **facts: Any) -> Movie:
    """The movie whose values lie in order in a file, from `offset` on."""
    _require_frame_size(path, shape, axes)
    shape = _recorded(path, path.stat().st_size - offset, shape, dtype, axes, facts)

    def view() -> np.ndarray:
        # Mapped anew each time, as the pages of a lasting map would pile up in this process's memory.
        return in_reading_order(np.asarray(np.memmap(path, dtype, "r", offset, shape)), axes)

    def fill(values: np.ndarray, start: int) -> None:
        with path.open("rb") as file:
            file.seek(offset + start)
            if file.readinto(values.reshape(-1).view(np.uint8).data) < values.nbytes:
                raise InputError(f"{path} was cut short while it was being read. Run again when it is complete.")

    def read(indices: np.ndarray) -> np.ndarray:
        if "T" in axes[1:]:
            return view()[indices]
        frames = np.empty((len(indices), *shape[axes.count("T") :]), dtype)
        run_starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)  # Frames in a row are read at once.
        for index, run in zip(indices[run_starts].tolist(), np.split(frames, run_starts)[1:], strict=True):
            fill(run, index * run[0].nbytes)
        return in_reading_order(frames, "T" + axes.removeprefix("T"))

    def load() -> sitk.Image:
        image, values = blank_image(shape, dtype)
        fill(values, 0)
        return image

    return new_movie(shape, axes, dtype, read, view=view, load=load if fits_image(axes, dtype) else None, **facts)


def write_raw(
    movie: Movie, path: Path, offset: int, progress: Progress | None, order: Sequence[int] | None = None
) -> None:
    """Write the values into an existing file from `offset` on, with the movie's axes, or those in another `order`."""
    order = range(len(movie.axes)) if order is None else order
    leading = max("".join(movie.axes[axis] for axis in order).find("T"), 0)
    done = 0
    with path.open("r+b") as file:
        for frames in movie.stream(progress, "Writing the aligned frames"):
            arranged = movie.in_source_order(frames).transpose(order)
            for number, place in enumerate(np.ndindex(arranged.shape[:leading])):
                run = np.ascontiguousarray(arranged[place])
                file.seek(offset + (number * len(movie) + done) * (run.nbytes // len(frames)))
                file.write(run.reshape(-1).view(np.uint8).data)
            done += len(frames)
