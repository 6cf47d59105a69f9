"""Transform files: ITK's, which Slicer loads as they are, and those of other tools.

Needs only what Slicer bundles.
"""

import os
import re
import tempfile
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import read_image
from regsure.imaging.formats.nifti import read_header
from regsure.imaging.formats.text_headers import META_ENDINGS, NRRD_ENDINGS, read_fields
from regsure.imaging.itk_errors import itk_errors
from regsure.outputs import AnyPath, confirm_written, staged_file
from regsure.transforms.formats.elastix import is_elastix_file, read_elastix
from regsure.transforms.formats.itk_checks import require_whole_matlab, whole_text

TransformSource: TypeAlias = sitk.Transform | str | os.PathLike[str]

_FIELD_ENDINGS = (".nii", ".nii.gz", *NRRD_ENDINGS, *META_ENDINGS)
_REMEDY = "Give a complete ITK transform (.h5, .tfm, .txt, .mat), elastix parameter file or displacement field."


def _refuse_foreign_field(path: Path) -> None:
    """ITK would take these vectors for LPS displacements."""
    if path.suffix.casefold() in NRRD_ENDINGS:
        space = read_fields(path)[0].get("space", "LPS")
        if re.match("RAS|LAS|(right|left)-anterior", space, re.IGNORECASE):
            raise InputError(f"{path} is in the space {space}, so its vectors may not be LPS. Save the field with ITK.")
    elif ".nii" in path.name.casefold()[-7:] and read_header(path)["intent_name"].startswith(b"NREG_"):
        raise InputError(f"{path} is in NiftyReg's convention. Convert it to an ITK displacement field.")


def _read_field(path: Path) -> sitk.Transform:
    field = read_image(path)
    _refuse_foreign_field(path)
    if field.GetNumberOfComponentsPerPixel() != field.GetDimension() or "float" not in field.GetPixelIDTypeAsString():
        raise InputError(f"{path} is an image, not a displacement field in ITK's convention. {_REMEDY}")
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def _stored_bytes(transform: sitk.Transform) -> int:
    if transform.GetName() != "CompositeTransform":
        return int(8 * transform.GetNumberOfParameters()) + 2**15
    stages = sitk.CompositeTransform(transform)
    return sum(_stored_bytes(stages.GetNthTransform(index)) for index in range(stages.GetNumberOfTransforms())) + 2**15


def _read_copy(content: bytes, ending: str) -> sitk.Transform:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"transform{ending}")
        copy.write_bytes(content)
        return sitk.ReadTransform(str(copy))


def _read(path: Path) -> sitk.Transform:
    ending = path.suffix.casefold()
    if path.name.casefold().endswith(_FIELD_ENDINGS):
        return _read_field(path)
    if is_elastix_file(path):
        return read_elastix(path)
    # ITK knows no capital endings and no byte-order mark.
    if ending in (".tfm", ".txt"):
        return _read_copy(whole_text(path).encode(), ".tfm")
    if ending == ".mat":
        require_whole_matlab(path)
    elif ending not in (".h5", ".hdf5", ".hdf", ".hd5"):  # ITK reads MNI's .xfm too, but takes its RAS for LPS.
        raise InputError(f"{path} is not in a transform format that RegSure reads. {_REMEDY}")
    return sitk.ReadTransform(str(path)) if ending == path.suffix else _read_copy(path.read_bytes(), ending)


def read_transform(source: TransformSource) -> sitk.Transform:
    """A transform from fixed points to moving points, from a file; a transform passes through."""
    if isinstance(source, sitk.Transform):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A transform must be a SimpleITK transform or a path, not {type(source).__name__}.")
    path = Path(source)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on an overlong or forbidden path)
        raise InputError(f"There is no transform file {path}. Check the path.")
    try:
        with itk_errors(f"Cannot read {path} as a transform", _REMEDY):
            transform = _read(path).Downcast()
            centre = transform.TransformPoint([0.0] * transform.GetDimension())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check its permissions, and the room on the disk."
        ) from error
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
