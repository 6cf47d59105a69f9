"""Bare matrices in text, as FSL, NiftyReg and greedy write them. Nothing in such a file says whose it is."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import FLIP, homogeneous
from regsure.tables import parse_number
from regsure.transforms.chains.stages import inverse_matrix
from regsure.transforms.formats.frames import Sides, unstated_convention
from regsure.transforms.itk import to_transform

_CHOICES = ("fsl", "niftyreg", "greedy", "itk", "ras")
_ROUNDING = 1e-4  # FreeSurfer ends a matrix with 1.0000001.


def _number(word: str) -> float | None:
    """FSL may write hexadecimal floats."""
    return float.fromhex(word) if word.lstrip("-").startswith("0x") else parse_number(word)


def number_rows(text: str) -> list[list[float]] | None:
    """The rows of a text that holds only numbers and comments."""
    rows = []
    for line in text.splitlines():
        content = line.partition("#")[0].replace(";", " ").replace('"', "")
        words = content.split()
        # Between spaces a comma may be a decimal mark. Otherwise it separates.
        if len(words) == 1 or None in map(_number, words):
            words = content.replace(",", " ").split()
        numbers = [number for number in map(_number, words) if number is not None]
        if len(numbers) < len(words):
            return None
        if numbers:
            rows.append(numbers)
    return rows or None


def affine_matrix(rows: list[list[float]]) -> np.ndarray:
    """The 4x4 matrix of four rows of four numbers, or of a 2D matrix's three rows of three."""
    size = len(rows)
    if size not in (3, 4) or any(len(row) != size for row in rows):
        raise ValueError("a matrix needs four rows of four numbers, or in 2D three rows of three")
    matrix = np.array(rows)
    if not np.allclose(matrix[-1], np.eye(size)[-1], atol=_ROUNDING):
        raise ValueError(f"the last row of its matrix is not {'0 ' * (size - 1)}1")
    return homogeneous(matrix[:-1, :-1], matrix[:-1, -1])


def matrix_text(matrix: np.ndarray) -> str:
    return "".join(" ".join(f"{value:.12f}" for value in row) + "\n" for row in matrix)


def read_matrix(path: Path, rows: list[list[float]], sides: Sides) -> sitk.Transform:
    if path.suffix.casefold() == ".1d":
        raise InputError(f"{path} is AFNI's, whose transforms are not supported. Convert it to an ITK transform.")
    matrix = affine_matrix(rows)
    convention = "fsl" if path.suffix.casefold() == ".fsl" else sides.convention
    if convention == "fsl":
        fixed, moving = sides.by_voxels(path, "FSL")
        return sides.linear(inverse_matrix(matrix), fixed.to_fsl, moving.to_fsl)
    if convention == "niftyreg":
        return sides.linear(matrix, *sides.to_scanner())
    if convention in ("greedy", "ras", "itk"):  # greedy places images as ITK does.
        return to_transform(matrix if convention == "itk" else FLIP @ matrix @ FLIP, len(rows) - 1)
    raise unstated_convention(
        path, "is a bare matrix, which does not say in which space and direction it acts", _CHOICES
    )
