"""Pages that hold the channels of each plane in turn, and the planes of each time point."""

from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.movie import Movie
from regsure.progress import Progress


def unfolded(pages: Movie, planes: int | None, channels: int | None) -> Movie:
    """The movie that the pages make. It is written back as pages, in the source's order and format."""
    planes, channels = (1 if count is None else count for count in (planes, channels))
    if not all(isinstance(count, Integral) and count >= 1 for count in (planes, channels)):
        raise InputError(f"'planes' and 'channels' must be whole numbers from 1, not {planes!r} and {channels!r}.")
    step = planes * channels
    if pages.shape[1:3] != (1, 1) or len(pages) < step:
        raise InputError(
            f"'planes' and 'channels' unfold {step} or more grey 2D pages, but this sequence has the axes "
            f"{pages.axes} and the shape {pages.source_shape}. Leave them out, or correct them."
        )
    count, left_out = divmod(len(pages), step)

    def page_numbers(frames: np.ndarray) -> np.ndarray:
        return (frames[:, None] * step + np.arange(step)).ravel()

    def read(indices: np.ndarray) -> np.ndarray:
        return pages.read(page_numbers(indices)).reshape(-1, planes, channels, *pages.shape[3:]).swapaxes(1, 2)

    def write(movie: Movie, path: Path, progress: Progress | None) -> None:
        def read_pages(numbers: np.ndarray) -> np.ndarray:
            frames, places = np.unique(numbers // step, return_inverse=True)
            plane, channel = np.divmod(numbers % step, channels)
            return np.asarray(movie.read(frames)[places, channel, plane][:, None, None])

        if movie.frame_shape[0] != planes:
            raise InputError("Interleaved pages keep their number of planes. Choose the canvas 'anchor'.")
        kept = page_numbers(np.arange(count) if movie.kept is None else movie.kept)
        folded = replace(pages.resized((len(kept), 1, 1, *movie.shape[3:])), read=read_pages, kept=kept)
        folded.start, folded.index_to_world = (*movie.start[:2], 0), movie.index_to_world
        folded.times = None if pages.times is None else pages.times[kept]
        assert pages.write is not None
        pages.write(folded, path, progress)

    sizes = {"T": count, "Z": planes, "C": channels, "Y": pages.shape[3], "X": pages.shape[4]}
    axes = "".join(axis for axis, size in sizes.items() if size > 1 or axis in "TYX")
    notes = [f"The last {left_out} pages make no whole time point, and were left out."] if left_out else []
    return replace(
        pages,
        shape=(count, channels, planes, *pages.shape[3:]),
        read=read,
        axes=axes,
        source_shape=tuple(sizes[axis] for axis in axes),
        index_to_world=pages.index_to_world * [1, 1, pages.spacing[0] / pages.spacing[2], 1],
        times=None if pages.times is None else pages.times[: count * step : step],
        notes=pages.notes + notes,
        caveats=[*pages.caveats, NO_SLICE_SPACING] if planes > 1 else pages.caveats,
        view=None,
        write=write,
    )
