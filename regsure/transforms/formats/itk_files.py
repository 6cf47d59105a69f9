"""ITK's transform files, with the classes that only Slicer adds.

Given too few numbers, ITK's text and binary readers invent the rest or crash, so these files are taken apart here.
"""

import io
import math
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.resampling import Grid
from regsure.threads import map_threads
from regsure.transforms.chains.inversion import inverted
from regsure.transforms.chains.stages import CUBIC, Lattice, assembled, in_turn, inverse_matrix, stages_of, through
from regsure.transforms.formats import hdf5
from regsure.transforms.formats.frames import Sides
from regsure.transforms.formats.thin_plate import thin_plate_stages, thin_plate_weights
from regsure.transforms.itk import to_matrix

_CHUNK_VALUES = 2**17  # HDF5 caches chunks of up to 1 MB.
_CLASS = re.compile(r"([A-Za-z0-9]+)_(?:double|float)_([23])(?:_\2)?")
_TEXT_ENTRY = re.compile(r"Transform:\s*(\S+)\s*(?:Parameters:(.*)\nFixedParameters:(.*))?")
_MATLAB_HEADER = struct.Struct("<5i")  # Type, rows, columns, whether complex, length of the name.
_MATLAB_TYPES = {0: "<f8", 10: "<f4"}
# The parameters of each kind in 2D and 3D. All but a translation also need a centre.
_COUNTS = {
    "TranslationTransform": (2, 3),
    "ScaleTransform": (2, 3),
    "VersorTransform": (3, 3),
    "QuaternionRigidTransform": (7, 7),
    "ScaleVersor3DTransform": (9, 9),
    "ScaleSkewVersor3DTransform": (15, 15),
    **dict.fromkeys(("Euler2DTransform", "Euler3DTransform", "VersorRigid3DTransform"), (3, 6)),
    **dict.fromkeys(("Similarity2DTransform", "Similarity3DTransform"), (4, 7)),
    "AffineTransform": (6, 12),
}
# Classes that SimpleITK lacks, and the ones with the same parameters that it has.
_SAME_AS = {
    "Rigid2DTransform": "Euler2DTransform",
    "BSplineDeformableTransform": "BSplineTransform",
    **dict.fromkeys(
        ("Rigid3DTransform", "MatrixOffsetTransformBase", "FixedCenterOfRotationAffineTransform"), "AffineTransform"
    ),
}
_ON_LATTICES = ("BSplineTransform", "DisplacementFieldTransform")
_THIN_PLATE = "ThinPlateSplineKernelTransform"


@dataclass(frozen=True, eq=False)
class _Entry:
    """One transform of a file."""

    stated: str  # Such as InverseBSplineTransform_double_3_3.
    parameters: np.ndarray
    fixed: np.ndarray

    @property
    def is_inverse(self) -> bool:
        return self.stated.startswith("Inverse")

    @property
    def kind(self) -> str:
        name = self.stated.partition("_")[0].removeprefix("Inverse")
        return _SAME_AS.get(name, name)

    @property
    def dimension(self) -> int:
        return int(self.stated[-1])

    def is_whole(self) -> bool:
        if not _CLASS.fullmatch(self.stated):
            return False
        d, count = self.dimension, len(self.parameters)
        if self.kind in _COUNTS:
            return (self.kind == "TranslationTransform" or len(self.fixed) >= d) and count == _COUNTS[self.kind][d - 2]
        if self.kind in _ON_LATTICES:
            return len(self.fixed) == d * (3 + d) and count == d * math.prod(self.fixed[:d])
        return self.kind != _THIN_PLATE or (count == len(self.fixed) and count % d == 0)


_BROKEN = _Entry("", np.zeros(0), np.zeros(0))


def _text_entries(text: str) -> Iterator[_Entry]:
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    for block in re.split(r"\n(?=Transform:)", "\n".join(line for line in lines if not line.startswith("#"))):
        match = _TEXT_ENTRY.fullmatch(block)
        try:
            yield _Entry(match[1], *(np.array((match[i] or "").split(), float) for i in (2, 3))) if match else _BROKEN
        except ValueError:
            yield _BROKEN
    if lines and "#Transform".startswith(lines[-1].rstrip(" 0123456789")):
        yield _BROKEN  # One is announced and does not follow.


