"""ITK transform files, which Slicer loads as they are. Needs only what Slicer bundles."""

import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.itk_errors import itk_errors
from regsure.outputs import AnyPath, confirm_written, staged_file

TransformSource = sitk.Transform | str | os.PathLike[str]


def read_transform(source: TransformSource) -> sitk.Transform:
    """A transform from fixed points to moving points, from a file; a transform passes through."""
    if isinstance(source, sitk.Transform):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A transform must be a SimpleITK transform or a path, not {type(source).__name__}.")
    path = Path(source)
    if not path.is_file():
        raise InputError(f"There is no transform file {path}. Check the path.")
    with itk_errors(f"Cannot read {path} as a transform", "Save it as an ITK transform (.h5, .tfm or .mat)."):
        transform = sitk.ReadTransform(str(path)).Downcast()
    if not np.isfinite(transform.GetParameters()).all():
        raise InputError(f"The transform {path} holds values that are not finite. Compute it again.")
    return transform


def write_transform(transform: sitk.Transform, path: AnyPath) -> None:
    """Write a transform in the format of the path's ending (.h5, .tfm or .mat), whole or not at all."""
    if transform.GetName() == "CompositeTransform":
        transform = sitk.CompositeTransform(transform)
        transform.FlattenTransform()  # ITK cannot write one composite inside another.
    with staged_file(path) as scratch:
        with itk_errors(f"Cannot write {Path(path).name}", "Check the file type and the room on the disk."):
            sitk.WriteTransform(transform, str(scratch))
        confirm_written(scratch)
