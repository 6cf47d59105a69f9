"""A sequence in many files, each of which holds a frame or a run of frames."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.formats.text_headers import META_ENDINGS, NRRD_ENDINGS
from regsure.imaging.movie import Movie, new_movie
from regsure.progress import Progress, portion
from regsure.tasks import run_tasks

_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".nii", ".nii.gz", ".npy", *NRRD_ENDINGS, *META_ENDINGS)


def frame_files(folder: Path) -> list[Path]:
    """A folder's images, in the order of the numbers in their names."""
    files = [path for path in folder.iterdir() if _suffix(path) and not path.name.startswith(".") and path.is_file()]
    arrays = [path for path in files if _suffix(path) == ".npy"]
    if len(arrays) < len(files):
        files = sorted(set(files) - set(arrays))  # Analysis programs leave theirs beside the images.
    # 0.25 comes before 0.5. But where 1.9 is followed by 1.10, the dot only separates two counts.
    fractions = {digits for path in files for digits in re.findall(r"[0-9]\.([0-9]+)", path.name)}
    number = r"([0-9]+)" if any(re.fullmatch("[0-9]+0", digits) for digits in fractions) else r"([0-9]+(?:\.[0-9]+)?)"
    files.sort(key=lambda path: ([_sortable(part) for part in re.split(number, path.name)], path.name))
    patterns = Counter(re.sub(r"[0-9]+", "#", path.name.casefold()) for path in files)
    # A mean image or a mask among numbered frames must not become one of them.
    if len(patterns) > 1 and (max(patterns.values()) > 1 or len({path.stem.casefold() for path in files}) < len(files)):
        listing = ", ".join(f"{count} like {pattern}" for pattern, count in patterns.most_common(4))
        raise InputError(f"{folder} holds images with different kinds of name ({listing}). Keep only the frames in it.")
    numbers = np.array([re.findall(r"[0-9]+", path.name) for path in files] if len(patterns) == 1 else [[]]).T
    counts = [len(set(column)) for column in numbers if len(set(column)) > 1]
    if len(counts) > 1 and np.prod(counts, dtype=float) == len(files):
        raise InputError(
            f"The names in {folder}, such as {files[0].name}, count along more than one axis, as for channels or "
            "slices. Put each channel in a folder of its own, or save the files as one hyperstack."
        )
    return files


def files_movie(files: Sequence[Path], open_file: Callable[[Path], Movie]) -> Movie:
    """The frames of all the files in turn. A file is open only while it is read."""
    with open_file(files[0]) as first:
        pass

    @contextmanager
    def opened(number: int) -> Iterator[Movie]:
        with open_file(files[number]) as part:
            if (part.shape[1:], part.dtype) != (first.shape[1:], first.dtype) or (len(first) == 1 and len(part) > 1):
                raise InputError(
                    f"{files[number]} holds {part.dtype} of shape {part.source_shape}, but {files[0].name} holds "
                    f"{first.dtype} of shape {first.source_shape}. All frames must be alike."
                )
            if part.unit == first.unit != "px":  # Some programs calibrate the first file alone.
                first.admit_frame_at(part.index_to_world, files[number])
            yield part

    def length(number: int) -> int:
        with opened(number) as part:
            return len(part)

    starts = np.cumsum([0, *(1 if len(first) == 1 else length(number) for number in range(len(files)))])

    def read(indices: np.ndarray) -> np.ndarray:
        owners = np.searchsorted(starts, indices, "right") - 1
        frames = np.empty((len(indices), *first.shape[1:]), first.dtype)
        for number in np.unique(owners).tolist():
            with opened(number) as part:
                frames[owners == number] = part.read(indices[owners == number] - starts[number])
        return frames

    def write(movie: Movie, folder: Path, progress: Progress | None) -> None:
        kept = np.arange(len(movie)) if movie.kept is None else movie.kept
        bounds = np.searchsorted(kept, starts).tolist()

        def write_file(number: int) -> None:
            begin, end = bounds[number : number + 2]
            with opened(number) as source:
                part = replace(movie.part(begin, end, source), kept=kept[begin:end] - starts[number])
                part.index_to_world = movie.index_to_world
                model = first if first.placed and not first.lies_at(source.index_to_world) else source
                assert model.write is not None
                report = portion(progress, begin / len(kept), end / len(kept)) if len(first) > 1 else None
                model.write(part, folder / _renamed(files[number], model.suffix), report)

        folder.mkdir()
        numbers = np.flatnonzero(np.diff(bounds)).tolist()
        if len(first) == 1:
            run_tasks(write_file, numbers, progress, "Writing the aligned frames")
        else:
            for number in numbers:
                write_file(number)

    if "T" in first.axes:
        axes, sizes = first.axes, first.resized((int(starts[-1]), *first.shape[1:])).source_shape
    else:
        axes, sizes = "T" + first.axes, (len(files), *first.source_shape)
    facts = {"index_to_world": first.index_to_world, "unit": first.unit, "placed": first.placed, "notes": first.notes}
    return new_movie(sizes, axes, first.dtype, read, suffix="", write=write, **facts)


def _suffix(path: Path) -> str:
    return next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), "")


def _sortable(part: str) -> tuple[Decimal, str]:
    return (Decimal(part), "") if re.match("[0-9]", part) else (Decimal(-1), part.casefold())


def _renamed(path: Path, suffix: str) -> str:
    """The same name, unless the format changes: JPEG, for one, would lose detail."""
    if _suffix(path) in (".tif", ".tiff") or path.name.lower().endswith(suffix):
        return path.name
    return path.name[: len(path.name) - len(_suffix(path))] + suffix
