"""DICOM files sorted into volumes: one series for a pair, or its time points for a sequence."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.dicom_headers import MODALITY_TAG, DicomFile, dicom_reader, read_header, scan_folder
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size

Stack = list[DicomFile]

# What puts the images of one position in time order, surest first.
_TIME_TAGS = ("phase", "trigger", "acquisition", "clock", "instance_number")


def _grouped(files: Iterable[DicomFile], key: Callable[[DicomFile], Hashable]) -> list[Stack]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())


def _position(file: DicomFile) -> tuple[float, ...]:
    return tuple(round(value, 3) for value in file.origin)


def _parallel_stacks(series: Stack) -> list[Stack]:
    stacks: list[Stack] = []
    for file in series:
        for stack in stacks if file.size[2] == 1 else ():
            if stack[0].size == file.size and np.allclose(stack[0].direction, file.direction, atol=1e-3):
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
        return tuple(file.number(tag) or 0 for tag in _TIME_TAGS)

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
    labels = [wanted] if wanted in volumes else [label for label in volumes if wanted is None or wanted in names(label)]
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
        f"{folder} {problem}. Give the number of one as the 'series' option of this input, "
        f"such as --moving-series:{listing}"
    )


def _slice_step(folder: Path, files: Stack) -> np.ndarray:
    """The step from one slice to the next. Under a tilted gantry it is not at right angles to them."""
    origins = np.array([file.origin for file in files])
    gaps = np.linalg.norm(np.diff(origins, axis=0), axis=1)
    step: np.ndarray = (origins[-1] - origins[0]) / (len(files) - 1)
    if gaps.min() < 1e-4:
        raise InputError(
            f"Several slices in {folder} lie at the same position, so it is not one volume. Export one time point."
        )
    misplacement = np.linalg.norm(origins - origins[0] - np.outer(range(len(files)), step), axis=1)
    if misplacement.max() > 0.15 * np.linalg.norm(step):
        raise InputError(
            f"The slices in {folder} are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. "
            "Export the whole series, or load it in Slicer, which can even out the spacing."
        )
    return step


def _find(source: Path) -> Stack:
    if source.is_dir():
        if files := scan_folder(source):
            return files
        raise InputError(f"{source} holds no DICOM images. Choose a DICOM folder, or name an image file.")
    if file := read_header(source):
        return [file]
    raise InputError(
        f"Cannot read {source} as an image. "
        "Check that it is a complete NRRD, NIfTI, MetaImage, DICOM, TIFF, PNG or JPEG file."
    )


def read_stack(source: Path, files: Stack) -> sitk.Image:
    """The volume that these files of `source` make."""
    axes = np.reshape(files[0].direction, (3, 3))
    files = sorted(files, key=lambda file: float(axes[:, 2] @ file.origin))
    require_size(source, (*files[0].size[:2], files[0].size[2] * len(files)), files[0].channels)
    step = _slice_step(source, files) if len(files) > 1 else None
    with itk_errors(f"Cannot read the DICOM images in {source}", "Copy or export them again."):
        slices = [dicom_reader(file.path).Execute() for file in files]
        if step is None:
            return slices[0]
        # Each slice may have its own scale, as in PET, and then its own type.
        arrays = [sitk.GetArrayViewFromImage(image) for image in slices]
        kind = np.result_type(*{array.dtype for array in arrays})
        voxels = np.concatenate(arrays, dtype=np.float32 if kind == np.float64 else kind)
        volume = sitk.GetImageFromArray(voxels, isVector=files[0].channels > 1)
        volume.SetMetaData(MODALITY_TAG, files[0].tags["modality"])
        volume.SetOrigin(files[0].origin)
        volume.SetSpacing((*slices[0].GetSpacing()[:2], float(np.linalg.norm(step))))
        # Positions are stored with few digits, which is no reason to shear the volume.
        if np.linalg.norm(np.cross(step, axes[:, 2])) * (len(files) - 1) > 0.02:
            axes[:, 2] = step / np.linalg.norm(step)
        volume.SetDirection(axes.ravel())
    return volume


def read_series(source: Path, series: str | None = None) -> sitk.Image:
    """The image in a DICOM file, or of one series in a folder and its subfolders."""
    return read_stack(source, _choose(source, _labelled(_find(source), _time_points), series))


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
