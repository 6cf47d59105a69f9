"""Uncompressed arrays inside files, read and written a few frames at a time; and NumPy's own .npy."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from regsure.errors import InputError
from regsure.imaging.movie import Movie, in_reading_order, new_movie
from regsure.progress import Progress


def raw_movie(path: Path, offset: int, shape: Sequence[int], axes: str, dtype: np.dtype, **facts: Any) -> Movie:
    """The movie whose values lie in order in a file, from `offset` on."""

    def read_whole_frames(indices: np.ndarray) -> np.ndarray:
        frames = np.empty((len(indices), *shape[1:]), dtype)
        with path.open("rb") as file:
            for index, frame in zip(indices.tolist(), frames, strict=True):
                file.seek(offset + index * frame.nbytes)
                if file.readinto(frame.reshape(-1).view(np.uint8).data) < frame.nbytes:
                    raise InputError(f"{path} was cut short while it was being read. Run again when it is complete.")
        return in_reading_order(frames, axes)

    def gather(indices: np.ndarray) -> np.ndarray:
        # Mapped anew each time, as the pages of a lasting map would pile up in this process's memory.
        return np.asarray(in_reading_order(np.memmap(path, dtype, "r", offset, tuple(shape)), axes)[indices])

    movie = new_movie(shape, axes, dtype, read_whole_frames if axes[0] == "T" else gather, **facts)
    if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise InputError(f"{path} is shorter than its header says, so it is damaged or incomplete. Copy it again.")
    return movie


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


def open_npy(path: Path, choose_axes: Callable[[tuple[int, ...]], str]) -> Movie:
    try:
        with path.open("rb") as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, columns_first, dtype = read_header(file)
            offset = file.tell()
    except Exception as error:  # The header is Python text, and a damaged one fails in many ways.
        raise InputError(f"Cannot read {path} as a NumPy array ({error}). Save it again with numpy.save.") from error
    axes = choose_axes(shape)
    if not columns_first:
        return raw_movie(path, offset, shape, axes, dtype, write=write_npy)
    movie = raw_movie(path, offset, shape[::-1], axes[::-1], dtype, write=write_npy)
    movie.axes, movie.source_shape = axes, shape
    return movie


def write_npy(movie: Movie, path: Path, progress: Progress | None) -> None:
    with path.open("wb") as file:
        header = {"descr": movie.dtype.str, "fortran_order": False, "shape": tuple(map(int, movie.source_shape))}
        npy.write_array_header_1_0(file, header)
    write_raw(movie, path, path.stat().st_size, progress)
