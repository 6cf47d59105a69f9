"""MetaImage files. Given damaged compressed voxels, ITK returns noise or aborts the process."""

import math
from pathlib import Path

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.formats.packed import unpack
from regsure.imaging.formats.text_headers import detached_data, read_fields
from regsure.imaging.limits import cut_short, require_size

_TRUE = ("T", "t", "1")


def read_metaimage(path: Path, reader: sitk.ImageFileReader) -> sitk.Image:
    fields, header_length = read_fields(path)
    reader.ReadImageInformation()
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    require_size(path, size, channels)
    data_file = detached_data(path, fields)
    if data_file and not data_file.is_file():  # A list of files, or one that ITK will say is missing.
        return reader.Execute()
    data_file, start = (data_file, 0) if data_file else (path, header_length)
    kind = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    length = math.prod(size) * channels * kind.itemsize
    if not fields.get("compresseddata", "").startswith(_TRUE):
        # ITK takes whatever follows the header for voxels, be it text or compressed.
        spare = data_file.stat().st_size - start - length
        if spare < 0 and fields.get("binarydata", "True").startswith(_TRUE):
            raise cut_short(path)
        if spare >= length and "headersize" not in fields:
            raise InputError(f"{data_file} holds far more than its header describes. Check DimSize and ElementType.")
        return reader.Execute()
    swapped = (fields.get("binarydatabyteordermsb") or fields.get("elementbyteordermsb", "")).startswith(_TRUE)
    voxels = unpack(data_file, length, start=start, exact=True).view(kind.newbyteorder(">" if swapped else "<"))
    shape = (*size[::-1], channels) if channels > 1 else size[::-1]
    image = sitk.GetImageFromArray(voxels.astype(kind, copy=False).reshape(shape), isVector=channels > 1)
    image.SetOrigin(reader.GetOrigin())
    image.SetSpacing(reader.GetSpacing())
    image.SetDirection(reader.GetDirection())
    for key in reader.GetMetaDataKeys():
        image.SetMetaData(key, reader.GetMetaData(key).encode(errors="replace").decode())
    return image
