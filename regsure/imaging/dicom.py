"""DICOM series from a folder. Reads only the fields that sort and place the slices."""

import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size

MAX_FILES = 50_000
_TAGS = {
    "kind": "0008|0016",
    "instance": "0008|0018",
    "modality": "0008|0060",
    "description": "0008|103e",
    "series": "0020|000e",
    "number": "0020|0011",
    "echo": "0018|0086",
    "phase": "0020|0100",
    "trigger": "0018|1060",
    "acquisition": "0020|0012",
    "image_type": "0008|0008",
}
# What may tell apart several volumes that share a series and their positions.
_REPEATS = ("echo", "phase", "image_type", "acquisition", "trigger")


@dataclass(frozen=True)
class _File:
    path: Path
    tags: dict[str, str]
    size: tuple[int, ...]
    channels: int
    origin: tuple[float, ...]
    direction: tuple[float, ...]


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    return reader


def _inspect(path: Path) -> _File | None:
    """The header of a DICOM image, or None for any other file."""
    try:
        with itk_errors("", ""):
            # GDCM's own test comes first: its reader may abort the process on a file that is not DICOM.
            if sitk.ImageFileReader.GetImageIOFromFileName(str(path)) != "GDCMImageIO":
                return None
            reader = _reader(path)
            reader.ReadImageInformation()
    except InputError:
        return None
    texts = {name: reader.GetMetaData(tag) if reader.HasMetaDataKey(tag) else "" for name, tag in _TAGS.items()}
    tags = {name: "".join(filter(str.isprintable, text)).strip() for name, text in texts.items()}
    return _File(
        path, tags, reader.GetSize(), reader.GetNumberOfComponents(), reader.GetOrigin(), reader.GetDirection()
    )


def _scan(folder: Path) -> list[_File]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if not name.startswith("."))
    paths = sorted(islice(found, MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Choose the folder of one study or series.")
    headers = {path: _inspect(path) for path in paths if path.is_file()}
    files = [file for file in headers.values() if file]
    kinds = {(file.path.parent, file.tags["kind"].encode()) for file in files if file.tags["kind"]}
    endings = {(file.path.parent, file.path.suffix) for file in files}
    for path in (path for path, file in headers.items() if not file):
        with path.open("rb") as stream:
            start = stream.read(512)
        # A slice at either end would leave no gap to notice.
        like_its_neighbours = any(parent == path.parent and kind in start for parent, kind in kinds)
        if like_its_neighbours or (len(start) < 256 and path.suffix and (path.parent, path.suffix) in endings):
            raise InputError(f"The DICOM file {path} is truncated or damaged. Copy or export the series again.")
    return list({(file.tags["instance"] or file.path, file.origin): file for file in files}.values())  # No copies.


def _split_repeats(files: list[_File]) -> list[list[_File]]:
    positions = len({file.origin for file in files})
    for tag in _REPEATS if positions < len(files) else ():
        volumes = defaultdict(list)
        for file in files:
            volumes[file.tags[tag]].append(file)
        if all(len(volume) == len({file.origin for file in volume}) == positions for volume in volumes.values()):
            return [volumes[value] for value in sorted(volumes, key=lambda value: (len(value), value))]
    return [files]


def _volumes(files: list[_File]) -> dict[str, list[_File]]:
    """The stacks of slices, each under a label: its series number, with a suffix where that is not enough."""
    series: dict[str, list[list[_File]]] = defaultdict(list)
    for file in files:
        stacks = series[file.tags["series"]]
        for stack in stacks if file.size[2] == 1 else ():
            if stack[0].size == file.size and np.allclose(stack[0].direction, file.direction, atol=1e-3):
                stack.append(file)
                break
        else:
            stacks.append([file])
    numbered = defaultdict(list)
    for stacks in series.values():
        without_localizers = [stack for stack in stacks if len(stack) * stack[0].size[2] > 1] or stacks
        for stack in without_localizers:
            numbered[stack[0].tags["number"] or "0"] += _split_repeats(stack)
    return {
        f"{number}.{index}" if len(numbered[number]) > 1 else number: volume
        for number in sorted(numbered, key=lambda number: (len(number), number))
        for index, volume in enumerate(numbered[number], 1)
    }


def _choose(folder: Path, volumes: dict[str, list[_File]], series: str | None) -> list[_File]:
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
        f"{folder} {problem}. Choose one by its number, with --fixed-series, --moving-series or "
        f"read_image(folder, series=):{listing}"
    )


def _slice_step(folder: Path, files: list[_File]) -> np.ndarray:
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


def read_series(source: Path, series: str | None = None) -> sitk.Image:
    """The image in a DICOM file, or of one series in a folder and its subfolders."""
    found = _scan(source) if source.is_dir() else [file for file in (_inspect(source),) if file]
    if not found and source.is_dir():
        raise InputError(f"{source} holds no DICOM images. Choose a DICOM folder, or name an image file.")
    if not found:
        raise InputError(
            f"Cannot read {source} as an image. "
            "Check that it is a complete NRRD, NIfTI, MetaImage, DICOM, TIFF, PNG or JPEG file."
        )
    files = _choose(source, _volumes(found), series)
    axes = np.reshape(files[0].direction, (3, 3))
    files.sort(key=lambda file: float(axes[:, 2] @ file.origin))
    require_size(source, (*files[0].size[:2], files[0].size[2] * len(files)), files[0].channels)
    step = _slice_step(source, files) if len(files) > 1 else None
    with itk_errors(f"Cannot read the DICOM images in {source}", "Copy or export them again."):
        slices = [_reader(file.path).Execute() for file in files]
        if step is None:
            return slices[0]
        # Each slice may have its own scale, as in PET, and then its own type.
        arrays = [sitk.GetArrayViewFromImage(image) for image in slices]
        kind = np.result_type(*{array.dtype for array in arrays})
        voxels = np.concatenate(arrays, dtype=np.float32 if kind == np.float64 else kind)
        volume = sitk.GetImageFromArray(voxels, isVector=files[0].channels > 1)
        volume.SetOrigin(files[0].origin)
        volume.SetSpacing((*slices[0].GetSpacing()[:2], float(np.linalg.norm(step))))
        # Positions are stored with few digits, which is no reason to shear the volume.
        if np.linalg.norm(np.cross(step, axes[:, 2])) * (len(files) - 1) > 0.02:
            axes[:, 2] = step / np.linalg.norm(step)
        volume.SetDirection(axes.ravel())
    return volume
