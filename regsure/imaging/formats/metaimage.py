"""MetaImage. ITK parses the header, but given a damaged one or damaged voxels, it returns noise or aborts."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.buffers import pixels_of
from regsure.imaging.formats.itk import header_movie
from regsure.imaging.formats.raw import raw_movie
from regsure.imaging.formats.reading import PIXEL, Reading
from regsure.imaging.itk_errors import itk_errors, itk_header
from regsure.imaging.limits import cut_short, require_size
from regsure.imaging.movie import Movie, array_movie

_LONGEST_HEADER = 2**22
_TRUE = ("T", "t", "1")
_ZLIB_OR_GZIP = 32 + isal_zlib.MAX_WBITS


def _header(path: Path) -> tuple[sitk.ImageFileReader, dict[str, str], int]:
    """ITK's reading of it; its fields, which ITK does not pass on; and where it ends."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            line = file.readline(_LONGEST_HEADER - file.tell()).decode(errors="surrogateescape")
            name, _, value = map(str.strip, line.partition("="))
            if not line or "\0" in line or (re.match(r"NDims\b", name) and (name != "NDims" or name in fields)):
                break
            fields[name] = value
        end = file.tell()
    # MetaIO sizes its arrays by NDims, unchecked.
    if "ElementDataFile" not in fields or fields.get("NDims") not in ("2", "3", "4", "5"):
        raise InputError(f"The header of {path} is truncated or damaged. Copy or export it again.")
    return itk_header(path, "Meta"), fields, end


def partner_files(path: Path) -> list[Path]:
    return [path.parent / _header(path)[1]["ElementDataFile"]]


def _shape(reader: sitk.ImageFileReader) -> tuple[int, ...]:
    channels = reader.GetNumberOfComponents()
    return (*reader.GetSize()[::-1], channels) if channels > 1 else reader.GetSize()[::-1]


def stated_shape(path: Path) -> tuple[int, ...]:
    return _shape(_header(path)[0])


def _voxels(path: Path, reader: Any, fields: dict[str, str], header_end: int, axes: str, **facts: Any) -> Movie:
    local = fields["ElementDataFile"].casefold() == "local"
    file, start = (path, header_end) if local else (path.parent / fields["ElementDataFile"], 0)
    swapped = (fields.get("BinaryDataByteOrderMSB") or fields.get("ElementByteOrderMSB", "")).startswith(_TRUE)
    kind = pixels_of(sitk.Image([1, 1], reader.GetPixelID())).dtype.newbyteorder(">" if swapped else "<")
    length = math.prod(_shape(reader)) * kind.itemsize
    if file.is_file() and fields.get("BinaryData", "T").startswith(_TRUE):  # Not a list of files, nor text.
        if fields.get("CompressedData", "").startswith(_TRUE):
            stream = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
            content = stream.decompress(np.fromfile(file, np.uint8, offset=start).data, length + 1)
            if not stream.eof or len(content) != length:
                raise cut_short(path)
            return array_movie(np.frombuffer(content, kind).reshape(_shape(reader)), axes, **facts)
        stored = file.stat().st_size - start
        if "HeaderSize" not in fields:
            if stored >= 2 * length:
                raise InputError(f"{file} holds far more than its header describes. Check DimSize and ElementType.")
            return raw_movie(file, start, _shape(reader), kind, axes, **facts)
        if stored < length:
            raise cut_short(path)
    with itk_errors(f"Cannot read {path} as an image", "Check that it is complete."):
        return array_movie(pixels_of(reader.Execute()), axes, **facts)


def open_image(path: Path, reading: Reading) -> Movie:
    reader, fields, end = _header(path)
    require_size(path, reader.GetSize(), reader.GetNumberOfComponents())
    movie = header_movie(reader, _shape(reader), partial(_voxels, path, reader, fields, end, suffix=".mha"), reading)
    if not fields.keys() & {"ElementSpacing", "ElementSize"}:
        movie.unit = PIXEL
        movie.caveats = [NO_SLICE_SPACING] if movie.dimension == 3 else []
    return movie
