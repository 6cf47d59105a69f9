"""NIfTI files. ITK places them, and the voxels are read here.

ITK fills up a truncated file, turns NaN into 0, refuses or drops a shear, and takes the voxels of x.nii for x.nii.gz.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import add_caveat
from regsure.imaging.formats.packed import unpack
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import cut_short, require_size

_FIELDS = {
    "length": (0, "i4"),
    "dim": (40, "8i2"),
    "intent": (68, "i2"),
    "datatype": (70, "i2"),
    "bitpix": (72, "i2"),
    "handedness": (76, "f4"),  # Of the qform.
    "offset": (108, "f4"),
    "slope": (112, "f4"),
    "intercept": (116, "f4"),
    "units": (123, "u1"),
    "qform_code": (252, "i2"),
    "sform_code": (254, "i2"),
    "sform": (280, "(3,4)f4"),
    "intent_name": (328, "S16"),
    "magic": (344, "S4"),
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
_RAS_DISPLACEMENTS = 1006


def _content(path: Path, start: int, length: int) -> np.ndarray:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"  # A browser may unpack a download and keep its name.
    if packed and path.suffix.casefold() == ".gz":
        return unpack(path, start + length)[start:]
    if start + length > path.stat().st_size:
        raise cut_short(path)
    return np.fromfile(path, np.uint8, length, offset=start)


def header_and_data_files(path: Path) -> tuple[Path, Path]:
    if path.name.casefold().endswith((".nii", ".nii.gz")):
        return path, path
    stem = path.with_suffix("") if path.suffix.casefold() == ".gz" else path

    def partner(ending: str) -> Path:
        names = [stem.with_suffix(name.upper() if stem.suffix.isupper() else name) for name in (ending, f"{ending}.gz")]
        return path if path in names else next(filter(Path.exists, names), names[0])

    return partner(".hdr"), partner(".img")


def read_header(path: Path) -> Any:
    raw = _content(header_and_data_files(path)[0], 0, _LENGTH).tobytes()
    order: Literal["<", ">"] = "<" if int.from_bytes(raw[:4], "little") == _LENGTH else ">"
    header = np.frombuffer(raw, _HEADER.newbyteorder(order))[0]
    if header["length"] != _LENGTH or not 1 <= header["dim"][0] <= 7 or not 0 <= header["offset"] < 2**31:
        raise InputError(f"{path} is not a NIfTI-1 file. Export it again, or convert it to NRRD.")
    return header


def _sform(header: Any) -> np.ndarray | None:
    """Index to LPS millimetres."""
    if header["sform_code"] <= 0 or not header["magic"].startswith(b"n"):
        return None
    matrix: np.ndarray = header["sform"] * [[-1.0], [-1.0], [1.0]] * _MILLIMETRES.get(header["units"] & 7, 1.0)
    return matrix if np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix[:, :3]) == 3 else None


def _is_sheared(header: Any, sform: np.ndarray) -> bool:
    """Whether the voxels really are sheared, as a tilted CT gantry leaves them."""
    # Beside a scanner qform, another kind of sform is a registration to a template, which ITK and Slicer ignore too.
    if header["qform_code"] == _SCANNER and header["sform_code"] != _SCANNER:
        return False
    axes = sform[:, :3] / np.linalg.norm(sform[:, :3], axis=0)
    return not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)


def _note_doubts(image: sitk.Image, header: Any, sform: np.ndarray | None) -> None:
    if image.GetDimension() < 3 or image.GetDepth() == 1:
        return
    if sform is None:
        if header["qform_code"] <= 0 or not header["magic"].startswith(b"n"):
            add_caveat(image, "has no orientation in its NIfTI or Analyze header.", may_be_mirrored=True)
        return
    steps = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3] * image.GetSpacing()[:3]
    shift = np.abs(np.column_stack([steps, image.GetOrigin()[:3]]) - sform) @ [*image.GetSize()[:3], 1]
    if header["qform_code"] > 0 and (header["handedness"] < 0) != (np.linalg.det(sform[:, :3]) < 0):
        add_caveat(image, "has a NIfTI qform and sform that are mirror images of each other.", may_be_mirrored=True)
    elif shift.max() > 0.5 * min(image.GetSpacing()[:3]):
        add_caveat(image, "is placed as in ITK and Slicer. SPM and nibabel follow its sform, which puts it elsewhere.")


def _voxels(content: np.ndarray, header: Any, size: Sequence[int], channels: int) -> np.ndarray:
    kind = np.dtype(_TYPES[header["datatype"]])
    stored = np.frombuffer(content, kind.newbyteorder(header.dtype["length"].byteorder), channels * math.prod(size))
    voxels = stored.reshape(channels, *size[::-1]).astype(kind, copy=False)
    slope, intercept = np.nan_to_num([header["slope"], header["intercept"]], posinf=0, neginf=0)
    if slope and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * slope + intercept
    if channels == 1:
        return voxels[0]
    if header["intent"] == _RAS_DISPLACEMENTS and voxels.dtype.kind == "f":
        voxels = np.concatenate([-voxels[:2], voxels[2:]])
    return np.moveaxis(voxels, 0, -1)


def read_nifti(path: Path, reader: sitk.ImageFileReader) -> sitk.Image:
    header, (header_file, data_file) = read_header(path), header_and_data_files(path)
    size = header["dim"][1 : header["dim"][0] + 1].tolist()
    require_size(path, [max(side, 0) for side in size])
    start = max(int(header["offset"]), _LENGTH if header_file == data_file else 0)
    kind = _TYPES.get(header["datatype"])
    item_bytes = np.dtype(kind).itemsize if kind else max(header["bitpix"] // 8, 1)
    content = _content(data_file, start, math.prod(size) * int(item_bytes))

    sform = _sform(header)
    channels = 1
    sheared = kind and sform is not None and len(size) >= 3 and math.prod(size[3:]) == 1 and _is_sheared(header, sform)
    with itk_errors(f"Cannot read {path} as an image", "Export it again, or convert it to NRRD."):
        if sheared and sform is not None:
            size, origin, spacing = size[:3], sform[:, 3], np.linalg.norm(sform[:, :3], axis=0)
            direction = (sform[:, :3] / spacing).ravel()
        else:
            reader.ReadImageInformation()
            size, channels = reader.GetSize(), reader.GetNumberOfComponents()
            origin, spacing, direction = reader.GetOrigin(), reader.GetSpacing(), reader.GetDirection()
        if kind and len(size) > 1 and len(content) >= channels * math.prod(size) * item_bytes:
            image = sitk.GetImageFromArray(_voxels(content, header, size, channels), isVector=channels > 1)
            image.SetOrigin(origin)
            image.SetSpacing(spacing)
            image.SetDirection(direction)
        else:  # Colour or complex values.
            image = reader.Execute()
    if sheared:
        add_caveat(
            image, "has a sheared NIfTI sform. ITK and Slicer refuse such a file, or place it without its shear."
        )
    _note_doubts(image, header, sform)
    return image
