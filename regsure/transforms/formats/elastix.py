"""elastix's TransformParameters files as ITK transforms."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.tables import read_text
from regsure.transforms.chains.stages import in_turn
from regsure.transforms.formats.itk_files import added_to_linear
from regsure.transforms.itk import to_matrix, to_transform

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


def is_elastix_text(text: str) -> bool:
    return bool(_ENTRY.search(text))


def _entries(path: Path) -> dict[str, str]:
    text = read_text(path)
    if path.suffix.casefold() != ".toml":
        return {name: value.strip().strip('"') for name, value in _ENTRY.findall(text)}
    entries = {}
    for name, value in tomllib.loads(text).items():
        words = value if isinstance(value, list) else [value]
        entries[name] = " ".join(str(word).lower() if isinstance(word, bool) else str(word) for word in words)
    return entries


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


def _named_file(path: Path, name: str) -> Path:
    """Where elastix looks: at the name as it stands, and then from the file's folder.

    Failing that, it is sought beside the file, because elastix stores the path of its run and folders get moved.
    """
    for named in Path(name), path.parent / name, path.parent / PureWindowsPath(name).name:
        if os.path.isfile(named) and not named.samefile(path):  # noqa: PTH113 (Path's raises on an overlong name)
            return named
    raise InputError(f"{path} builds on {name}, which is missing. Put it in the same folder.")


def _chain(path: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """A parameter file, then those that it builds on, each with its entries."""
    current = path
    for _ in range(_LONGEST_CHAIN):
        entries = _entries(current)
        yield current, entries
        name = entries.get("InitialTransformParameterFileName") or entries.get("InitialTransformParametersFileName")
        if not name or name == "NoInitialTransform":
            return
        current = _named_file(current, name)
    raise InputError(f"The initial transforms of {path} refer to each other without end. Check their names.")


def elastix_files(path: Path) -> list[Path]:
    """A parameter file, and all the files that it builds on."""
    files = []
    for file, entries in _chain(path):
        files.append(file)
        if entries.get("Transform") == "File":
            files.append(_named_file(file, entries["TransformFileName"]))
    return files


def read_elastix(path: Path, read_itk: Callable[[Path], sitk.Transform]) -> sitk.Transform:
    """The transform in a parameter file, after those that it builds on. A stage may be kept in an ITK file."""
    whole = None
    for file, entries in reversed(list(_chain(path))):
        if entries["Transform"] == "File":
            stage = read_itk(_named_file(file, entries["TransformFileName"]))
        else:
            stage = _stage(file, entries)
        if whole is None:
            whole = stage
        elif entries.get("HowToCombineTransforms", "Compose") == "Compose":
            whole = in_turn([whole, stage])
        elif whole.IsLinear() and stage.IsLinear():
            whole = to_transform(to_matrix(whole) + to_matrix(stage) - np.eye(4), stage.GetDimension())
        elif whole.IsLinear():
            whole = added_to_linear(stage, whole)
        else:
            raise InputError(f"{file} adds deformations. Give the displacement field from 'transformix -def all'.")
    return whole
