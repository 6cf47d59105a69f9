"""NIfTI-1 and -2, Analyze and FreeSurfer's MGH, through nibabel. What ITK can place is placed as ITK does.

ITK itself fills up a truncated file, turns NaN into 0, drops a shear, and takes the voxels of x.nii for x.nii.gz.
"""

import math
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.freesurfer.mghformat import MGHHeader

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.raw import packed_movie, raw_movie
from regsure.imaging.formats.reading import Reading
from regsure.imaging.geometry import FLIP, index_to_world, translations
from regsure.imaging.itk_errors import itk_header
from regsure.imaging.limits import refusing_damage, require_size
from regsure.imaging.movie import Movie, array_movie
from regsure.imaging.paths import ending_of, without_folders
from regsure.progress import Progress, portion
from regsure.verdict import Reason

_MILLIMETRES, _SECONDS = {1: 1000.0, 3: 0.001}, {16: 1e-3, 24: 1e-6}  # By the codes in xyzt_units.
_SCANNER, RAS_DISPLACEMENTS = 1, 1006
_PACKING_LEVEL = 1
_NIFTI_2 = Reason("file_caveat", "is NIfTI-2, which ITK does not read. It is placed as nibabel and FSL place it.")
_SHEARED = Reason("file_caveat", "has a sheared NIfTI sform. ITK and Slicer refuse it, or place it without its shear.")
_NO_ORIENTATION = Reason("may_be_mirrored", "has no orientation in its NIfTI or Analyze header.")
_MIRRORED = Reason("may_be_mirrored", "has a NIfTI qform and sform that are mirror images of each other.")
_OTHER_SFORM = Reason(
    "file_caveat", "is placed as in ITK and Slicer. SPM and nibabel follow its sform, which puts it elsewhere."
)


def partner_files(path: Path) -> list[Path]:
    """The files of the header and of the voxels."""
    if not ending_of(path).startswith((".hdr", ".img")):
        return [path, path]
    stem = path.with_suffix("") if path.suffix.casefold() == ".gz" else path

    def partner(ending: str) -> Path:
        names = [stem.with_suffix(name.upper() if stem.suffix.isupper() else name) for name in (ending, f"{ending}.gz")]
        return path if path in names else next(filter(Path.exists, names), names[0])

    return [partner(".hdr"), partner(".img")]


def _is_packed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b" and ending_of(path).endswith("gz")  # A browser may unpack a download.


def _stream(path: Path) -> Any:
    return igzip.open(path) if _is_packed(path) else path.open("rb")


def read_header(path: Path) -> Any:
    """nibabel's header, unmended."""
    with refusing_damage(path, "NIfTI"), _stream(partner_files(path)[0]) as stream:
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        if ending_of(path).startswith(".mg"):
            return MGHHeader(start)
        for kind in nibabel.Nifti2Header, nibabel.Nifti1Header:
            if len(start) >= kind.sizeof_hdr:
                header = kind(start[: kind.sizeof_hdr], check=False)
                if header["sizeof_hdr"] == kind.sizeof_hdr and 1 <= header["dim"][0] <= 7:
                    return header
    raise InputError(f"{path} is truncated, or no NIfTI file. Export it again, or give it the ending of its format.")


def save(image: Any, path: Path) -> None:
    """A nibabel image. Its own gzip is several times slower."""
    if ending_of(path) not in (".nii.gz", ".mgz"):
        nibabel.save(image, path)
        return
    with path.open("wb") as file, igzip.IGzipFile("", "wb", _PACKING_LEVEL, file, mtime=0) as stream:
        image.to_stream(stream)


def stated_shape(path: Path) -> tuple[int, ...]:
    with refusing_damage(path, "NIfTI"):
        return tuple(map(int, read_header(path).get_data_shape()))


def _in_lps(header: Any, affine: np.ndarray) -> np.ndarray:
    scale = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    return np.asarray(FLIP @ np.diag([scale, scale, scale, 1]) @ affine)


def _placement(path: Path, header: Any, is_volume: bool) -> tuple[np.ndarray, list[Reason]]:
    """The matrix from indices to LPS millimetres, and what the header leaves in doubt."""
    if isinstance(header, MGHHeader):
        return FLIP @ header.get_affine(), [] if header["goodRASFlag"] else [_NO_ORIENTATION]
    is_nifti = bytes(header["magic"]).startswith(b"n")  # Analyze has other fields where NIfTI has the codes.
    qform_code, sform_code = (int(header[name]) if is_nifti else 0 for name in ("qform_code", "sform_code"))
    sform = _in_lps(header, header.get_sform())
    has_sform = sform_code > 0 and np.isfinite(sform).all() and np.linalg.matrix_rank(sform[:3, :3]) == 3
    caveats = [] if has_sform or qform_code > 0 or not is_volume else [_NO_ORIENTATION]
    if not has_sform and not header["pixdim"][3]:
        caveats.append(NO_SLICE_SPACING)
    if isinstance(header, nibabel.Nifti2Header):
        return _in_lps(header, header.get_best_affine()), [*caveats, _NIFTI_2]
    # Beside a scanner qform, another kind of sform is a registration to a template, which ITK and Slicer ignore too.
    if has_sform and header["dim"][0] > 2 and (qform_code != _SCANNER or sform_code == _SCANNER):
        axes = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
        if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4):  # As a tilted CT gantry leaves it.
            return sform, [_SHEARED]
    reader = itk_header(path, "Nifti")
    to_world = index_to_world(reader)
    if has_sform and is_volume:
        furthest_shift = (np.abs(to_world - sform) @ [*header["dim"][1:4], 1]).max()
        if qform_code > 0 and (header["pixdim"][0] < 0) != (np.linalg.det(sform) < 0):
            caveats.append(_MIRRORED)
        elif furthest_shift > 0.5 * min(reader.GetSpacing()[:3]):
            caveats.append(_OTHER_SFORM)
    return to_world, caveats


