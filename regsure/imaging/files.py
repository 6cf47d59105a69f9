"""Reading and writing images. Needs only what Slicer bundles, and tifffile for TIFF."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.dicom import read_series
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import cut_short, require_size
from regsure.imaging.nifti import read_nifti
from regsure.outputs import AnyPath, confirm_written, staged_file

ImageSource: TypeAlias = sitk.Image | str | os.PathLike[str]

_REMEDY = "Check that it is a complete NRRD, NIfTI, MetaImage, DICOM, TIFF, PNG or JPEG file."
# ITK reads more formats, but fills up a truncated file of those without a word. DICOM files have any name.
_READERS = {
    "NrrdImageIO": (".nrrd", ".nhdr"),
    "NiftiImageIO": (".nii", ".nii.gz", ".hdr", ".img", ".img.gz"),
    "MetaImageIO": (".mha", ".mhd"),
    "TIFFImageIO": (".tif", ".tiff"),
    "PNGImageIO": (".png",),
    "JPEGImageIO": (".jpg", ".jpeg"),
}


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    name = path.name.casefold()
    reader.SetImageIO(next((kind for kind, endings in _READERS.items() if name.endswith(endings)), "GDCMImageIO"))
    reader.SetFileName(str(path))
    return reader


def _jpeg_ends(content: bytes) -> bool:
    """Whether an end marker follows the picture's data. The segments before it may hold a thumbnail with its own."""
    position = 2
    while content[position : position + 1] == b"\xff" and content[position + 1 : position + 2] != b"\xda":
        position += 2 + int.from_bytes(content[position + 2 : position + 4])
    return content.find(b"\xff\xd9", position) > 0


def _read_file(path: Path) -> sitk.Image:
    with itk_errors(f"Cannot read {path} as an image", _REMEDY):
        reader = _reader(path)
    if reader.GetImageIO() == "TIFFImageIO":
        from regsure.imaging.tiff import read_tiff

        return read_tiff(path)
    if reader.GetImageIO() == "NiftiImageIO":
        return read_nifti(path, reader)
    if reader.GetImageIO() == "GDCMImageIO":
        return read_series(path)
    with itk_errors(f"Cannot read {path} as an image", _REMEDY):
        reader.ReadImageInformation()
        require_size(path, reader.GetSize(), reader.GetNumberOfComponents())
        if reader.GetImageIO() == "JPEGImageIO" and not _jpeg_ends(path.read_bytes()):
            raise cut_short(path)
        return reader.Execute()


def read_image(source: ImageSource, *, series: str | None = None) -> sitk.Image:
    """An image from a file or a DICOM folder; an image passes through.

    `series` chooses among the series of a folder, by number, modality, description or UID.
    """
    if isinstance(source, sitk.Image):
        require_size("The image", source.GetSize(), source.GetNumberOfComponentsPerPixel())
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"An image must be a SimpleITK image or a path, not {type(source).__name__}. "
            "Wrap an array with sitk.GetImageFromArray and set its spacing."
        )
    path = Path(source)
    try:
        if path.is_dir():
            return read_series(path, series)
        if not path.is_file():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        if not path.stat().st_size:
            raise InputError(f"{path} is empty. Copy or export it again.")
        return _read_file(path)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from error
    except MemoryError as error:
        raise InputError(f"There is not enough memory for {path}. Crop or downsample it.") from error


def count_values(path: Path) -> int:
    """About how many values an image has, from its header or else its bytes. Good for planning, and never raises."""
    with suppress(InputError, OSError):
        if path.is_dir():
            return sum(file.stat().st_size for file in path.rglob("*")) // 2
        with suppress(InputError), itk_errors("", ""):
            reader = _reader(path)
            if reader.GetImageIO() in ("NrrdImageIO", "NiftiImageIO", "MetaImageIO", "PNGImageIO", "JPEGImageIO"):
                reader.ReadImageInformation()
                return int(math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
        return path.stat().st_size
    return 0


def write_image(image: sitk.Image, path: AnyPath, *, compress: bool = False) -> None:
    """Write an image in the format of the path's ending, whole or not at all."""
    with staged_file(path) as scratch:
        with itk_errors(f"Cannot write {Path(path).name}", "Check the file type and the room on the disk."):
            sitk.WriteImage(image, str(scratch), compress, 1)
        for written in scratch.parent.iterdir():
            confirm_written(written)
