"""FreeSurfer's linear transforms: .lta, which describes its two volumes, and tkregister's .dat."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import FLIP, apply_matrix, homogeneous
from regsure.transforms.chains.stages import corners_of, inverse_matrix
from regsure.transforms.formats.frames import ImageFrame, Sides
from regsure.transforms.formats.matrices import affine_matrix, matrix_text, number_rows

_VOXEL_TO_VOXEL, _RAS_TO_RAS = 0, 1
_SAME_PLACE_MM = 0.05  # The file holds single precision.
_AXES = ("xras", "yras", "zras")


def _entries(text: str) -> dict[str, list[str]]:
    return {name: value.split() for name, value in re.findall(r"^[ \t]*(\w+)[ \t]*=([^#\r\n]*)", text, re.MULTILINE)}


def _volume(text: str) -> ImageFrame | None:
    entries = _entries(text)
    if entries["valid"] != ["1"]:
        return None
    size = np.array(entries["volume"], int)
    steps = np.array([entries[axis] for axis in _AXES], float).T * np.array(entries["voxelsize"], float)
    return ImageFrame.placed(size, homogeneous(steps, np.array(entries["cras"], float) - steps @ size / 2))


def lta_volumes(text: str) -> tuple[ImageFrame | None, ImageFrame | None]:
    """The source and the destination volume, where the file describes them."""
    parts = re.split(r"(?:src|dst) volume info", text)
    if len(parts) != 3:
        return None, None
    source, destination = _volume(parts[1]), _volume(parts[2])
    # nitransforms writes the right matrix, but may swap the two descriptions.
    return (None, None) if _is_from_nitransforms(text) else (source, destination)


def _is_from_nitransforms(text: str) -> bool:
    return "created by NiTransforms" in text and _entries(text)["type"] == [str(_RAS_TO_RAS)]


def _describes(volume: ImageFrame | None, image: ImageFrame | None) -> bool:
    if volume is None or image is None or not np.array_equal(volume.size, image.size):
        return False
    corners = apply_matrix(FLIP @ image.to_scanner, corners_of(image.grid))
    return np.allclose(corners, corners_of(volume.grid), atol=_SAME_PLACE_MM, rtol=0)


def read_lta(path: Path, text: str, sides: Sides) -> sitk.Transform:
    """The matrix leads from the source to the destination. The source is the moving image, unless it is the fixed."""
    entries = _entries(text)
    kind = int(entries["type"][0])
    if kind not in (_VOXEL_TO_VOXEL, _RAS_TO_RAS) or entries["nxforms"] != ["1"]:
        raise InputError(f"{path} is a kind of LTA that is not supported. Convert it with 'lta_convert --outlta'.")
    after_heading = re.split(r"^\s*1 4 4\s*$", text, flags=re.MULTILINE)[-1]
    matrix = affine_matrix(number_rows("\n".join(after_heading.strip().splitlines()[:4])) or [])
    source, destination = lta_volumes(text)
    if kind == _VOXEL_TO_VOXEL:
        if source is None or destination is None:
            raise ValueError("it maps voxels, and does not describe their two volumes")
        matrix = np.linalg.solve(destination.to_index @ FLIP, matrix @ source.to_index @ FLIP)
    as_usual = _describes(source, sides.moving) + _describes(destination, sides.fixed)
    other_way = _describes(source, sides.fixed) + _describes(destination, sides.moving)
    return sides.linear(matrix if other_way > as_usual else inverse_matrix(matrix), *sides.to_scanner())


def read_register_dat(path: Path, text: str, sides: Sides) -> sitk.Transform:
    """A subject's name and three numbers, and then the matrix from the anatomy to the movable volume."""
    lines = [line for line in text.splitlines() if line.strip()]
    matrix = affine_matrix(number_rows("\n".join(lines[4:8])) or [])
    fixed, moving = sides.by_voxels(path, "FreeSurfer")
    return sides.linear(matrix, fixed.to_tkregister, moving.to_tkregister)


def _volume_text(frame: ImageFrame, name: str) -> str:
    to_ras = frame.to_scanner @ np.linalg.inv(frame.to_index)
    voxel_sizes = np.linalg.norm(to_ras[:3, :3], axis=0)
    rows = {"voxelsize": voxel_sizes, **dict(zip(_AXES, (to_ras[:3, :3] / voxel_sizes).T, strict=True))}
    rows["cras"] = apply_matrix(to_ras, frame.size / 2)
    lines = [f"{key} = {matrix_text(values[None])}" for key, values in rows.items()]
    return f"valid = 1\nfilename = {name}\nvolume = {' '.join(map(str, frame.size))}\n{''.join(lines)}"


def lta_text(matrix: np.ndarray, fixed: ImageFrame, moving: ImageFrame) -> str:
    """The file for a 4x4 matrix from fixed to moving LPS points. The moving image is its source."""
    moving_to_fixed = fixed.to_scanner @ inverse_matrix(matrix) @ np.linalg.inv(moving.to_scanner)
    return (
        f"# Written by RegSure\ntype      = {_RAS_TO_RAS} # LINEAR_RAS_TO_RAS\nnxforms   = 1\n"
        f"mean      = 0.0000 0.0000 0.0000\nsigma     = 1.0000\n1 4 4\n{matrix_text(moving_to_fixed)}"
        f"src volume info\n{_volume_text(moving, 'moving')}dst volume info\n{_volume_text(fixed, 'fixed')}"
    )
