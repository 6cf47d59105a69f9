"""Deformations that are stored as images: the fields of ITK, ANTs, greedy and Slicer, and those of FSL and NiftyReg."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import read_image
from regsure.imaging.geometry import FLIP, apply_matrix, grid_indices, translations
from regsure.imaging.limits import refusing_damage, require_size
from regsure.transforms.chains.inversion import inverted
from regsure.transforms.chains.stages import CUBIC, TRILINEAR, Lattice, assembled, inverse_matrix
from regsure.transforms.formats.frames import ImageFrame, Sides, unstated_convention

FIELD_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
# NIfTI's intent codes.
_RAS_DISPLACEMENTS, VECTORS, FNIRT_FIELD, _FNIRT_CUBIC = 1006, 1007, 2006, 2007
_OTHER_FSL_INTENTS = (2008, 2009, 2016, 2017, 2018)
_FREESURFER_EXTENSION = 14
# NiftyReg's intent name, and the kinds that its first intent parameter names.
NIFTYREG_INTENT, NIFTYREG_POSITIONS, _NIFTYREG_DISPLACEMENTS, _NIFTYREG_SPLINE = "NREG_TRANS", 0, 1, 2
_LIKELY_VOLUME_RATIO = 2.5  # Between two images of one anatomy.


def _not_a_field(path: Path) -> InputError:
    return InputError(f"{path} is an image, not a displacement field. Give the transform that was made for it.")


def _node_positions(vectors: np.ndarray, to_world: np.ndarray) -> np.ndarray:
    return apply_matrix(to_world, grid_indices(vectors.shape[:3]))


def _from_positions(moved: np.ndarray, shape: tuple[int, ...], to_world: np.ndarray, order: int) -> sitk.Transform:
    """From where each node of a (z, y, x) grid goes. Its affine part is split off, and then holds outside it too."""
    values = moved - apply_matrix(to_world, grid_indices(shape))
    return assembled(Lattice(values.reshape(*shape, 3), to_world, order, 3).factored(), 3)


def _niftyreg(path: Path, header: Any, vectors: np.ndarray, sides: Sides) -> sitk.Transform:
    kind = header["intent_p1"]
    if kind not in (NIFTYREG_POSITIONS, _NIFTYREG_DISPLACEMENTS, _NIFTYREG_SPLINE):
        raise InputError(
            f"{path} holds a kind of NiftyReg transform, such as a velocity field, that is not supported. "
            "Give the field from 'reg_transform -def'."
        )
    to_fixed, to_moving = sides.to_scanner()
    index_to_ras = header.get_best_affine()
    if kind == _NIFTYREG_SPLINE:  # The first voxels lie right on the edge of its domain, so it gains a layer.
        vectors = np.pad(vectors, [(1, 1), (1, 1), (1, 1), (0, 0)], "reflect", reflect_type="odd")
        index_to_ras = index_to_ras @ translations(np.full(3, -1.0))
    moved = vectors.reshape(-1, 3)
    if kind == _NIFTYREG_DISPLACEMENTS:
        moved = moved + _node_positions(vectors, index_to_ras)
    to_world = np.linalg.solve(to_fixed, index_to_ras)
    order = CUBIC if kind == _NIFTYREG_SPLINE else TRILINEAR
    return _from_positions(apply_matrix(np.linalg.inv(to_moving), moved), vectors.shape[:3], to_world, order)


def _fsl_holds_positions(path: Path, vectors: np.ndarray, nodes: np.ndarray, convention: str | None) -> bool:
    """FSL marks positions and displacements alike, but the wrong reading would grow or flatten the anatomy."""
    if convention == "fsl-absolute":
        return True
    slopes = np.linalg.lstsq(nodes - nodes.mean(axis=0), vectors.reshape(-1, 3), rcond=None)[0]
    ratios = np.linalg.det([slopes, slopes + np.eye(3)])
    as_positions, as_displacements = (ratios > 1 / _LIKELY_VOLUME_RATIO) & (ratios < _LIKELY_VOLUME_RATIO)
    if as_positions == as_displacements and convention != "fsl":
        raise unstated_convention(path, "is FSL's, and may hold displacements or positions", ("fsl", "fsl-absolute"))
    return bool(as_positions and not as_displacements)


def _fsl_field(path: Path, header: Any, vectors: np.ndarray, sides: Sides) -> sitk.Transform:
    fixed, moving = sides.by_voxels(path, "FSL")
    own = ImageFrame(ImageFrame.placed(vectors.shape[2::-1], header.get_best_affine()).grid, header)
    index_to_fsl = own.to_fsl @ np.linalg.inv(own.to_index)
    nodes = _node_positions(vectors, index_to_fsl)
    holds_positions = _fsl_holds_positions(path, vectors, nodes, sides.convention)
    moved = apply_matrix(np.linalg.inv(moving.to_fsl), vectors.reshape(-1, 3) + (0 if holds_positions else nodes))
    return _from_positions(moved, vectors.shape[:3], np.linalg.solve(fixed.to_fsl, index_to_fsl), TRILINEAR)


def _fsl_spline(path: Path, header: Any, vectors: np.ndarray, sides: Sides) -> sitk.Transform:
    """FNIRT keeps the knot spacing in voxels as the voxel size, and its starting FLIRT matrix as the sform."""
    fixed, moving = sides.by_voxels(path, "FSL")
    knots = header["pixdim"][1:4].astype(float)
    if fixed.is_neurological or knots.min() <= 1:
        raise _unsupported_fsl(path)
    voxel_sizes = [float(header[f"intent_p{axis}"]) for axis in (1, 2, 3)]
    vectors = np.pad(vectors, [(1, 1), (1, 1), (1, 1), (0, 0)])  # FNIRT leaves out knots of little weight.
    index_to_fsl = np.diag([*knots * voxel_sizes, 1.0]) @ translations(np.full(3, -2.0))
    moved = _node_positions(vectors, inverse_matrix(header.get_sform()) @ index_to_fsl) + vectors.reshape(-1, 3)
    moved = apply_matrix(np.linalg.inv(moving.to_fsl), moved)
    return _from_positions(moved, vectors.shape[:3], np.linalg.solve(fixed.to_fsl, index_to_fsl), CUBIC)


def _unsupported_fsl(path: Path) -> InputError:
    return InputError(
        f"{path} holds FSL's coefficients in a form that is not supported. "
        "Give the field from 'fnirt --fout' or 'fnirtfileutils --withaff'."
    )


def _read_nifti(path: Path, sides: Sides) -> sitk.Transform:
    import nibabel

    with refusing_damage(path, "NIfTI"):
        image: Any = nibabel.load(path)
        header = image.header
        intent, shape = int(header["intent_code"]), header.get_data_shape()
        is_niftyreg = header.get_intent()[2] == NIFTYREG_INTENT
        if intent in _OTHER_FSL_INTENTS:
            raise _unsupported_fsl(path)
        if _FREESURFER_EXTENSION in header.extensions.get_codes():
            raise InputError(f"{path} is FreeSurfer's warp, which is not supported. Use 'mri_warp_convert --outitk'.")
        if len(shape) == 5 and intent in (VECTORS, _RAS_DISPLACEMENTS) and not is_niftyreg:
            return _read_itk_image(path, sides)
        if len(shape) < 4 or shape[-1] not in (2, 3) or np.prod(shape[3:-1]) != 1:
            raise _not_a_field(path)
        require_size(path, shape)
        vectors = np.asarray(image.dataobj, float).reshape(*shape[:3], -1).transpose(2, 1, 0, 3)
    if shape[-1] != 3:
        raise InputError(f"{path} is a 2D field in a form that is not supported. Convert it to ITK's.")
    convention = {_RAS_DISPLACEMENTS: "ras", FNIRT_FIELD: "fsl", _FNIRT_CUBIC: "fsl"}.get(intent, sides.convention)
    if convention in ("itk", "greedy", "ras") and not is_niftyreg:
        grid = ImageFrame.placed(shape[:3], header.get_best_affine()).grid
        return Lattice.on(grid, vectors @ FLIP[:3, :3] if convention == "ras" else vectors).to_itk()
    if not is_niftyreg and convention not in ("fsl", "fsl-absolute"):
        what = "holds three volumes, and does not say what they mean"
        raise unstated_convention(path, what, ("fsl", "fsl-absolute", "itk", "ras"))
    if is_niftyreg:
        return _niftyreg(path, header, vectors, sides)
    return (_fsl_spline if intent == _FNIRT_CUBIC else _fsl_field)(path, header, vectors, sides)


def _read_itk_image(path: Path, sides: Sides) -> sitk.Transform:
    field = read_image(path)
    if field.GetNumberOfComponentsPerPixel() != field.GetDimension() or "float" not in field.GetPixelIDTypeAsString():
        raise _not_a_field(path)
    header: dict[str, str] = {}
    if path.suffix.casefold() in (".nrrd", ".nhdr"):
        import nrrd

        header = nrrd.read_header(str(path))
    lattice = Lattice.of(sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64)))
    if re.match("RAS|LAS|(right|left)-anterior", header.get("space", "LPS"), re.IGNORECASE):
        if sides.convention not in ("itk", "ras"):
            what = f"is in the space {header['space']}, so its vectors may not be LPS"
            raise unstated_convention(path, what, ("itk", "ras"))
        if sides.convention == "ras":
            lattice.values[..., :2] *= -1
    # Slicer marks a field that leads from moving to fixed points.
    return inverted(lattice.to_itk()) if header.get("displacement field type") == "modeling" else lattice.to_itk()


def read_field(path: Path, sides: Sides) -> sitk.Transform:
    return _read_nifti(path, sides) if ".nii" in path.name.casefold()[-7:] else _read_itk_image(path, sides)
