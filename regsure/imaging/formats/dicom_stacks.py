"""DICOM slices that belong together, read as one volume."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import add_caveat, note_no_calibration
from regsure.imaging.formats.dicom_headers import MODALITY_TAG, DicomFile, dicom_reader
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size
from regsure.imaging.time_points import CINE_KEY
from regsure.tables import parse_number

Stack = list[DicomFile]
_Loader = Callable[[Path, bool], sitk.Image]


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


def _load(path: Path, in_frames: bool) -> sitk.Image:
    if not in_frames:
        return dicom_reader(path).Execute()
    from regsure.imaging.formats.dicom_frames import stored_frames

    return stored_frames(path)


def _scaled(plane: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if (slope, intercept) == (1, 0) and plane.dtype != np.float64:
        return plane
    whole = slope == 1 and intercept.is_integer() and abs(intercept) < 2**30 and plane.itemsize <= 2
    return (plane * slope + intercept).astype(np.int32 if whole else np.float32)


def _voxels(files: Stack, load: _Loader) -> np.ndarray:
    """Each slice may have its own scale, as in PET, and then its own type."""
    voxels = None
    for index, file in sorted(enumerate(files), key=lambda item: item[1].path):
        image = load(file.path, file.frame is not None)
        plane = _scaled(sitk.GetArrayViewFromImage(image)[file.frame or 0], *file.scale)
        if voxels is None:
            voxels = np.zeros((len(files), *plane.shape), plane.dtype)
        elif not np.can_cast(plane.dtype, voxels.dtype):
            kind = np.result_type(plane, voxels)
            voxels = voxels.astype(np.float32 if kind == np.float64 else kind, copy=False)
        voxels[index] = plane
    assert voxels is not None
    return voxels


def _stacked(files: Stack, step: np.ndarray, load: _Loader) -> sitk.Image:
    first = files[0]
    axes = np.reshape(first.direction, (3, 3))
    volume = sitk.GetImageFromArray(_voxels(files, load), isVector=first.channels > 1)
    volume.SetMetaData(MODALITY_TAG, first.tags["modality"])
    volume.SetOrigin(first.origin)
    volume.SetSpacing((*first.spacing[:2], float(np.linalg.norm(step))))
    # Positions are stored with few digits, which is no reason to shear the volume.
    if np.linalg.norm(np.cross(step, axes[:, 2])) * (len(files) - 1) > 0.02:
        axes[:, 2] = step / np.linalg.norm(step)
    volume.SetDirection(axes.ravel())
    return volume


def _whole_file(source: Path, file: DicomFile) -> sitk.Image:
    image = dicom_reader(file.path).Execute()
    tags = file.tags
    # An ultrasound volume has a frame time too, since the standard demands one.
    if file.size[2] > 1 and (tags["frame_time"] or tags["frame_times"]) and not tags["slice_distance"]:
        image.SetMetaData(CINE_KEY, "yes")
    if file.size[2] == 1 and source == file.path and tags["modality"] in ("CT", "MR", "PT"):
        add_caveat(image, "is one DICOM slice. For the whole volume, give its folder.")
    if file.spacing[:2] == (1, 1) and {*map(parse_number, tags["pixel_spacing"].split("\\"))} != {1}:
        note_no_calibration(image)
    return image


def _read(source: Path, files: Stack, load: _Loader) -> sitk.Image:
    if "MOSAIC" in files[0].tags["image_type"]:
        raise InputError(f"{source} holds Siemens mosaics, whose slices lie side by side. Convert it with dcm2niix.")
    normal = np.reshape(files[0].direction, (3, 3))[:, 2]
    files = sorted(files, key=lambda file: float(normal @ file.origin))
    require_size(source, (*files[0].size[:2], files[0].size[2] * len(files)), files[0].channels)
    with itk_errors(f"Cannot read the DICOM images in {source}", "Copy or export them again."):
        if len(files) > 1:
            return _stacked(files, _slice_step(source, files), load)
        if files[0].frame is None:
            return _whole_file(source, files[0])
        return _stacked(files, normal * files[0].spacing[2], load)


def read_stacks(source: Path, stacks: Iterable[Stack]) -> Iterator[sitk.Image]:
    """The volume that each stack of `source` makes."""
    load = lru_cache(1)(_load)  # One enhanced file may hold them all.
    return (_read(source, files, load) for files in stacks)


def read_stack(source: Path, files: Stack) -> sitk.Image:
    return next(read_stacks(source, [files]))
