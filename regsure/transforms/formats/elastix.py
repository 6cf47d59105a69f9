"""elastix's TransformParameters files as ITK transforms."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.tables import read_text

_ENTRY = re.compile(r"^[ \t]*\((\w+)[ \t]+([^\r\n]*)\)", re.MULTILINE)
_LONGEST_CHAIN = 16
_LINEAR = {
    ("EulerTransform", 2): sitk.Euler2DTransform,
    ("EulerTransform", 3): sitk.Euler3DTransform,
    ("SimilarityTransform", 2): sitk.Similarity2DTransform,
    ("SimilarityTransform", 3): sitk.Similarity3DTransform,
    ("AffineTransform", 2): lambda: sitk.AffineTransform(2),
    ("AffineTransform", 3): lambda: sitk.AffineTransform(3),
}


def is_elastix_file(path: Path) -> bool:
    return path.suffix.casefold() == ".txt" and bool(_ENTRY.search(read_text(path)))


def _stage(path: Path, entries: dict[str, str]) -> sitk.Transform:
    def numbers(name: str) -> list[float]:
        return [float(word) for word in entries[name].replace('"', " ").split()]

    kind, dimension = entries["Transform"], int(entries["FixedImageDimension"])
    if entries.get("UseDirectionCosines") == "false":
        raise InputError(f'{path} ignores the images\' directions. Run elastix with UseDirectionCosines "true".')
    if kind == "TranslationTransform":
        transform = sitk.TranslationTransform(dimension)
    elif (kind, dimension) in _LINEAR:
        transform = _LINEAR[kind, dimension]()
        transform.SetCenter(numbers("CenterOfRotationPoint"))
        if entries.get("ComputeZYX") == "true" and (kind, dimension) == ("EulerTransform", 3):
            transform.SetComputeZYX(True)
    elif kind in ("BSplineTransform", "RecursiveBSplineTransform") and entries.get("UseCyclicTransform") != "true":
        size = numbers("GridSize")
        if min(size) < 2 or np.prod(size) * dimension != len(numbers("TransformParameters")):
            raise ValueError("its grid and its parameters differ in number")
        direction = np.reshape(numbers("GridDirection"), (dimension, dimension)).T  # elastix lists it by columns.
        transform = sitk.BSplineTransform(dimension, int(entries.get("BSplineTransformSplineOrder", 3)))
        transform.SetFixedParameters([*size, *numbers("GridOrigin"), *numbers("GridSpacing"), *direction.ravel()])
    else:
        raise InputError(f"{path} holds elastix's {kind}. Give the displacement field from 'transformix -def all'.")
    if len(numbers("TransformParameters")) != transform.GetNumberOfParameters():
        raise ValueError(f"{kind} needs {transform.GetNumberOfParameters()} parameters")
    transform.SetParameters(numbers("TransformParameters"))
    return transform


def _earlier_file(path: Path, entries: dict[str, str]) -> Path | None:
    name = entries.get("InitialTransformParameterFileName") or entries.get("InitialTransformParametersFileName")
    if name in (None, "NoInitialTransform"):
        return None
    if entries.get("HowToCombineTransforms", "Compose") != "Compose":
        raise InputError(f"{path} adds its transforms. Give the displacement field from 'transformix -def all'.")
    # elastix stores the path as it was when it ran, and result folders get moved and copied.
    for earlier in path.parent / PureWindowsPath(name).name, path.parent / str(name):
        if os.path.isfile(earlier) and not earlier.samefile(path):  # noqa: PTH113 (Path's raises on an overlong name)
            return earlier
    raise InputError(f"{path} builds on {name}, which is missing. Put it in the same folder.")


def _chain(path: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """A parameter file, then those that it builds on, each with its entries."""
    current: Path | None = path
    for _ in range(_LONGEST_CHAIN):
        if not current:
            return
        entries = {name: value.strip().strip('"') for name, value in _ENTRY.findall(read_text(current))}
        yield current, entries
        current = _earlier_file(current, entries)
    raise InputError(f"The initial transforms of {path} refer to each other without end. Check their names.")


def earlier_files(path: Path) -> list[Path]:
    """The files that a parameter file builds on. Any other file has none."""
    try:
        return [file for file, _ in _chain(path)][1:]
    except InputError:
        return []


def read_elastix(path: Path) -> sitk.Transform:
    """The transform in a parameter file, after those that it builds on."""
    stages = []
    for file, entries in _chain(path):
        try:
            stages.append(_stage(file, entries))
        except InputError:
            raise
        except (KeyError, ValueError, OverflowError, TypeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"Cannot read {file}: {cause}. Give a TransformParameters file of elastix.") from error
    return stages[0] if len(stages) == 1 else sitk.CompositeTransform(stages)
