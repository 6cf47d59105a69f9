"""Transform files: ITK's, which Slicer loads as they are, and those of other tools.

Our own results, and text files, need only what Slicer bundles.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, require_choice
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.paths import is_dicom
from regsure.outputs import AnyPath, confirm_written, staged_file
from regsure.tables import read_text
from regsure.transforms.chains.inversion import inverted
from regsure.transforms.chains.stages import in_turn, parts_of, stages_of, through
from regsure.transforms.conventions import AUTOMATIC, CONVENTION_CHOICES
from regsure.transforms.formats import ants, dicom, freesurfer, hdf5, itk_files, mni
from regsure.transforms.formats.elastix import elastix_files, is_elastix_text, read_elastix
from regsure.transforms.formats.fields import FIELD_ENDINGS, read_field
from regsure.transforms.formats.frames import FrameSource, Sides
from regsure.transforms.formats.matrices import number_rows, read_matrix

OneTransform: TypeAlias = sitk.Transform | str | os.PathLike[str]
TransformSource: TypeAlias = OneTransform | Sequence[OneTransform]

TRANSFORM = "transform.h5"  # In a result's folder.
INVERSE = "inverse.h5"  # Beside it, if it is deformable.
_REMEDY = "Give a complete transform of ITK, Slicer, ANTs, elastix, FSL, FreeSurfer, NiftyReg, greedy, MINC or DICOM."
_SNIFFED_BYTES = 512


def _read_text_file(path: Path, sides: Sides) -> sitk.Transform:
    text, ending = read_text(path), path.suffix.casefold()
    if text.lstrip().startswith(mni.SIGNATURE):
        return mni.read_xfm(path, text, sides)
    if ending == ".lta":
        return freesurfer.read_lta(path, text, sides)
    if ending == ".toml" or is_elastix_text(text):
        return read_elastix(path, lambda stage: _read_file(stage, sides))
    if rows := number_rows(text):
        return read_matrix(path, rows, sides)
    if ending == ".dat":
        return freesurfer.read_register_dat(path, text, sides)
    if ending in (".tfm", ".txt") or text.startswith("#Insight"):
        return itk_files.read_itk_text(path, text, sides)
    raise _unsupported(path)


def _unsupported(path: Path) -> InputError:
    return InputError(f"{path} is not in a transform format that RegSure reads. {_REMEDY}")


def _read_by_content(path: Path, sides: Sides) -> sitk.Transform:
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    if path.name.casefold().endswith(FIELD_ENDINGS):
        return read_field(path, sides)
    if start.startswith(hdf5.SIGNATURE) and path.suffix.casefold() not in (".x5", ".mnc"):
        return itk_files.read_itk_hdf5(path, sides)
    if is_dicom(path) or path.suffix.casefold() == ".dcm":
        return dicom.read_registration(path, sides)
    if b"\0" not in start:
        return _read_text_file(path, sides)
    if path.suffix.casefold() == ".mat" and not start.startswith(b"MATLAB"):
        return itk_files.read_itk_matlab(path, sides)
    raise _unsupported(path)


def _is_finite(part: sitk.Transform) -> bool:
    is_field = isinstance(part, sitk.DisplacementFieldTransform)
    values = sitk.GetArrayFromImage(part.GetDisplacementField()) if is_field else part.GetParameters()
    return bool(np.isfinite(values).all() and np.isfinite(part.TransformPoint([0.0] * part.GetDimension())).all())


def _read_file(path: Path, sides: Sides) -> sitk.Transform:
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on an overlong or forbidden path)
        raise InputError(f"There is no transform file {path}. Check the path.")
    try:
        with itk_errors(f"Cannot read {path} as a transform", _REMEDY):
            transform = _read_by_content(path, sides).Downcast()
            is_finite = all(map(_is_finite, parts_of(transform)))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or 'it is truncated'}. Check the file, its permissions and the disk."
        ) from error
    except InputError:
        raise
    except (LookupError, ValueError, OverflowError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {path}: {cause}. {_REMEDY}") from error
    if not is_finite:
        raise InputError(f"The transform {path} holds values that are not finite. Compute it again.")
    return transform


def read_link(source: OneTransform, sides: Sides, chain: Sequence[object]) -> sitk.Transform:
    """One transform of a chain. The others matter because an ANTs warp brings its earlier stages unless they do."""
    if isinstance(source, sitk.Transform):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A transform must be a SimpleITK transform or a path, not {type(source).__name__}.")
    path = Path(source)
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises on an overlong or forbidden path)
        return _read_file(path / TRANSFORM, sides)
    transform = _read_file(path, sides)
    if sides.convention == "itk":
        return transform
    others = [Path(other) for other in chain if isinstance(other, str | os.PathLike) and other is not source]
    earlier = [_read_file(file, sides) for file in ants.earlier_stages(path, others)]
    if ants.is_inverse_warp(path) and earlier:
        return in_turn([inverted(in_turn(earlier)), transform])
    return in_turn([transform, *earlier])


def read_transform(
    source: TransformSource,
    fixed: FrameSource | None = None,
    moving: FrameSource | None = None,
    *,
    convention: str | Sequence[str] | None = None,
    points: np.ndarray | None = None,
) -> sitk.Transform:
    """A transform from fixed points to moving points in LPS, from any tool's file or a result's folder.

    A list is a chain as ANTs and greedy take it: a fixed point passes through the first one first.

    fixed, moving: the two images or their files. FSL's transforms need them, and others are placed better by them.
    convention: for a file that does not state its own: "fsl", "fsl-absolute", "niftyreg", "greedy", "itk" or "ras".
        A chain takes one for all, or one for each.
    points: (n, 3) fixed points outside the fixed image at which a thin-plate spline must hold too.
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InputError("The list of transforms is empty. Give at least one.")
    transforms: list[sitk.Transform] = []
    for one, named in zip(sources, conventions_for(convention, len(sources)), strict=True):
        sides = Sides(fixed, moving, named, points)
        if transforms and points is not None:
            sides.points = np.concatenate([points, through(stages_of(in_turn(transforms)), points)])
        transforms.append(read_link(one, sides, sources))
    return in_turn(transforms)


