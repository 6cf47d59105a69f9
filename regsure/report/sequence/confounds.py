"""Head motion as fMRI pipelines take it: MCFLIRT's .par file, and a BIDS table of confounds."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from regsure.outputs import write_text
from regsure.sequence.result import Alignment
from regsure.transforms.formats.frames import FLIP, ImageFrame

_HEAD_RADIUS_MM = 50  # Turns angles into lengths (Power and others, 2012, doi:10.1016/j.neuroimage.2011.10.018).
_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "framewise_displacement")


def has_head_motion(alignment: Alignment) -> bool:
    """Whether six parameters in millimetres and radians describe the motion."""
    return alignment.motion.dimension == 3 and alignment.unit == "mm" and alignment.model in ("translation", "rigid")


def mcflirt_parameters(alignment: Alignment, anchor: np.ndarray) -> np.ndarray:
    """(frames, 6): three angles and three shifts that bring each volume onto the (z, y, x) `anchor` volume.

    They are in FSL's coordinates. The shifts are those of the anchor's centre of gravity, and the rotation is
    Rx Ry Rz, where each factor turns clockwise when seen from the positive end of its axis.
    """
    motion = alignment.motion
    index_to_fsl = ImageFrame.placed(motion.size, FLIP @ alignment.index_to_world).to_fsl @ alignment.index_to_world
    matrices = index_to_fsl @ np.linalg.inv(index_to_fsl @ motion.voxel_matrices)
    weights = np.nan_to_num(anchor.astype(float), posinf=0, neginf=0)
    weights -= weights.min()
    centre = index_to_fsl @ [*ndimage.center_of_mass(weights if weights.any() else weights + 1)[::-1], 1]
    angles = Rotation.from_matrix(matrices[:, :3, :3].swapaxes(1, 2)).as_euler("xyz")
    return np.column_stack([angles, (matrices @ centre - centre)[:, :3]])


def framewise_displacement(parameters: np.ndarray) -> np.ndarray:
    """In millimetres, from each volume to the next."""
    return np.abs(np.diff(parameters, axis=0)) @ np.repeat([_HEAD_RADIUS_MM, 1], 3)


def write_head_motion(folder: Path, parameters: np.ndarray) -> None:
    rows = [[f"{value:.8f}" for value in row] for row in parameters.round(8) + 0.0]  # Adding 0.0 turns -0.0 into 0.0.
    write_text(folder / "motion.par", "".join("  ".join(row) + "\n" for row in rows))
    steps = ["n/a", *(f"{step:.8f}" for step in framewise_displacement(parameters))]
    table = [_COLUMNS, *([*row[3:], *row[:3], step] for row, step in zip(rows, steps, strict=True))]
    write_text(folder / "confounds.tsv", "".join("\t".join(row) + "\n" for row in table))
