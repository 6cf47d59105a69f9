"""MetaImage. ITK parses the header, but given a damaged one or damaged voxels, it returns noise or aborts."""

import math
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.itk import header_movie, pixels_of
from regsure.imaging.formats.raw import stopped_early
from regsure.imaging.formats.reading import PIXEL, Reading
from regsure.imaging.itk_errors import itk_errors
from regsure.imaging.limits import cut_short, refusing_damage, require_size
from regsure.imaging.movie import Movie

_LONGEST_HEADER = 2**22
_LAST_FIELD = re.compile(rb"^[ \t]*ElementDataFile[ \t]*=[^\n]*\n?", re.MULTILINE)
_TRUE = ("T", "t", "1")
_ZLIB_OR_GZIP = 32 + isal_zlib.MAX_WBITS
_REMEDY = "Check that it is complete, and that its ending names its format."


def _header(path: Path) -> tuple[sitk.ImageFileReader, dict[str, str], int]:
    """ITK's reading of it; its fields, which ITK does not pass on; and where it ends."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    end = found.end() if (found := _LAST_FIELD.search(start)) else 0
    dimensions = re.findall(rb"^\s*NDims\b(.*)", start[:end], re.MULTILINE)  # MetaIO sizes its arrays by it, unchecked.
    if b"\0" in start[:end] or len(dimensions) != 1 or not re.fullmatch(rb"\s*=\s*[2-5]\s*", dimensions[0]):
        raise InputError(f"The header of {path} is truncated or damaged. Copy or export it again.")
    entries = (line.partition("=") for line in start[:end].decode(errors="surrogateescape").split("\n"))
    reader = sitk.ImageFileReader()
    with itk_errors(f"Cannot read {path} as an image", _REMEDY):
        reader.SetImageIO("MetaImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    return reader, {name.strip(): value.strip() for name, _, value in entries}, end


def partner_files(path: Path) -> list[Path]:
    return [path.parent / _header(path)[1]["ElementDataFile"]]


def stated_shape(path: Path) -> tuple[int, ...]:
    reader = _header(path)[0]
    return (*reader.GetSize(), reader.GetNumberOfComponents())


def _unpacked(path: Path, reader: sitk.ImageFileReader, fields: dict[str, str], header_end: int) -> np.ndarray | None:
    """The voxels if they are compressed or stop early. Otherwise None, once their file has the right length."""
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    require_size(path, size, channels)
    local = fields["ElementDataFile"].casefold() == "local"
    file, start = (path, header_end) if local else (path.parent / fields["ElementDataFile"], 0)
    if not file.is_file() or not fields.get("BinaryData", "T").startswith(_TRUE):  # A list of files, or text.
        return None
    swapped = (fields.get("BinaryDataByteOrderMSB") or fields.get("ElementByteOrderMSB", "")).startswith(_TRUE)
    kind = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype.newbyteorder(">" if swapped else "<")
    length = math.prod(size) * channels * kind.itemsize
    shape = (*size[::-1], channels) if channels > 1 else size[::-1]
    if fields.get("CompressedData", "").startswith(_TRUE):
        stream = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
        content = stream.decompress(np.fromfile(file, np.uint8, offset=start).data, length + 1)
        if not stream.eof or len(content) != length:
            raise cut_short(path)
        return np.frombuffer(content, kind).reshape(shape)
    spare = file.stat().st_size - start - length
    if spare < 0:
        if len(size) != 4 or spare % (length // size[3]) or spare <= -length or "HeaderSize" in fields:
            raise cut_short(path)
        return np.fromfile(file, kind, offset=start).reshape(-1, *shape[1:])
    if spare >= length and "HeaderSize" not in fields:
        raise InputError(f"{file} holds far more than its header describes. Check DimSize and ElementType.")
    return None


def open_image(path: Path, reading: Reading) -> Movie:
    with refusing_damage(path, "MetaImage"):
        reader, fields, header_end = _header(path)
        voxels, image = _unpacked(path, reader, fields, header_end), None
        if voxels is None:
            with itk_errors(f"Cannot read {path} as an image", _REMEDY):
                image = reader.Execute()
            voxels = pixels_of(image)
        movie = header_movie(reader, voxels, reading, ".mha")
    if len(voxels) < reader.GetSize()[-1]:
        movie.notes.append(stopped_early(len(voxels), reader.GetSize()[-1]))
    movie.loaded = image if reading.role == "still" and reader.GetDimension() < 4 else None
    if not fields.keys() & {"ElementSpacing", "ElementSize"}:
        movie.unit = PIXEL
        movie.caveats = [NO_SLICE_SPACING] if movie.dimension == 3 else []
    return movie
