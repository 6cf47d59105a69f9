"""NumPy's own .npy."""

from pathlib import Path

from numpy.lib import format as npy

from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.raw import raw_movie, write_raw
from regsure.imaging.formats.reading import Reading
from regsure.imaging.movie import Movie
from regsure.progress import Progress


def open_image(path: Path, reading: Reading) -> Movie:
    with path.open("rb") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, columns_first, dtype = read_header(file)
        offset = file.tell()
    axes, order = reading.array_axes(shape), -1 if columns_first else 1
    movie = raw_movie(path, offset, shape[::order], dtype, axes[::order], write=write_npy, caveats=[NO_SLICE_SPACING])
    movie.axes, movie.source_shape = axes, shape
    return movie


def write_npy(movie: Movie, path: Path, progress: Progress | None) -> None:
    with path.open("wb") as file:
        header = {"descr": movie.dtype.str, "fortran_order": False, "shape": tuple(map(int, movie.source_shape))}
        npy.write_array_header_1_0(file, header)
    write_raw(movie, path, path.stat().st_size, progress)