def _own_axes(size: tuple[int, ...], reading: Reading) -> dict[int, str]:
    """The letter of each of the file's axes that counts, fastest first. A vector image leaves its time axis empty."""
    if len(size) < 2 or math.prod(size[5:]) > 1:
        raise NotImplementedError(f"it has the size {size}")
    letters = dict(enumerate("XYZT"[: len(size)]))
    if size[3:4] == (1,):
        del letters[3]
    if math.prod(size[4:]) > 1:
        if size[2:4] == (1, 1):
            del letters[2]
        letters[4] = "C" if 3 in letters else reading.component_axis(size[4])
    return letters


def _scaled(movie: Movie, header: Any) -> np.ndarray | None:
    """The voxels as they are meant, if they are stored otherwise."""
    if isinstance(header, MGHHeader):
        return None
    assert movie.view is not None
    slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]], posinf=0, neginf=0)
    voxels = None
    if slope and (slope, intercept) != (1, 0):
        voxels = movie.view().astype(np.float32) * np.float32(slope) + np.float32(intercept)
    if header["intent_code"] == RAS_DISPLACEMENTS and movie.shape[1] > 1 and movie.dtype.kind == "f":
        voxels = movie.view().astype(movie.dtype) if voxels is None else voxels
        voxels[:, :2] *= -1
    return None if voxels is None else movie.in_source_order(voxels)


def open_image(path: Path, reading: Reading) -> Movie:
    header, (header_file, data_file) = read_header(path), partner_files(path)
    size, dtype, offset = tuple(map(int, header.get_data_shape())), header.get_data_dtype(), header.get_data_offset()
    require_size(path, [max(side, 0) for side in size[:3]])
    letters = _own_axes(size, reading)
    own, shape = "".join(letters.values())[::-1], tuple(size[axis] for axis in letters)[::-1]
    if dtype.names:  # RGB or RGBA.
        own, shape, dtype = own + "C", (*shape, len(dtype.names)), np.dtype(np.uint8)
    axes, notes = reading.named_axes(own, shape, path)
    if not isinstance(header, MGHHeader) and header_file == data_file:
        offset = max(offset, header.sizeof_hdr)
    to_world, caveats = _placement(path, header, "Z" in axes and size[2] > 1)
    facts = {"index_to_world": to_world, "unit": "mm", "placed": True, "notes": notes, "caveats": caveats}
    if _is_packed(data_file):
        movie = packed_movie(data_file, 0, offset, shape, dtype, axes, **facts)
    else:
        movie = raw_movie(data_file, offset, shape, dtype, axes, **facts)
    if (scaled := _scaled(movie, header)) is not None:
        movie = array_movie(scaled, axes, **facts | {"notes": movie.notes})
    if isinstance(header, MGHHeader):
        if reading.role != "still" or len(movie) > 1:  # Its repetition time follows the voxels.
            with _stream(path) as stream:
                header = MGHHeader.from_fileobj(stream)
        start, step = 0.0, float(header["tr"]) / 1000
    else:
        seconds = _SECONDS.get(int(header["xyzt_units"]) & 56, 1.0)
        start, step = (seconds * float(value) for value in (header["toffset"], header["pixdim"][4]))
    if own[0] == axes[0] == "T" and 0 < step < math.inf and math.isfinite(start):
        movie.times = start + np.arange(len(movie)) * step
    movie.suffix = ending_of(path) if header_file == data_file else ".nii"
    movie.write = partial(_write, header, to_world, [axis for axis in range(max(letters)) if axis not in letters])
    return movie


def _write(
    source: Any, to_world: np.ndarray, empty_axes: list[int], movie: Movie, path: Path, progress: Progress | None
) -> None:
    """With the source's header. Each of its matrices moves with the canvas."""
    array, start, header = movie.to_array(portion(progress, 0, 0.7)), movie.source_start(), source.copy()
    if header.get_data_dtype().names:
        array, start = array.view(header.get_data_dtype())[..., 0], start[1:]
    array, shift = np.expand_dims(array.T, empty_axes), translations(np.array([*start, 0][:3], float))
    header.set_data_dtype(array.dtype)
    if isinstance(header, MGHHeader):
        save(nibabel.MGHImage(array, header.get_affine() @ shift, header), path)
        return
    for name in {"descrip", "aux_file", "db_name"} & set(header):
        header[name] = without_folders(header[name].item().decode("latin-1")).encode("latin-1")
    if not bytes(header["magic"]).startswith(b"n") or max(header["qform_code"], header["sform_code"]) <= 0:
        header.set_sform(None, 0)
        header.set_qform(np.linalg.solve(_in_lps(header, np.eye(4)), to_world), _SCANNER)
    if header["qform_code"] > 0 and any(start):
        header.set_qform(header.get_qform() @ shift)
    if header["sform_code"] > 0:
        header.set_sform(header.get_sform() @ shift)
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    save(kind(array, None, header), path)