def _matlab_entries(content: bytes) -> list[_Entry]:
    """MATLAB's version 4. SciPy's reader keeps only the last of the vectors that share a name."""
    vectors, position = [], 0
    try:
        while position < len(content):
            kind, rows, columns, _, name_length = _MATLAB_HEADER.unpack_from(content, position)
            start = position + _MATLAB_HEADER.size + name_length
            if min(rows, columns, name_length) < 0:
                return [_BROKEN]
            values = np.frombuffer(content, _MATLAB_TYPES[kind], rows * columns, start)
            vectors.append((content[start - name_length : start - 1].decode(), values.astype(float)))
            position = start + values.nbytes
        return [_Entry(*first, second[1]) for first, second in zip(vectors[::2], vectors[1::2], strict=True)]
    except (struct.error, KeyError, ValueError):
        return [_BROKEN]


def _hdf5_entries(path: Path) -> list[_Entry]:
    with hdf5.read_apart(hdf5.itk_entries, path) as folder, np.load(folder / "entries.npz") as stored:
        arrays = list(stored.values())
    threes = zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True)
    return [_Entry(str(kind), *(np.asarray(one, float).ravel() for one in numbers)) for kind, *numbers in threes]


def _deflated(values: np.ndarray, size: int) -> bytes:
    """A chunk of `size` values as HDF5's filters store it, in a fraction of their time: byte by byte, then deflated."""
    from isal import isal_zlib

    shuffled = np.zeros((values.itemsize, size), np.uint8)
    shuffled[:, : len(values)] = values.view(np.uint8).reshape(len(values), -1).T
    return bytes(isal_zlib.compress(shuffled))


def compressed_hdf5(path: Path) -> bytes:
    """The file with its parameters deflated, which loses nothing. ITK reads that, but SimpleITK cannot write it."""
    import h5py

    content = io.BytesIO()
    with h5py.File(path) as plain, h5py.File(content, "w", libver="earliest") as packed:

        def copy(name: str, entry: h5py.HLObject) -> None:
            if isinstance(entry, h5py.Group):
                packed.create_group(name)
            elif name.endswith("/TransformParameters") and entry.size:
                values, size = entry[:], min(entry.size, _CHUNK_VALUES)
                filters = {"chunks": (size,), "shuffle": True, "compression": "gzip"}
                dataset = packed.create_dataset(name, values.shape, values.dtype, **filters)
                starts = range(0, values.size, size)
                chunks = map_threads(lambda start: _deflated(values[start : start + size], size), starts)
                for start, chunk in zip(starts, chunks, strict=True):
                    dataset.id.write_direct_chunk((start,), chunk)
            else:
                plain.copy(entry, packed, name)

        plain.visititems(copy)
    return content.getvalue()


def _read_copy(content: bytes, ending: str) -> sitk.Transform:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"transform{ending}")
        copy.write_bytes(content)
        return sitk.ReadTransform(str(copy))


def _lattice(entry: _Entry) -> Lattice:
    d = entry.dimension
    size, origin, spacing, direction = (tuple(part.tolist()) for part in np.split(entry.fixed, [d, 2 * d, 3 * d]))
    grid = Grid(tuple(map(int, size)), origin, spacing, direction)
    if entry.kind == "DisplacementFieldTransform":
        return Lattice.on(grid, entry.parameters.reshape(*grid.size[::-1], d))
    return Lattice.on(grid, np.moveaxis(entry.parameters.reshape(d, *grid.size[::-1]), 0, -1), CUBIC)


