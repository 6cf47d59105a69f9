"""NIfTI files. ITK places them, but it fills up a truncated file, turns NaN into 0 and refuses or drops a shear."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import cut_short, require_size

_FIELDS = {
    "length": (0, "i4"),
    "dim": (40, "8i2"),
    "datatype": (70, "i2"),
    "bitpix": (72, "i2"),
    "offset": (108, "f4"),
    "slope": (112, "f4"),
    "intercept": (116, "f4"),
    "units": (123, "u1"),
    "qform_code": (252, "i2"),
    "sform_code": (254, "i2"),
    "sform": (280, "(3,4)f4"),
}
_LENGTH = 348
_HEADER = np.dtype(
    {
        "names": list(_FIELDS),
        "offsets": [offset for offset, _ in _FIELDS.values()],
        "formats": [kind for _, kind in _FIELDS.values()],
        "itemsize": _LENGTH,
    }
)
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_SCANNER = 1
_DEFLATE_RATIO = 1032  # The most that gzip can achieve.


def _content(path: Path, start: int, length: int, *, last: bool = False) -> bytes:
    packed = path.suffix.casefold() == ".gz"
    if start + length > path.stat().st_size * (_DEFLATE_RATIO if packed else 1):
        raise cut_short(path)
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            file.seek(start)
            content: bytes = file.read(length)
            if last:
                file.read(1)  # Makes gzip compare its checksum.
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise cut_short(path) from error
    if len(content) < length:
        raise cut_short(path)
    return content


def _header_and_data_files(path: Path) -> tuple[Path, Path]:
    if path.name.casefold().endswith((".nii", ".nii.gz")):
        return path, path
    stem = path.with_suffix("") if path.suffix == ".gz" else path
    data = stem.with_suffix(".img")
    return stem.with_suffix(".hdr"), data if data.exists() else stem.with_suffix(".img.gz")


def _sheared_sform(header: Any) -> np.ndarray | None:
    """Index to LPS millimetres, if the voxels really are sheared, as a tilted CT gantry leaves them."""
    # Beside a scanner qform, another kind of sform is a registration to a template, which ITK and Slicer ignore too.
    if header["sform_code"] <= 0 or (header["qform_code"] == _SCANNER and header["sform_code"] != _SCANNER):
        return None
    matrix: np.ndarray = header["sform"] * [[-1.0], [-1.0], [1.0]] * _MILLIMETRES.get(header["units"] & 7, 1.0)
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:, :3]) < 3:
        return None
    axes = matrix[:, :3] / np.linalg.norm(matrix[:, :3], axis=0)
    return None if np.allclose(axes.T @ axes, np.eye(3), atol=1e-4) else matrix


def read_nifti(path: Path, reader: sitk.ImageFileReader) -> sitk.Image:
    header_file, data_file = _header_and_data_files(path)
    raw = _content(header_file, 0, _LENGTH)
    order: Literal["<", ">"] = "<" if int.from_bytes(raw[:4], "little") == _LENGTH else ">"
    header = np.frombuffer(raw, _HEADER.newbyteorder(order))[0]
    if header["length"] != _LENGTH or not 1 <= header["dim"][0] <= 7 or not 0 <= header["offset"] < 2**31:
        raise InputError(f"{path} is not a NIfTI-1 file. Export it again, or convert it to NRRD.")
    size = header["dim"][1 : header["dim"][0] + 1].tolist()
    require_size(path, [max(side, 0) for side in size])
    start = max(int(header["offset"]), _LENGTH * (header_file == data_file))
    kind = _TYPES.get(header["datatype"])
    item_bytes = np.dtype(kind).itemsize if kind else max(header["bitpix"] // 8, 1)
    content = _content(data_file, start, math.prod(size) * int(item_bytes), last=True)

    sform = _sheared_sform(header) if kind and len(size) >= 3 and math.prod(size[3:]) == 1 else None
    if sform is None:
        with itk_errors(f"Cannot read {path} as an image", "Export it again, or convert it to NRRD."):
            reader.ReadImageInformation()
            if not kind or reader.GetNumberOfComponents() > 1 or reader.GetDimension() < 2:
                return reader.Execute()
        size, origin, spacing = reader.GetSize(), reader.GetOrigin(), reader.GetSpacing()
        direction = reader.GetDirection()
    else:
        size, origin, spacing = size[:3], sform[:, 3], np.linalg.norm(sform[:, :3], axis=0)
        direction = (sform[:, :3] / spacing).ravel()
    voxels = np.frombuffer(content, f"{order}{kind}", math.prod(size)).reshape(size[::-1]).astype(kind, copy=False)
    slope, intercept = np.nan_to_num([header["slope"], header["intercept"]], posinf=0, neginf=0)
    if slope and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * slope + intercept
    with itk_errors(f"Cannot place {path} in space", "Export it again."):
        image = sitk.GetImageFromArray(voxels, isVector=False)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
    return image
