"""Reading and writing images. Needs only what Slicer bundles."""

import os
from pathlib import Path

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.dicom import read_series
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import require_size
from regsure.outputs import AnyPath, confirm_written, staged_file

ImageSource = sitk.Image | str | os.PathLike[str]
FORMATS = "NRRD, NIfTI, MetaImage, DICOM, TIFF, PNG or JPEG"


def read_image(source: ImageSource, *, series: str | None = None) -> sitk.Image:
    """An image from a file or a DICOM folder; an image passes through.

    `series` chooses among the series of a folder, by number, description or UID.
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
    if path.is_dir():
        return read_series(path, series)
    if not path.is_file():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with itk_errors(f"Cannot read {path} as an image", f"Check that it is a complete {FORMATS} file."):
        reader.ReadImageInformation()
        require_size(path, reader.GetSize(), reader.GetNumberOfComponents())
        return reader.Execute()


def write_image(image: sitk.Image, path: AnyPath, *, compress: bool = False) -> None:
    """Write an image in the format of the path's ending, whole or not at all."""
    with staged_file(path) as scratch:
        with itk_errors(f"Cannot write {Path(path).name}", "Check the file type and the room on the disk."):
            sitk.WriteImage(image, str(scratch), compress, 1)
        for written in scratch.parent.iterdir():
            confirm_written(written)
