"""DICOM's Spatial Registration and Deformable Spatial Registration (PS3.3, C.20.2 and C.20.3)."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import homogeneous
from regsure.transforms.chains.inversion import inverted_stages
from regsure.transforms.chains.stages import TRILINEAR, Lattice, Stage, assembled, inverse_matrix
from regsure.transforms.formats.frames import Sides
from regsure.transforms.formats.matrices import affine_matrix


def _matrix(items: Any) -> np.ndarray:
    """The product of a sequence of matrices, of which the first acts first."""
    rows = (np.array(item.FrameOfReferenceTransformationMatrix, float).reshape(4, 4).tolist() for item in items or ())
    return reduce(lambda first, second: second @ first, map(affine_matrix, rows), np.eye(4))


def _stages(item: Any) -> list[Stage]:
    """From the object's own frame to an item's. A deformable one is post(pre(x) + u(x))."""
    if "MatrixRegistrationSequence" in item:
        return [inverse_matrix(_matrix(item.MatrixRegistrationSequence[0].MatrixSequence))]
    before = _matrix(item.get("PreDeformationMatrixRegistrationSequence"))
    after = _matrix(item.get("PostDeformationMatrixRegistrationSequence"))
    if not item.get("DeformableRegistrationGridSequence"):
        return [after @ before]
    grid = item.DeformableRegistrationGridSequence[0]
    across, down = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
    steps = np.column_stack([across, down, np.cross(across, down)]) * np.array(grid.GridResolution, float)
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*list(grid.GridDimensions)[::-1], 3)
    values = np.nan_to_num(vectors) @ inverse_matrix(before)[:3, :3].T  # NaN marks a place without a vector.
    to_world = homogeneous(steps, np.array(grid.ImagePositionPatient, float))
    return [Lattice(values, to_world, TRILINEAR, 3), after @ before]


def _from_registered(dataset: Any) -> dict[str, list[Stage]]:
    """For each frame of reference, the stages that lead to it from the object's own frame."""
    routes: dict[str, list[Stage]] = {}
    for item in dataset.get("RegistrationSequence", ()):
        _add_route(routes, item.get("FrameOfReferenceUID", ""), _stages(item))
    for item in dataset.get("DeformableRegistrationSequence", ()):
        _add_route(routes, item.SourceFrameOfReferenceUID, _stages(item))
    return routes


def _moves(stages: list[Stage]) -> bool:
    return any(isinstance(stage, Lattice) or not np.allclose(stage, np.eye(4)) for stage in stages)


def _add_route(routes: dict[str, list[Stage]], frame: str, stages: list[Stage]) -> None:
    """Two series of one frame can be registered too. The item that moves nothing then stands for the fixed one."""
    if frame in routes and _moves(routes[frame]) and _moves(stages):
        raise ValueError("it holds several transforms for one frame of reference")
    if frame not in routes or _moves(stages):
        routes[frame] = stages


def _moves_the_fixed(dataset: Any, sides: Sides) -> bool:
    """Within one frame of reference, only the images that an item lists tell which series it moves."""
    for item in (*dataset.get("RegistrationSequence", ()), *dataset.get("DeformableRegistrationSequence", ())):
        listed = {image.ReferencedSOPInstanceUID for image in item.get("ReferencedImageSequence", ())}
        is_fixed, is_moving = (bool(side and side.instances & listed) for side in (sides.fixed, sides.moving))
        if is_fixed and not is_moving and _moves(_stages(item)):
            return True
    return False


def read_registration(path: Path, sides: Sides) -> sitk.Transform:
    """DICOM images choose their frames by UID. Otherwise the fixed image is taken to lie in the object's own frame."""
    import pydicom

    dataset = pydicom.dcmread(path, force=True)
    routes, own = _from_registered(dataset), dataset.get("FrameOfReferenceUID", "")
    if not routes:
        raise InputError(f"{path} is not a DICOM registration. Give the file whose modality is REG.")
    fixed, moving = (frame and frame.frame_of_reference for frame in (sides.fixed, sides.moving))
    if len(routes.keys() | {own}) == 1 and {fixed, moving} <= {own, None}:
        return assembled(inverted_stages(routes[own]) if _moves_the_fixed(dataset, sides) else routes[own], 3)
    routes.setdefault(own, [])
    if {fixed, moving} - {None, *routes} or (fixed and fixed == moving):
        raise InputError(f"{path} registers other frames of reference than those of the two images. Choose another.")
    fixed = fixed or (own if moving != own else None)
    unnamed = [frame for frame in routes if frame not in (fixed, moving)]
    if (fixed is None or moving is None) and len(unnamed) > 1:
        raise InputError(f"{path} registers {len(routes)} frames of reference. Give both images as DICOM series.")
    return assembled([*inverted_stages(routes[fixed or unnamed[0]]), *routes[moving or unnamed[0]]], 3)
