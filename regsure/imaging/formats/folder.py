"""A sequence or a volume in many files, each of which holds a slice, a frame or a run of frames."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.limits import require_size
from regsure.imaging.movie import Movie, array_movie, new_movie
from regsure.imaging.paths import ending_of
from regsure.progress import Progress, portion
from regsure.tasks import run_tasks

_CHANNEL_NUMBER = re.compile(r"(?<![a-z])(?:c|ch|chan|channel|w)[ _-]?([0-9]+|[a-d](?![a-z]))")
_CHANNEL_NAME = re.compile(
    r"(?<![a-z])(red|green|blue|dapi|hoechst|[gryc]fp|fitc|tritc|cy[357]|mcherry|tdtomato)(?![a-z])"
)
_FULL_TABLE = 0.9  # Of all combinations of the numbers in the names.
_ONE_CHANNEL = "Give a part of one channel's names as 'series', or save the files as one hyperstack."


def image_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if ending_of(path) and not path.name.startswith(".") and path.is_file()]


def _require_one_series(folder: Path, files: list[Path]) -> None:
    names = [path.name.casefold() for path in files]
    patterns = Counter(re.sub(r"[0-9]+", "#", name) for name in names)
    # A mean image or a mask among numbered frames must not become one of them.
    if len(patterns) > 1 and (max(patterns.values()) > 1 or len({path.stem.casefold() for path in files}) < len(files)):
        listing = ", ".join(f"{count} like {pattern}" for pattern, count in patterns.most_common(4))
        raise InputError(
            f"{folder} holds images with different kinds of name ({listing}). Keep only the frames in it, or give a "
            "part of their names as 'series'."
        )
    numbers = np.array([re.findall(r"[0-9]+", name) for name in names] if len(patterns) == 1 else [[]]).T
    counts = [len(set(column)) for column in numbers if len(set(column)) > 1]
    if len(counts) > 1 and _FULL_TABLE * np.prod(counts, dtype=float) <= len(files):
        raise InputError(
            f"The names in {folder}, such as {files[0].name}, count along more than one axis, as for channels or "
            f"slices. {_ONE_CHANNEL}"
        )
    if len({(*_CHANNEL_NUMBER.findall(name), *_CHANNEL_NAME.findall(name)) for name in names}) > 1:
        raise InputError(f"The names in {folder}, such as {files[0].name}, tell several channels. {_ONE_CHANNEL}")


def frame_files(folder: Path, part: str | None) -> list[Path]:
    """A folder's images that have `part` in their names, in the order of the numbers in those."""
    files = [path for path in image_files(folder) if (part or "").casefold() in path.name.casefold()]
    if not files:
        raise InputError(f"No image in {folder} has {part!r} in its name. Correct the 'series'.")
    arrays = [path for path in files if ending_of(path) == ".npy"]
    if len(arrays) < len(files):
        files = sorted(set(files) - set(arrays))  # Analysis programs leave theirs beside the images.
    # 0.25 comes before 0.5. But where 1.9 is followed by 1.10, the dot only separates two counts.
    fractions = {digits for path in files for digits in re.findall(r"[0-9]\.([0-9]+)", path.name)}
    number = r"([0-9]+)" if any(re.fullmatch("[0-9]+0", digits) for digits in fractions) else r"([0-9]+(?:\.[0-9]+)?)"
    files.sort(key=lambda path: ([_sortable(part) for part in re.split(number, path.name)], path.name))
    _require_one_series(folder, files)
    return files


def stacked(slices: Movie, files: list[Path]) -> Movie:
    """The 2D frames of a folder as the slices of one volume."""
    numbers = np.array([re.findall(r"[0-9]+", path.name)[-1:] or ["0"] for path in files], float).ravel()
    if len(set(np.diff(numbers))) > 1:
        raise InputError(f"The numbers of the slices in {files[0].parent} skip, so some may be missing. Copy them all.")
    count, channels, _, height, width = slices.shape
    require_size(files[0].parent, (width, height, count), channels)
    to_world = slices.index_to_world * [1, 1, slices.spacing[0] / slices.spacing[2], 1]
    voxels = slices.read(np.arange(count))[:, :, 0]
    facts = {"unit": slices.unit, "itk_spacing": slices.itk_spacing, "caveats": [*slices.caveats, NO_SLICE_SPACING]}
    return array_movie(voxels, "ZCYX", index_to_world=to_world, **facts)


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
    shared = "index_to_world", "unit", "placed", "notes", "caveats", "metadata", "itk_spacing"
    facts = {name: getattr(first, name) for name in shared}
    return new_movie(sizes, axes, first.dtype, read, suffix="", write=write, **facts)


def _sortable(part: str) -> tuple[Decimal, str]:
    return (Decimal(part), "") if re.match("[0-9]", part) else (Decimal(-1), part.casefold())


def _renamed(path: Path, suffix: str) -> str:
    """The same name, unless the format changes: JPEG, for one, would lose detail."""
    if ending_of(path) in (".tif", ".tiff") or path.name.lower().endswith(suffix):
        return path.name
    return path.name[: len(path.name) - len(ending_of(path))] + suffix
