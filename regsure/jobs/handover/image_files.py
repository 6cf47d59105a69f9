"""A moved image as a file of a chosen format. What its source's header says about the values and about time stays."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import write_image
from regsure.imaging.geometry import FLIP, index_to_world
from regsure.imaging.paths import all_without_folders, ending_of, format_of
from regsure.jobs.handover.images import joined, segment_fields, time_axis
from regsure.outputs import staged_file
from regsure.transforms.formats.fields import VECTORS
from regsure.transforms.formats.frames import ImageFrame

_SCANNER = 1  # NIfTI's code of a space.
_KEPT_NIFTI_FIELDS = ("intent_code", "intent_p1", "intent_p2", "intent_p3", "intent_name", "cal_min", "cal_max")
_MGH_TYPES = ("uint8", "int16", "int32", "float32")
_NRRD_AXIS_FIELDS = ("kinds", "labels", "units")
_NRRD_STALE_FIELDS = {
    *("type", "dimension", "sizes", "encoding", "endian", "data file", "datafile", "byte skip", "line skip", "space"),
    *("space dimension", "space units", "space directions", "space origin", "spacings", "thicknesses", "centerings"),
    *("axis mins", "axis maxs", "min", "max", "measurement frame", *_NRRD_AXIS_FIELDS),
}


def _stacked(frames: list[sitk.Image]) -> np.ndarray:
    """(x, y, z, t, channel)"""
    first = frames[0]
    shape = (first.GetDepth() or 1, first.GetHeight(), first.GetWidth(), first.GetNumberOfComponentsPerPixel())
    arrays = [sitk.GetArrayViewFromImage(frame).reshape(shape) for frame in frames]
    return (arrays[0][None] if len(arrays) == 1 else np.stack(arrays)).transpose(3, 2, 1, 0, 4)


def _trimmed(array: np.ndarray, least_axes: int) -> np.ndarray:
    while array.ndim > least_axes and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def nifti_image(array: np.ndarray, to_world: np.ndarray, space: ImageFrame | None) -> Any:
    """(x, y, z, ...) values. In the space of a NIfTI file they get its two matrices, so every tool overlays the two."""
    import nibabel

    image = nibabel.Nifti1Image(array, None, dtype=array.dtype)
    if space is not None and space.header is not None and (space.header["sform_code"] or space.header["qform_code"]):
        to_its_voxels = space.to_index @ to_world
        image.set_qform(space.header.get_qform() @ to_its_voxels, int(space.header["qform_code"]))
        image.set_sform(space.header.get_sform() @ to_its_voxels, int(space.header["sform_code"]))
        image.header["pixdim"][1:4] = np.linalg.norm(to_its_voxels[:3, :3] * space.voxel_sizes[:, None], axis=0)
        image.header["xyzt_units"] = space.header["xyzt_units"] & 7
    else:
        image.set_qform(FLIP @ to_world, _SCANNER)
        image.set_sform(FLIP @ to_world, _SCANNER)
        image.header.set_xyzt_units("mm")
    return image


def _write_nifti(frames: list[sitk.Image], path: Path, source: Path | None, space: ImageFrame | None) -> None:
    import nibabel

    from regsure.imaging.formats.nifti import RAS_DISPLACEMENTS, read_header, save

    array, to_world = _stacked(frames), index_to_world(frames[0])
    header = read_header(source) if source and source.is_file() and format_of(source) == "nifti" else None
    if ending_of(path).startswith(".mg"):
        kind = array.dtype if array.dtype.name in _MGH_TYPES else np.float32 if array.dtype.kind == "f" else np.int32
        image = nibabel.MGHImage(_trimmed(array.reshape(*array.shape[:3], -1), 3).astype(kind), FLIP @ to_world)
        if isinstance(header, type(image.header)):
            image.header["tr"] = header["tr"]
        save(image, path)
        return
    if array.dtype == np.uint8 and array.shape[-1] == 3:
        array = np.ascontiguousarray(array).view([("R", "u1"), ("G", "u1"), ("B", "u1")])
    nifti = nifti_image(_trimmed(array, frames[0].GetDimension()), to_world, space)
    nifti.header["toffset"], nifti.header["pixdim"][4] = time_axis(frames)
    if isinstance(header, nibabel.Nifti1Header):
        for name in (*_KEPT_NIFTI_FIELDS, "toffset"):
            nifti.header[name] = header[name]
        if header["intent_code"] == RAS_DISPLACEMENTS:  # They were read into LPS.
            nifti.header["intent_code"] = VECTORS
        nifti.header["pixdim"][4] = header["pixdim"][4]
        nifti.header["xyzt_units"] |= header["xyzt_units"] & 56
    elif array.shape[-1] > 1:
        nifti.header["intent_code"] = VECTORS
    save(nifti, path)


def _write_nrrd(
    frames: list[sitk.Image], path: Path, source: Path | None, compress: bool, turn: np.ndarray | None
) -> None:
    """Layers, time points or channels keep their axis, with its kind, on which Slicer relies."""
    import nrrd

    from regsure.imaging.formats.nrrd import signs_to_lps

    first, array = frames[0], _stacked(frames)
    old = nrrd.read_header(str(source)) if source and source.is_file() and format_of(source) == "nrrd" else {}
    header = {key: value for key, value in old.items() if key not in _NRRD_STALE_FIELDS and "Segment" not in key}
    header = all_without_folders(header) | segment_fields(first)
    to_world = index_to_world(first)
    array, directions = _trimmed(array.reshape(*array.shape[:3], -1), 3), to_world[:3, :3].T
    header["kinds"] = ["domain"] * 3
    if array.ndim == 4:
        stated = [axis for axis, kind in enumerate(old.get("kinds", ())) if kind not in ("domain", "space")]
        axis = stated[0] if stated else 0 if len(frames) == 1 else 3
        array, directions = np.moveaxis(array, 3, axis), np.insert(directions, axis, np.nan, axis=0)
        header["kinds"].insert(axis, "vector" if len(frames) == 1 else "list")
        if stated:
            header |= {key: old[key] for key in _NRRD_AXIS_FIELDS if key in old}
    header |= {"space": "left-posterior-superior", "space directions": directions, "space origin": to_world[:3, 3]}
    if turn is not None:  # Gradients are given in this frame, whose rows are its axes.
        header["measurement frame"] = (old.get("measurement frame", np.eye(3)) * signs_to_lps(old)) @ turn.T
    header["encoding"] = "gzip" if compress else "raw"
    # pynrrd writes ASCII only, and Slicer reads a segment's name as UTF-8.
    texts = {key: header.pop(key) for key in list(header) if isinstance(header[key], str) and not header[key].isascii()}
    nrrd.write(str(path), array, header, compression_level=1)
    if texts:
        magic, _, rest = path.read_bytes().partition(b"\n")
        lines = "".join(f"{key}:={value}\n" for key, value in texts.items())
        path.write_bytes(magic + b"\n" + lines.encode(errors="replace") + rest)


def _write_tiff(frames: list[sitk.Image], path: Path) -> None:
    import tifffile

    spacing, array = frames[0].GetSpacing(), _stacked(frames).transpose(3, 2, 4, 1, 0)
    facts = {f"PhysicalSize{axis}": step for axis, step in zip("XYZ", spacing, strict=False)}
    facts |= {f"{key}Unit": "mm" for key in facts}
    if array.dtype == np.uint8 and array.shape[2] in (3, 4):
        array, axes, photometric = np.moveaxis(array, 2, -1), "TZYXS", "rgb"
    else:
        axes, photometric = "TZCYX", "minisblack"
    per_centimetre = (10 / spacing[0], 10 / spacing[1])  # For ITK, which does not read OME's description.
    options = {"resolution": per_centimetre, "resolutionunit": "CENTIMETER", "photometric": photometric}
    tifffile.imwrite(path, array, ome=True, metadata={"axes": axes, **facts}, **options)


def write_time_points(
    frames: list[sitk.Image],
    path: Path,
    *,
    source: Path | None = None,
    space: ImageFrame | None = None,
    compress: bool = False,
    turn: np.ndarray | None = None,
) -> None:
    """In the format of the path's ending. `source` is the file that they were moved from, and `space` where to.

    `turn` is the 3x3 matrix by which the diffusion gradients in an NRRD's header turn.
    """
    kind, first = format_of(path), frames[0]
    is_picture = len(frames) == 1 and first.GetDimension() == 2
    with staged_file(path) as scratch:
        if kind == "nifti":
            _write_nifti(frames, scratch, source, space)
        elif (
            kind == "nrrd"
            and first.GetDimension() == 3
            and min(first.GetNumberOfComponentsPerPixel(), len(frames)) == 1
        ):
            _write_nrrd(frames, scratch, source, compress, turn)
        elif kind == "tiff":
            _write_tiff(frames, scratch)
        elif kind == "npy":
            np.save(scratch, np.squeeze(_stacked(frames).transpose(3, 2, 1, 0, 4)))
        elif kind == "picture" and not is_picture:
            raise InputError(f"{path.name} cannot hold a volume or a series. Choose another format.")
        else:
            write_image(joined(frames), scratch, compress=compress)