def _simple(entry: _Entry, path: Path) -> sitk.Transform:
    """The transform as stored, before any inversion."""
    if entry.kind in _ON_LATTICES:
        return _lattice(entry).to_itk()
    parameters, fixed = (" ".join(map(repr, values.tolist())) for values in (entry.parameters, entry.fixed))
    name = f"{entry.kind}_double_{entry.dimension}_{entry.dimension}"
    try:
        return _read_copy(f"Transform: {name}\nParameters: {parameters}\nFixedParameters: {fixed}\n".encode(), ".tfm")
    except RuntimeError as error:
        if entry.kind in _COUNTS:
            raise
        raise InputError(
            f"{path} holds ITK's {entry.kind}, which is not supported. Convert it to a displacement field."
        ) from error


def added_to_linear(deformation: sitk.Transform, linear: sitk.Transform) -> sitk.Transform:
    """x -> linear(x) + u(x), where u is the displacement of a B-spline or a field."""
    lattice, matrix = Lattice.of(deformation.Downcast()), to_matrix(linear)
    before = replace(lattice, values=lattice.values @ inverse_matrix(matrix)[:3, :3].T)
    return assembled([before, matrix], lattice.dimension)


def _built(entry: _Entry, path: Path, earlier: Sequence[sitk.Transform], sides: Sides) -> sitk.Transform:
    if entry.kind != _THIN_PLATE or entry.dimension != 3:
        return inverted(_simple(entry, path)) if entry.is_inverse else _simple(entry, path)
    points = through([stage for transform in earlier for stage in stages_of(transform)], sides.fixed_points())
    sources, targets = entry.parameters.reshape(-1, 3), entry.fixed.reshape(-1, 3)
    weights, affine = thin_plate_weights(sources, targets)
    return assembled(thin_plate_stages(sources, weights, affine, points, inverse=entry.is_inverse), 3)


def _combined(entries: list[_Entry], path: Path, sides: Sides) -> sitk.Transform:
    is_composite = bool(entries) and entries[0].kind == "CompositeTransform"
    for number, entry in enumerate(entries if len(entries) > is_composite else [*entries, _BROKEN], 1):
        if not entry.is_whole():
            raise InputError(
                f"{path} is not a complete ITK transform: transform {number} needs its Transform, Parameters "
                "and FixedParameters, with the right count of numbers. Save it again from Slicer or ITK."
            )
        if not (np.isfinite(entry.parameters).all() and np.isfinite(entry.fixed).all()):
            raise InputError(f"The transform {path} holds values that are not finite. Compute it again.")
    if len(entries) == 2 and "BSplineDeformable" in entries[0].stated:  # ITK 3's spline, with its bulk transform.
        whole = added_to_linear(_simple(entries[0], path), _simple(entries[1], path))
        return inverted(whole) if entries[0].is_inverse else whole
    if len(entries) > 1 and not is_composite:
        raise InputError(
            f"{path} lists {len(entries)} transforms without saying how they combine, and ITK would use only the "
            "first. Load it in Slicer and save it again."
        )
    transforms: list[sitk.Transform] = []
    for entry in reversed(entries[1:] if is_composite else entries):
        transforms.append(_built(entry, path, transforms, sides))
    return in_turn(transforms)


def read_itk_text(path: Path, text: str, sides: Sides) -> sitk.Transform:
    return _combined(list(_text_entries(text)), path, sides)


def read_itk_matlab(path: Path, sides: Sides) -> sitk.Transform:
    return _combined(_matlab_entries(path.read_bytes()), path, sides)


def _read_without_h5py(path: Path) -> sitk.Transform:
    """A stored scene must open in a Slicer where the worker's packages are not installed yet."""
    try:
        with hdf5.read_apart(hdf5.itk_copy, path) as folder:
            return sitk.ReadTransform(str(folder / "transform.h5"))
    except ValueError as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or of a kind that needs the package h5py, which this Python lacks. "
            f"{hdf5.HOW_TO_INSTALL}."
        ) from error


def read_itk_hdf5(path: Path, sides: Sides) -> sitk.Transform:
    if hdf5.is_sealed(path):
        return sitk.ReadTransform(str(path)) if path.suffix == ".h5" else _read_copy(path.read_bytes(), ".h5")
    try:
        entries = _hdf5_entries(path)
    except ModuleNotFoundError:
        return _read_without_h5py(path)
    return _combined(entries, path, sides)
