"""What every reader returns: frames that are read when they are needed. A still image is a movie of one frame."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from regsure.errors import InputError, refusing_unreadable
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.dicom.source import DicomSource
from regsure.imaging.limits import MOST_FRAMES, require_size
from regsure.progress import Progress, portion
from regsure.tasks import SharedProgress, batches, run_tasks
from regsure.threads import thread_count
from regsure.verdict import Reason

AXES = "TCZYX"  # Time, channel and space: the order in which frames are read, whatever the source's.
_LARGE_FRAME_VALUES = 2**21  # Of larger frames, each thread reads one batch ahead and no more.
_BATCHES_AHEAD = 4
_SAME_SPACING = 1e-3  # Relative. Files round their spacing.
_SAME_PLACE = 1e-2  # Voxels.
_SAME_AXIS = 0.7  # A cosine: an axis that has turned by over 45 degrees is another axis.
_ELSEWHERE = "The frames lie at different places. All were taken to lie where the first does."


@dataclass(eq=False)
class Movie:
    """Frames with their channels. Use it in a `with` block, which closes its file."""

    shape: tuple[int, ...]  # (t, c, z, y, x)
    dtype: np.dtype
    read: Callable[[np.ndarray], np.ndarray]  # Frame indices to an (n, c, z, y, x) array. Threads share it.
    axes: str  # The source's own axes, from AXES. A second C holds colours; a lone frame has no T.
    source_shape: tuple[int, ...]
    index_to_world: np.ndarray = field(default_factory=lambda: np.eye(4))  # (x, y, z) indices to LPS.
    unit: str = "px"
    placed: bool = False  # Whether the source says where in the world it lies.
    times: np.ndarray | None = None  # Of each frame, in `time_unit`.
    time_unit: str = "s"
    notes: list[str] = field(default_factory=list)  # What had to be assumed about the file.
    caveats: list[Reason] = field(default_factory=list)  # What it leaves in doubt; see `caveats`.
    metadata: dict[str, str] = field(default_factory=dict)  # As SimpleITK would hold it, and no patient field.
    dicom: list[DicomSource] = field(default_factory=list)  # Of each frame that came from DICOM.
    itk_spacing: tuple[float, ...] | None = None  # What ITK and Slicer read, if that may differ.
    view: Callable[[], np.ndarray] | None = None  # All frames in reading order, where that takes no copy.
    load: Callable[[], Any] | None = None  # Gives a lone frame as a SimpleITK image without a copy. Call it once.
    suffix: str = ".npy"  # Of the file that `write` makes; none for a folder.
    write: Callable[..., None] | None = None  # (aligned movie, path, progress): saves it as the source was saved.
    kept: np.ndarray | None = None  # After alignment: which of the source's frames these are,
    start: tuple[int, ...] = (0, 0, 0)  # and the (x, y, z) index in the source's grid of their first voxel.
    resources: ExitStack = field(default_factory=ExitStack)
    # Work on a large frame asks it whether to go on.
    progress: SharedProgress = field(default_factory=lambda: SharedProgress(portion(None)))

    def __len__(self) -> int:
        return self.shape[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.resources.close()

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.shape[2:]

    @property
    def dimension(self) -> int:
        return 2 if self.frame_shape[0] == 1 else 3

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.index_to_world[:3, :3], axis=0)

    def watch(self, progress: Progress | None) -> Progress:
        """The callback to use in place of `progress`, so that it can also cancel work inside a frame."""
        self.progress = SharedProgress(portion(progress))
        return self.progress

    def lies_at(self, index_to_world: np.ndarray) -> bool:
        return np.allclose(index_to_world, self.index_to_world, rtol=1e-4, atol=_SAME_PLACE * self.spacing.min())

    def admit_frame_at(self, index_to_world: np.ndarray, name: object) -> None:
        """Frames are aligned by their voxels, so one that lies elsewhere is noted, and other voxels are refused."""
        steps = np.linalg.norm(index_to_world[:3, :3], axis=0)
        turned = np.diagonal(index_to_world[:3, :3].T @ self.index_to_world[:3, :3]) < _SAME_AXIS * steps * self.spacing
        stretched = np.abs(steps / self.spacing - 1) > _SAME_SPACING
        if (stretched | turned)[: self.dimension].any():
            raise InputError(
                f"{name} has another spacing or orientation than the first frame. Resample the frames to one grid."
            )
        if not self.lies_at(index_to_world) and _ELSEWHERE not in self.notes:
            self.notes.append(_ELSEWHERE)

    def stream(self, progress: Progress | None, message: str) -> Iterator[np.ndarray]:
        """All frames in order, a few at a time, read by all threads."""
        pieces = batches(np.arange(len(self)), math.prod(self.shape[1:]))
        step = thread_count() * (_BATCHES_AHEAD if math.prod(self.shape[1:]) <= _LARGE_FRAME_VALUES else 1)
        for start in range(0, len(pieces), step):
            portion(progress)(start / len(pieces), message)
            yield from run_tasks(self.read, pieces[start : start + step], None, message)

    def to_array(self, progress: Progress | None = None) -> np.ndarray:
        """All frames, with the source's axes."""
        array = np.empty(self.source_shape, self.dtype)
        self.copy_into(array, progress)
        return array

    def copy_into(self, array: np.ndarray, progress: Progress | None) -> None:
        """Fill an array that has the source's axes."""
        target = in_reading_order(array, self.axes)

        def copy(indices: np.ndarray) -> None:
            target[indices[0] : indices[-1] + 1] = self.read(indices).reshape(-1, *target.shape[1:])

        run_tasks(copy, batches(np.arange(len(self)), math.prod(self.shape[1:])), progress, "Resampling the frames")

    def part(self, start: int, stop: int, like: "Movie") -> "Movie":
        """These frames alone, with the axes of `like`."""
        shape = (stop - start, *self.shape[1:])
        return replace(like.resized(shape), read=lambda indices: self.read(indices + start), start=self.start)

    def resized(self, shape: tuple[int, ...]) -> "Movie":
        """The same description for other numbers of frames and voxels. It does not own the file."""
        sizes = zip(self.axes, self.source_shape, strict=True)
        source_shape = tuple(size if axis == "C" else shape[AXES.index(axis)] for axis, size in sizes)
        return replace(self, shape=shape, source_shape=source_shape, resources=ExitStack(), view=None, load=None)

    def source_start(self) -> list[int]:
        """`start` along each of the source's axes, fastest first."""
        return [self.start["XYZ".index(axis)] if axis in "XYZ" else 0 for axis in self.axes[::-1]]

    def in_source_order(self, frames: np.ndarray) -> np.ndarray:
        """(n, c, z, y, x) frames with the source's axes."""
        order = reading_order(self.axes)
        sizes = [len(frames) if self.axes[axis] == "T" else self.source_shape[axis] for axis in order]
        return frames.reshape(sizes).transpose(np.argsort(order))


