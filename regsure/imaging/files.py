"""Reading and writing images. Needs only what Slicer bundles, and tifffile for TIFF."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from regsure.errors import InputError, refusing_unreadable
from regsure.imaging.caveats import add_caveat, note_no_calibration
from regsure.imaging.formats.dicom_series import read_series
from regsure.imaging.formats.metaimage import read_metaimage
from regsure.imaging.formats.nifti import header_and_data_files, read_nifti
from regsure.imaging.formats.text_headers import META_ENDINGS, NRRD_ENDINGS, detached_data, read_fields
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import cut_short, require_size
from regsure.imaging.time_points import count_time_points, time_point
from regsure.outputs import AnyPath, confirm_written, staged_file

ImageSource: TypeAlias = sitk.Image | str | os.PathLike[str]

_REMEDY = "Check that it is complete, and that its ending names its format."
# ITK reads more formats, but fills up a truncated file of those without a word. DICOM files have any name.
_READERS = {
    "NrrdImageIO": NRRD_ENDINGS,
    "NiftiImageIO": (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz"),
    "MetaImageIO": META_ENDINGS,
    "TIFFImageIO": (".tif", ".tiff"),
    "PNGImageIO": (".png",),
    "JPEGImageIO": (".jpg", ".jpeg"),
    "BMPImageIO": (".bmp",),
}
_DICOM = "GDCMImageIO"


def _format(path: Path) -> str:
    return next((kind for kind, endings in _READERS.items() if path.name.casefold().endswith(endings)), _DICOM)


def is_dicom(path: Path) -> bool:
    """Whether a file will be read as DICOM, since its ending names no other format."""
    return _format(path) == _DICOM


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_format(path))
    reader.SetFileName(str(path))
    return reader


def _jpeg_ends(content: bytes) -> bool:
    """Whether an end marker follows the picture's data. The segments before it may hold a thumbnail with its own."""
    position = 2
    while content[position : position + 1] == b"\xff" and content[position + 1 : position + 2] != b"\xda":
        position += 2 + int.from_bytes(content[position + 2 : position + 4])
    return content.find(b"\xff\xd9", position) > 0


def _is_whole_picture(path: Path, size: Sequence[int]) -> bool:
    content = path.read_bytes()
    if math.prod(size) > 512 * len(content):  # A JPEG takes at least a bit for 8 x 8 pixels.
        return False
    if _format(path) == "BMPImageIO":
        return int.from_bytes(content[2:6], "little") <= len(content)
    return _jpeg_ends(content)


def _note_nrrd_units(image: sitk.Image, path: Path) -> None:
    fields = read_fields(path)[0]
    units = set(re.findall(r'"([^"]+)"', fields.get("spaceunits", ""))[:3])
    if others := sorted(unit for unit in units if not re.match("mm|millimet", unit) and unit.isprintable()):
        add_caveat(image, f"has the NRRD unit {others[0][:20]!r}. As in ITK and Slicer, one of those counts as 1 mm.")


def _read_file(path: Path, series: str | None) -> sitk.Image:
    kind = _format(path)
    with itk_errors(f"Cannot read {path} as an image", _REMEDY):
        reader = _reader(path)
    if kind == "TIFFImageIO":
        from regsure.imaging.formats.tiff import read_tiff

        return read_tiff(path, series)
    if kind == "NiftiImageIO":
        return read_nifti(path, reader)
    if kind == _DICOM:
        return read_series(path, series)
    with itk_errors(f"Cannot read {path} as an image", _REMEDY):
        if kind == "MetaImageIO":
            return read_metaimage(path, reader)
        reader.ReadImageInformation()
        require_size(path, reader.GetSize(), reader.GetNumberOfComponents())
        if kind in ("JPEGImageIO", "BMPImageIO") and not _is_whole_picture(path, reader.GetSize()):
            raise cut_short(path)
        image = reader.Execute()
    if kind == "NrrdImageIO":
        _note_nrrd_units(image, path)
    elif kind != "PNGImageIO" or image.GetSpacing()[0] == 1:  # ITK writes its spacing into a PNG.
        note_no_calibration(image)
    return image


def read_image(source: ImageSource, *, series: str | None = None) -> sitk.Image:
    """An image from a file or a DICOM folder; an image passes through.

    `series` chooses among the series of a folder, by number, modality, description or UID. In a file, it is the
    number of a time point from 1, or of a TIFF series from 0.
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
        with refusing_unreadable(path):
            if path.is_dir():
                return read_series(path, series)
            if not path.is_file():
                raise InputError(f"There is no file or folder {path}. Check the path.")
            if not path.stat().st_size:
                raise InputError(f"{path} is empty. Copy or export it again.")
            image = _read_file(path, series)
            return image if series is None or count_time_points(image) == 1 else time_point(image, series, path)
    except MemoryError as error:
        raise InputError(f"There is not enough memory for {path}. Crop or downsample it.") from error


def files_of(path: Path) -> list[Path]:
    """The file, and any other that holds its header or its voxels."""
    partners: Iterable[Path | None] = ()
    with suppress(InputError, OSError):
        if _format(path) == "NiftiImageIO":
            partners = header_and_data_files(path)
        elif _format(path) in ("NrrdImageIO", "MetaImageIO"):
            partners = [detached_data(path, read_fields(path)[0])]
    return sorted({path, *(file for file in partners if file and file.is_file())})


def count_values(path: Path) -> int:
    """About how many values an image has, from its header or else its bytes. Good for planning, and never raises."""
    with suppress(InputError, OSError):
        if path.is_dir():
            return sum(file.stat().st_size for file in path.rglob("*")) // 2
        with suppress(InputError), itk_errors("", ""):
            reader = _reader(path)
            if _format(path) == "MetaImageIO":
                read_fields(path)
            if _format(path) in ("NrrdImageIO", "NiftiImageIO", "MetaImageIO", "PNGImageIO", "JPEGImageIO"):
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