def conventions_for(convention: str | Sequence[str] | None, count: int) -> list[str | None]:
    """One for each of `count` transforms; None where the file must tell."""
    names = [convention or AUTOMATIC] if isinstance(convention, str) or not convention else list(convention)
    if len(names) not in (1, count):
        raise InputError(f"There are {count} transforms but {len(names)} conventions. Give one, or one for each.")
    for name in names:
        require_choice("convention", name, CONVENTION_CHOICES)
    each = [None if name == AUTOMATIC else str(name) for name in names]
    return each * count if len(each) == 1 else each


def files_of_transform(path: Path) -> list[Path]:
    """The file, and any others that it builds on."""
    with suppress(InputError, LookupError, ValueError):
        if path.suffix.casefold() in (".txt", ".toml"):
            return elastix_files(path)
        return [path, *ants.earlier_stages(path, [])]
    return [path]


def _stored_bytes(transform: sitk.Transform) -> int:
    if transform.GetName() != "CompositeTransform":
        return int(8 * transform.GetNumberOfParameters()) + 2**15
    stages = sitk.CompositeTransform(transform)
    return sum(_stored_bytes(stages.GetNthTransform(index)) for index in range(stages.GetNumberOfTransforms())) + 2**15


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
        # Slicer's own process has no h5py, and writes only scratch files.
        if scratch.suffix == ".h5" and not transform.IsLinear() and find_spec("h5py"):
            scratch.write_bytes(itk_files.compressed_hdf5(scratch))
        if scratch.suffix == ".h5":
            hdf5.seal(scratch)
