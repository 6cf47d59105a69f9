"""The .xfm files of the MINC tools and of FreeSurfer's talairach. They lead from moving to fixed points, in RAS."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import FLIP, homogeneous
from regsure.transforms.chains.inversion import inverted_stages
from regsure.transforms.chains.stages import CUBIC, Lattice, Stage, assembled, inverse_matrix, through
from regsure.transforms.formats import hdf5
from regsure.transforms.formats.frames import ImageFrame, Sides
from regsure.transforms.formats.thin_plate import thin_plate_stages

SIGNATURE = "MNI Transform File"


def _grid(path: Path) -> Lattice:
    """MINC interpolates its displacement volumes with cubics."""
    from scipy import ndimage

    if not path.is_file():
        raise InputError(f"The displacement volume {path} is missing. Put it beside its .xfm file.")
    try:
        with hdf5.read_apart(hdf5.minc_vectors, path) as folder, np.load(folder / "grid.npz") as stored:
            vectors, affine = stored["vectors"] @ FLIP[:3, :3], stored["affine"]
    except ValueError as error:
        raise InputError(f"{path} is not a whole MINC 2 volume. Convert MINC 1 with 'mincconvert -2'.") from error
    for axis in range(3):
        vectors = ndimage.spline_filter1d(vectors, CUBIC, axis)
    frame = ImageFrame.placed(vectors.shape[2::-1], affine[:, [2, 1, 0, 3]])
    return Lattice.on(frame.grid, vectors, CUBIC)


def _stages(path: Path, block: str, points: np.ndarray) -> list[Stage]:
    """One transform of the file, from its fixed side to its moving side, in LPS."""
    kind = block.partition(";")[0].strip()
    entries = {name: value.strip() for name, value in re.findall(r"(\w+)\s*=([^;=]*);", block)}
    is_inverted = entries.get("Invert_Flag") == "True"

    def numbers(name: str, columns: int) -> np.ndarray:
        return np.array(entries[name].split(), float).reshape(-1, columns)

    if kind == "Linear":
        rows = numbers("Linear_Transform", 4).reshape(3, 4)
        matrix = FLIP @ homogeneous(rows[:, :3], rows[:, 3]) @ FLIP
        return [matrix if is_inverted else inverse_matrix(matrix)]
    if kind == "Grid_Transform":
        grid = _grid(path.parent / entries["Displacement_Volume"])
        return [grid] if is_inverted else inverted_stages([grid])
    if kind == "Thin_Plate_Spline_Transform" and entries["Number_Dimensions"] == "3":
        sources, weights = numbers("Points", 3), numbers("Displacements", 3)
        affine = FLIP @ homogeneous(weights[-3:].T, weights[-4]) @ FLIP
        flip = FLIP[:3, :3]
        return thin_plate_stages(sources @ flip, weights[:-4] @ flip, affine, points, inverse=not is_inverted)
    raise InputError(f"{path} holds MINC's {kind}, which is not supported. Convert it with xfm2def.")


def read_xfm(path: Path, text: str, sides: Sides) -> sitk.Transform:
    blocks = re.split(r"Transform_Type\s*=", re.sub(r"(?m)^\s*%.*$", "", text))[1:]
    if not blocks:
        raise ValueError("it holds no transform")
    to_fixed, to_moving = sides.to_scanner()
    stages: list[Stage] = [FLIP @ to_fixed]
    for block in reversed(blocks):
        stages += _stages(path, block, through(stages, sides.fixed_points()))
    return assembled([*stages, np.linalg.inv(FLIP @ to_moving)], 3)
