"""DICOM files through pydicom. This module is also pydicom's plugin for what it decodes slowly or not at all."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import pixels, uid

from regsure.errors import InputError
from regsure.imaging.limits import refusing_damage

_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.RLELossless, *_JPEG_2000), ("imagecodecs",)
)
_SYNTAXES = {  # By whether a dataset is implicit and little endian.
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PIXEL_GROUPS = (0x0028, 0x7FE0)  # Their description, and their values.
_warning_filters = threading.RLock()  # All threads share them.


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Hides warnings about values that break the standard, since they may quote a patient's name."""
    with refusing_damage(path, "DICOM"), _warning_filters, warnings.catch_warnings(action="ignore"):
        yield


def read_dataset(source: Path, **options: Any) -> Any:
    """Also of a file without the preamble and the file meta information."""
    dataset: Any = pydicom.dcmread(source, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[dataset.original_encoding]
    return dataset


def pixel_loader(path: Path, header: Any) -> Callable[[], Any]:
    """What gives the pixels that a header has deferred, without keeping or parsing its other fields again."""
    if header.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian:
        return partial(read_dataset, path)
    fields = {tag: header.get_item(tag, keep_deferred=True) for tag in header.keys() if tag.group in _PIXEL_GROUPS}  # noqa: SIM118 (iterating would parse every value)
    return partial(_pixel_dataset, path, fields, header.file_meta, *header.original_encoding)


def _pixel_dataset(path: Path, fields: Any, file_meta: Any, implicit: bool, little_endian: bool) -> Any:
    """On a copy of the fields, in which pydicom would otherwise keep the pixels."""
    return pydicom.FileDataset(str(path), dict(fields), None, file_meta, implicit, little_endian)


def stored_frames(path: Path, load: Callable[[], Any]) -> np.ndarray:
    """(frame, row, column[, RGB]) before any rescaling. As in ITK and Slicer, a larger value is always brighter."""
    with parsing(path):
        dataset = load()
        syntax, meaning = dataset.file_meta.TransferSyntaxUID, dataset.get("PhotometricInterpretation")
        try:
            pixels.get_decoder(syntax)
        except NotImplementedError as error:
            raise InputError(
                f"{path} is compressed as {syntax.name}, which is not supported. Export it uncompressed."
            ) from error
        plugin = "regsure" if syntax in DECODER_DEPENDENCIES else ""
        if dataset.SamplesPerPixel > 1:  # Converting the colours of all frames at once takes far more memory.
            return np.stack(list(pixels.iter_pixels(dataset, decoding_plugin=plugin)))
        frames = pixels.pixel_array(dataset, decoding_plugin=plugin).reshape(-1, dataset.Rows, dataset.Columns)
        if meaning == "PALETTE COLOR":
            colours = pixels.apply_color_lut(frames, dataset)[..., :3]
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        if meaning == "MONOCHROME1":
            return -1 - frames if dataset.PixelRepresentation else np.asarray(2**dataset.BitsStored - 1 - frames)
        return frames


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(content: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return bytes(imagecodecs.dicomrle_decode(content, f"<u{runner.bits_allocated // 8}"))
    runner.set_option("planar_configuration", 0)
    if runner.transfer_syntax in _JPEG_2000:
        frame = imagecodecs.jpeg2k_decode(content)
    else:
        as_stored = "RGB" if runner.samples_per_pixel == 3 else None  # pydicom converts the colours.
        frame = imagecodecs.jpeg8_decode(content, colorspace=as_stored, outcolorspace=as_stored)
    return bytes(frame.astype(f"<u{runner.bits_allocated // 8}", copy=False))


for _syntax in DECODER_DEPENDENCIES:
    pixels.get_decoder(_syntax).add_plugin("regsure", (__name__, "decode_frame"))