def reading_order(axes: str) -> list[int]:
    return sorted(range(len(axes)), key=lambda axis: AXES.index(axes[axis]))


def in_reading_order(array: np.ndarray, axes: str) -> np.ndarray:
    """A view with time first, then any channel axes, then space."""
    ordered = array.transpose(reading_order(axes))
    return ordered if "T" in axes else ordered[None]


def reading_shape(shape: Sequence[int], axes: str) -> tuple[int, ...]:
    """The (t, c, z, y, x) shape of an array with these axes."""
    return tuple(math.prod(int(size) for size, own in zip(shape, axes, strict=True) if own == axis) for axis in AXES)


def checked_axes(axes: str, shape: Sequence[int]) -> str:
    """Axes that a user named. S, as TIFF calls colours, is a channel axis."""
    letters = str(axes).strip().upper().replace("S", "C")
    repeated = any(letters.count(axis) > 1 for axis in "TZYX")
    if len(letters) != len(shape) or set(letters) - set(AXES) or repeated or not {"Y", "X"} <= set(letters):
        raise InputError(
            f"The axes {axes!r} do not fit frames of shape {tuple(shape)}. Give one letter for each axis, in order: "
            "T for time, Z, Y and X for space, and C for channels, as in 'TCYX'."
        )
    return letters


def new_movie(
    shape: Sequence[int], axes: str, dtype: DTypeLike, read: Callable[[np.ndarray], np.ndarray], **facts: Any
) -> Movie:
    """A movie whose `read` gives frames in reading order. Refuses what cannot be aligned, before any is read."""
    sizes = reading_shape(shape, axes)
    kind = np.dtype(dtype).newbyteorder("=")
    if kind.kind not in "biuf":
        raise InputError(f"The image holds values of type {kind}. Give whole or real numbers, such as magnitudes.")
    if min(shape) < 1:
        raise InputError(f"The image is empty: its shape is {tuple(shape)}. Choose one with content.")
    if sizes[0] > MOST_FRAMES:
        raise InputError(f"The sequence claims {sizes[0]:,} frames, past the limits of {MOST_FRAMES:,}. Split it.")
    require_size("The image", sizes[:1:-1], sizes[1])

    def read_frames(indices: np.ndarray) -> np.ndarray:
        with refusing_unreadable("the frames"):
            return read(indices).reshape(-1, *sizes[1:]).astype(kind, copy=False)

    movie = Movie(sizes, kind, read_frames, axes, tuple(shape), **facts)
    if not (np.isfinite(movie.index_to_world).all() and abs(np.linalg.det(movie.index_to_world)) > 0):
        raise InputError("The image's spacing or orientation spans no space, so its header is damaged. Correct it.")
    if "Z" not in axes:  # The file's third axis may be time, which counts as 1 long.
        movie.index_to_world = movie.index_to_world / [1, 1, movie.spacing[2], 1]
    if movie.dimension == 2:
        movie.caveats = [caveat for caveat in movie.caveats if caveat != NO_SLICE_SPACING]
    return movie


def array_movie(array: np.ndarray, axes: str, **facts: Any) -> Movie:
    ordered = in_reading_order(array, axes)
    return new_movie(array.shape, axes, array.dtype, ordered.__getitem__, view=lambda: ordered, **facts)
