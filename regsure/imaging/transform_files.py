"""Transform files: ITK's, which Slicer loads as they are, and those of other tools.

Needs only what Slicer bundles.
"""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.elastix_files import is_elastix_file, read_elastix
from regsure.imaging.files import read_image
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.transform_checks import require_whole_matlab, require_whole_text
from regsure.outputs import AnyPath, confirm_written, staged_file

TransformSource: TypeAlias = sitk.Transform | str | os.PathLike[str]

_FIELD_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_REMEDY = "Give a complete ITK transform (.h5, .tfm, .txt, .mat), elastix parameter file or displacement field."


def _read_field(path: Path) -> sitk.Transform:
    field = read_image(path)
    if field.GetNumberOfComponentsPerPixel() != field.GetDimension() or "float" not in field.GetPixelIDTypeAsString():
        raise InputError(f"{path} is an image, not a displacement field. {_REMEDY}")
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def _stored_bytes(transform: sitk.Transform) -> int:
    if transform.GetName() != "CompositeTransform":
        return int(8 * transform.GetNumberOfParameters()) + 2**15
    stages = sitk.CompositeTransform(transform)
    return sum(_stored_bytes(stages.GetNthTransform(index)) for index in range(stages.GetNumberOfTransforms())) + 2**15


def _read(path: Path) -> sitk.Transform:
    if path.name.casefold().endswith(_FIELD_ENDINGS):
        return _read_field(path)
    if is_elastix_file(path):
        return read_elastix(path)
    if path.suffix in (".tfm", ".txt"):
        require_whole_text(path)
    if path.suffix == ".mat":
        require_whole_matlab(path)
    return sitk.ReadTransform(str(path)).Downcast()


def read_transform(source: TransformSource) -> sitk.Transform:
    """A transform from fixed points to moving points, from a file; a transform passes through."""
    if isinstance(source, sitk.Transform):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A transform must be a SimpleITK transform or a path, not {type(source).__name__}.")
    path = Path(source)
    if not path.is_file():
        raise InputError(f"There is no transform file {path}. Check the path.")
    with itk_errors(f"Cannot read {path} as a transform", _REMEDY):
        transform = _read(path)
        centre = transform.TransformPoint([0.0] * transform.GetDimension())
    is_field = transform.GetName() == "DisplacementFieldTransform"
    values = sitk.GetArrayFromImage(transform.GetDisplacementField()) if is_field else transform.GetParameters()
    if not (np.isfinite(values).all() and np.isfinite(centre).all()):
        raise InputError(f"The transform {path} holds values that are not finite. Compute it again.")
    return transform


def write_transform(transform: sitk.Transform, path: AnyPath) -> None:
    """Write a transform in the format of the path's ending (.h5, .tfm or .mat), whole or not at all."""
    if transform.GetName() == "CompositeTransform":
        transform = sitk.CompositeTransform(transform)
        transform.FlattenTransform()  # ITK cannot write one composite inside another.
    with staged_file(path) as scratch:
        scratch.write_bytes(bytes(_stored_bytes(transform)))  # On a full disk, HDF5 would crash the process.
        scratch.unlink()
        with itk_errors(f"Cannot write {Path(path).name}", "Check the file type and the room on the disk."):
            sitk.WriteTransform(transform, str(scratch))
        confirm_written(scratch)
