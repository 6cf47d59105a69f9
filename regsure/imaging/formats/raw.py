"""Uncompressed arrays inside files, read and written a few frames at a time; and NumPy's own .npy."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.reading import Reading
from regsure.imaging.limits import cut_short, refusing_damage, require_size
from regsure.imaging.movie import Movie, in_reading_order, new_movie
from regsure.progress import Progress


def recorded_shape(
    path: Path, shape: Sequence[int], axes: str, dtype: np.dtype, stored_bytes: int, notes: list[str]
) -> tuple[int, ...]:
    """The shape of what is stored. Data that ends with a whole frame is a recording that was stopped, and is noted."""
    require_size(path, [max(side, 0) for side, axis in zip(shape, axes, strict=True) if axis != "T"])
    frame_bytes = math.prod(shape[1:]) * dtype.itemsize
    if min(shape) < 1 or stored_bytes >= shape[0] * frame_bytes:
        return tuple(shape)
    if axes[0] != "T" or stored_bytes <= 0 or stored_bytes % frame_bytes:
        raise cut_short(path)
    notes.append(stopped_early(stored_bytes // frame_bytes, shape[0]))
    return (stored_bytes // frame_bytes, *shape[1:])


def stopped_early(count: int, planned: int) -> str:
    return f"The recording was stopped early: it holds {count} whole frames of the {planned} that its header names."


def raw_movie(path: Path, offset: int, shape: Sequence[int], axes: str, dtype: np.dtype, **facts: Any) -> Movie:
    """The movie whose values lie in order in a file, from `offset` on."""
    shape = recorded_shape(path, shape, axes, dtype, path.stat().st_size - offset, facts.setdefault("notes", []))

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

    read = read_whole_frames if axes[0] == "T" else lambda indices: view()[indices]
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
