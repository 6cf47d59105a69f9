"""Arrays inside files, which stream unless they are packed; and NumPy's own .npy."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.lib import format as npy

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.reading import Reading
from regsure.imaging.limits import cut_short, refusing_damage, require_size
from regsure.imaging.movie import Movie, array_movie, in_reading_order, new_movie
from regsure.progress import Progress

_BEST_RATIO = 1032  # The most that gzip can achieve.
_PIECE_BYTES, _SPARE_BYTES = 2**20, 2**16


def stopped_early(count: int, planned: int) -> str:
    return f"The recording was stopped early: it holds {count} whole frames of the {planned} that its header names."


def unpacked_bytes(path: Path, start: int, length: int) -> np.ndarray:
    """What gzip packed from `start` on: about `length` bytes. Asking for more makes it compare its checksum."""
    content = np.empty(min(length, _BEST_RATIO * path.stat().st_size) + _SPARE_BYTES, np.uint8)
    filled = 0
    with path.open("rb") as file:
        file.seek(start)
        with igzip.open(file) as stream:
            while count := stream.readinto(content[filled : filled + _PIECE_BYTES].data):
                filled += count
    return content[:filled]


def raw_movie(
    path: Path,
    offset: int,
    shape: Sequence[int],
    axes: str,
    dtype: np.dtype,
    content: np.ndarray | None = None,
    **facts: Any,
) -> Movie:
    """The movie whose values lie in order in a file, or in its unpacked `content`, from `offset` on.

    Data that ends too soon, but with a whole frame, is a recording that was stopped.
    """
    require_size(path, [max(side, 0) for side, axis in zip(shape, axes, strict=True) if axis != "T"])
    stored = (path.stat().st_size if content is None else len(content)) - offset
    count, rest = divmod(stored, math.prod(shape[1:]) * dtype.itemsize or 1)
    if count < shape[0]:
        if axes[0] != "T" or count < 1 or rest:
            raise cut_short(path)
        facts["notes"] = [*facts.get("notes", ()), stopped_early(count, shape[0])]
        shape = (count, *shape[1:])
    if content is not None:
        return array_movie(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape), axes, **facts)

    def read_whole_frames(indices: np.ndarray) -> np.ndarray:
        frames = np.empty((len(indices), *shape[1:]), dtype)
        with path.open("rb") as file:
            for index, frame in zip(indices.tolist(), frames, strict=True):
                file.seek(offset + index * frame.nbytes)
                if file.readinto(frame.reshape(-1).view(np.uint8).data) < frame.nbytes:
                    raise InputError(f"{path} was cut short while it was being read. Run again when it is complete.")
        return in_reading_order(frames, axes)

    def view() -> np.ndarray:
        # Mapped anew each time, as the pages of a lasting map would pile up in this process's memory.
        return in_reading_order(np.asarray(np.memmap(path, dtype, "r", offset, tuple(shape))), axes)

    def read(indices: np.ndarray) -> np.ndarray:
        if "T" not in axes:
            return in_reading_order(np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape), axes)
        return read_whole_frames(indices) if axes[0] == "T" else view()[indices]

    return new_movie(shape, axes, dtype, read, view=view, **facts)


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


def open_npy(path: Path, reading: Reading) -> Movie:
    with refusing_damage(path, "a NumPy array"), path.open("rb") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, columns_first, dtype = read_header(file)
        offset = file.tell()
    axes = reading.array_axes(shape)
    if not columns_first:
        return raw_movie(path, offset, shape, axes, dtype, write=write_npy, caveats=[NO_SLICE_SPACING])
    movie = raw_movie(path, offset, shape[::-1], axes[::-1], dtype, write=write_npy, caveats=[NO_SLICE_SPACING])
    movie.axes, movie.source_shape = axes, shape
    return movie


def write_npy(movie: Movie, path: Path, progress: Progress | None) -> None:
    with path.open("wb") as file:
        header = {"descr": movie.dtype.str, "fortran_order": False, "shape": tuple(map(int, movie.source_shape))}
        npy.write_array_header_1_0(file, header)
    write_raw(movie, path, path.stat().st_size, progress)
