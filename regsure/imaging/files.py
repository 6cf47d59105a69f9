"""Reading and writing still images. Writing needs only what Slicer bundles, and reading the worker's packages."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import PRINT_SPACING_KEY, SPACING_CODES, caveats
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size
from regsure.imaging.paths import NAME_MARK, format_of, split_names
from regsure.outputs import AnyPath, confirm_written, staged_file

ImageSource: TypeAlias = sitk.Image | str | os.PathLike[str]


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(f"There is not enough memory for {path}. Crop or downsample it.") from error
    except ModuleNotFoundError as error:
        raise InputError(
            f"Reading {path} needs the package {error.name}, which this Python lacks. In Slicer, load the file as a "
            "node, or with sitk.ReadImage."
        ) from error


def _structure_map(source: ImageSource, on: sitk.Image | None, *, one: bool) -> sitk.Image | None:
    """The label map of a DICOM file of structures, or of the structures that are named after any file."""
    if not isinstance(source, str | os.PathLike):
        return None
    path, name = split_names(source)
    if not name and format_of(path) != "dicom":
        return None
    with _reading(path):
        from regsure.imaging.structures import label_map, listing, read_structures

        structures = read_structures(source, on)
        if structures and one and len(structures) > 1 and not name:
            raise InputError(
                f"{path} holds several structures. Name one after the path, as in "
                f"'{path.name}{NAME_MARK}{structures[-1].name}': {listing(structures)}."
            )
        return label_map(structures) if structures else None


def read_image(
    source: ImageSource, *, series: str | None = None, spacing: Sequence[float] | float | None = None
) -> sitk.Image:
    """An image from a file, or from a folder of DICOM files or slices; an image passes through.

    series: among those of a DICOM folder, a number, modality, description or UID. In a file, the number of a time
        point from 1, or of a TIFF series from 0. In a folder of slices, a part of their names.
    spacing: (x, y[, z]) in millimetres, in place of the file's.
    """
    if isinstance(source, sitk.Image):
        require_size("The image", source.GetSize(), source.GetNumberOfComponentsPerPixel())
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"An image must be a SimpleITK image or a path, not {type(source).__name__}. "
            "Wrap an array with sitk.GetImageFromArray and set its spacing."
        )
    if (labels := _structure_map(source, None, one=False)) is not None:
        return labels
    with _reading(source):
        from regsure.imaging.formats.sources import read_still

        return read_still(Path(source), series, spacing)


def read_labels(source: ImageSource, on: sitk.Image | None = None, *, as_mask: bool = False) -> sitk.Image:
    """A label map that was drawn on the image `on`: any image, or structures, as in `rs.dcm#GTV`.

    `as_mask` refuses several structures unless they are named, since a body outline would hide the rest.
    """
    labels = _structure_map(source, on, one=as_mask)
    if labels is None:
        labels = read_image(source)
    if on is None:
        return labels
    own_doubts, doubts = ({caveat.code for caveat in caveats(image)} & {*SPACING_CODES} for image in (labels, on))
    if (own_doubts or doubts) and labels.GetSize() == on.GetSize():  # Then only the pixels say where it lies.
        labels = sitk.Image(labels)
        labels.CopyInformation(on)
    elif doubts and on.HasMetaDataKey(PRINT_SPACING_KEY) and labels.GetSpacing() != on.GetSpacing():
        raise InputError("A mask or label map of a picture without a pixel size must have the picture's own size.")
    return labels


def files_of(path: Path) -> list[Path]:
    """The file, and any other that holds its header or its voxels."""
    from regsure.imaging.formats.sources import reader_module

    partners = []
    with suppress(InputError, OSError):
        if format_of(path) in ("nifti", "nrrd", "metaimage"):
            partners = reader_module(path).partner_files(path)
    return sorted({path, *(file for file in partners if file.is_file())})


def count_values(path: Path) -> int:
    """About how many values an image has, from its header or else its bytes. Good for planning, and never raises."""
    from regsure.imaging.formats.sources import reader_module

    with suppress(InputError, OSError):
        if path.is_dir():
            return sum(file.stat().st_size for file in path.rglob("*")) // 2
        with suppress(InputError):
            if format_of(path) in ("nifti", "nrrd", "metaimage", "picture"):
                return int(math.prod(map(int, reader_module(path).stated_shape(path))))
        return path.stat().st_size
    return 0


def write_image(image: sitk.Image, path: AnyPath, *, compress: bool = False) -> None:
    """Write an image in the format of the path's ending, whole or not at all."""
    with staged_file(path) as scratch:
        with itk_errors(f"Cannot write {Path(path).name}", "Check the file type and the room on the disk."):
            sitk.WriteImage(image, str(scratch), compress, 1)
        for written in scratch.parent.iterdir():
            confirm_written(written)
