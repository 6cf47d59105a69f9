"""DICOM files sorted into volumes: one series for a pair, or its time points for a sequence."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.formats.dicom_headers import DicomFile, read_header, scan_folder
from regsure.imaging.formats.dicom_stacks import Stack, read_stack

# What puts the images of one position in time order, surest first.
_TIME_TAGS = ("phase", "trigger", "acquisition", "clock", "instance_number")


def _grouped(files: Iterable[DicomFile], key: Callable[[DicomFile], Hashable]) -> list[Stack]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())


def _position(file: DicomFile) -> tuple[float, ...]:
    return tuple(round(value, 3) for value in file.origin)


def _same_grid(one: DicomFile, other: DicomFile) -> bool:
    first, second = ((*file.direction, *file.spacing[:2]) for file in (one, other))
    return one.size == other.size and (first == second or np.allclose(first, second, atol=1e-3))


def _parallel_stacks(series: Stack) -> list[Stack]:
    stacks: list[Stack] = []
    for file in series:
        for stack in stacks if file.size[2] == 1 else ():
            if _same_grid(stack[0], file):
                stack.append(file)
                break
        else:
            stacks.append([file])
    without_localizers = [stack for stack in stacks if len(stack) * stack[0].size[2] > 1]
    return without_localizers or stacks


def _contrasts(stack: Stack) -> list[Stack]:
    """Echoes, or magnitude and phase, that share their positions."""
    if len(_grouped(stack, _position)) == len(stack):
        return [stack]
    stack = sorted(stack, key=lambda file: (file.number("echo") or 0, file.tags["image_type"]))
    return _grouped(stack, lambda file: (file.tags["echo"], file.tags["image_type"]))


def _time_points(stack: Stack) -> list[Stack]:
    """The stack as one volume for each time. It stays whole if it has no clear order, and is refused when read."""

    def time(file: DicomFile) -> tuple[float, ...]:
        return *(file.number(tag) or 0 for tag in _TIME_TAGS), file.frame or 0

    repeats = [sorted(files, key=time) for files in _grouped(stack, _position)]
    if any(not len(files) == len(set(map(time, files))) == len(repeats[0]) for files in repeats):
        return [stack]
    return [list(volume) for volume in zip(*repeats, strict=True)]


def _labelled(files: Stack, split: Callable[[Stack], list[Stack]]) -> dict[str, Stack]:
    """Each stack under its series number, with a suffix where that is not enough."""
    numbered: dict[float, list[Stack]] = defaultdict(list)
    for series in _grouped(files, lambda file: file.tags["series"]):
        stacks = (part for stack in _parallel_stacks(series) for part in _contrasts(stack))
        numbered[series[0].number("series_number") or 0] += [part for stack in stacks for part in split(stack)]
    return {
        f"{number:.0f}.{index}" if len(numbered[number]) > 1 else f"{number:.0f}": stack
        for number in sorted(numbered)
        for index, stack in enumerate(numbered[number], 1)
    }


def _choose(folder: Path, volumes: dict[str, Stack], series: str | None) -> Stack:
    def names(label: str) -> list[str]:
        return [volumes[label][0].tags[tag].casefold() for tag in ("series", "modality", "description")]

    wanted = None if series is None else str(series).strip().casefold()
    number = (wanted or "").replace(",", ".")  # A spreadsheet may give 5.1 a decimal comma.
    labels = [number] if number in volumes else [label for label in volumes if wanted is None or wanted in names(label)]
    if len(labels) == 1:
        return volumes[labels[0]]
    listing = "".join(
        f"\n  {label}: {files[0].tags['modality']} '{files[0].tags['description']}', "
        f"{files[0].size[0]} x {files[0].size[1]} x {files[0].size[2] * len(files)}"
        for label, files in islice(volumes.items(), 100)
    )
    problem = (
        f"holds {len(volumes)} DICOM series" if series is None else f"holds {len(labels)} series called {series!r}"
    )
    raise InputError(
        f"{folder} {problem}. Give the number of one as this input's 'series' (--fixed-series or --moving-series):"
        f"{listing}"
    )


def _images(source: Path) -> Stack:
    if source.is_dir():
        if files := scan_folder(source):
            return files
        raise InputError(f"{source} holds no DICOM images. Choose a DICOM folder, or name an image file.")
    if file := read_header(source):
        return [file]
    raise InputError(
        f"Cannot read {source} as an image: it is damaged, or not NRRD, NIfTI, MetaImage, DICOM, TIFF, PNG, JPEG or "
        "BMP. Unpack an archive, and convert another format with Slicer."
    )


def _slices(file: DicomFile) -> Stack:
    if not file.tags["frames"] or file.tags["frame_time"]:
        return [file]
    from regsure.imaging.formats.dicom_frames import split_frames  # Most series need not wait for pydicom to load.

    return split_frames(file)


def _find(source: Path) -> Stack:
    return [part for file in _images(source) for part in _slices(file)]


def read_series(source: Path, series: str | None = None) -> sitk.Image:
    """The image in a DICOM file, or of one series in a folder and its subfolders."""
    volumes = _labelled(_find(source), _time_points)
    # In a file that is one image, `series` is left to choose the frame of a cine.
    return read_stack(source, _choose(source, volumes, None if len(volumes) == 1 and source.is_file() else series))


def find_time_points(folder: Path, series: str | None = None) -> list[Stack]:
    """The volumes of a cine or a dynamic study in time order, each for `read_stack`.

    They are the repeats within one series, or else several series that have the same description and shape.
    """
    stacks = _labelled(_find(folder), lambda stack: [stack])
    kinds = {(one[0].tags["modality"], one[0].tags["description"], one[0].size, len(one)) for one in stacks.values()}
    separate = len({stack[0].tags["series"] for stack in stacks.values()}) == len(stacks)
    if series is None and len(kinds) == 1 and separate and len(stacks) > 1:
        volumes = list(stacks.values())
        if all(len(_time_points(volume)) == 1 for volume in volumes):
            return volumes
    return _time_points(_choose(folder, stacks, series))
