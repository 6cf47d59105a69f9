"""The DICOM images in a folder, with only the fields that sort and place them."""

import math
import mmap
import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.itk_errors import itk_errors

MAX_FILES = 100_000
MODALITY_TAG = "0008|0060"
_TAGS = {
    "image_type": "0008|0008",
    "kind": "0008|0016",
    "instance": "0008|0018",
    "clock": "0008|0032",
    "modality": MODALITY_TAG,
    "description": "0008|103e",
    "echo": "0018|0086",
    "slice_distance": "0018|0088",
    "trigger": "0018|1060",
    "frame_time": "0018|1063",
    "frame_times": "0018|1065",
    "series": "0020|000e",
    "series_number": "0020|0011",
    "acquisition": "0020|0012",
    "instance_number": "0020|0013",
    "phase": "0020|0100",
    "samples": "0028|0002",
    "frames": "0028|0008",
    "pixel_spacing": "0028|0030",
    "bits": "0028|0100",
}
_PIXEL_DATA = rb"\xe0\x7f\x10\x00(?:O[BW]\x00\x00)?"
_TAKES_LESS_ROOM = re.compile(rb"1\.2\.840\.10008\.1\.2\.1\.99|YBR_\w+_422")  # Deflated, or with half the colour.
_OPEN_LENGTH, _END_OF_FRAGMENTS = b"\xff" * 4, b"\xfe\xff\xdd\xe0\0\0\0\0"


@dataclass(frozen=True)
class DicomFile:
    """A file, or one frame of an enhanced file."""

    path: Path
    tags: dict[str, str]
    size: tuple[int, ...]
    channels: int
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]
    frame: int | None = None
    scale: tuple[float, float] = (1.0, 0.0)  # The slope and intercept of a frame.

    def number(self, tag: str) -> float | None:
        try:
            return float(self.tags[tag])
        except ValueError:
            return None


def dicom_reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    return reader


def _pixels_are_whole(file: DicomFile) -> bool:
    """GDCM fills up pixel data that stops short."""
    length = math.prod(file.size) * int(file.number("samples") or 1) * int(file.number("bits") or 0) // 8
    stated = ((length + length % 2) % 2**32).to_bytes(4, "little")
    with file.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        element = re.search(_PIXEL_DATA + b"(%b|%b)" % (re.escape(stated), _OPEN_LENGTH), content)
        if not element:
            return length <= len(content) or bool(_TAKES_LESS_ROOM.search(content))
        if element[1] == _OPEN_LENGTH:
            return content.rfind(_END_OF_FRAGMENTS, element.end()) > 0
        return element.end() + length <= len(content)


def read_header(path: Path) -> DicomFile | None:
    """The header of a DICOM image, or None for any other file."""
    with path.open("rb") as stream:
        marked = stream.read(132).endswith(b"DICM")
    try:
        with itk_errors("", ""):
            # GDCM's reader may abort the process on a file that is not DICOM.
            if not marked and sitk.ImageFileReader.GetImageIOFromFileName(str(path)) != "GDCMImageIO":
                return None
            reader = dicom_reader(path)
            reader.ReadImageInformation()
    except InputError:
        return None
    texts = {name: reader.GetMetaData(tag) if reader.HasMetaDataKey(tag) else "" for name, tag in _TAGS.items()}
    tags = {name: "".join(filter(str.isprintable, text)).strip() for name, text in texts.items()}
    place = reader.GetOrigin(), reader.GetSpacing(), reader.GetDirection()
    file = DicomFile(path, tags, reader.GetSize(), reader.GetNumberOfComponents(), *place)
    return file if _pixels_are_whole(file) else None


def _name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, ".dcm" if path.suffix.casefold() == ".dcm" else re.sub(r"\d+", "0", path.name)


def _refuse_damaged(unreadable: list[Path], files: list[DicomFile]) -> None:
    """Refuse a file that starts, or is named, like the images beside it. At a series' end it would leave no gap."""
    kinds = {(file.path.parent, file.tags["kind"].encode()) for file in files if file.tags["kind"]}
    patterns = {_name_pattern(file.path) for file in files}
    for path in unreadable:
        start = b""
        if path.exists():  # A link may lead nowhere.
            with path.open("rb") as stream:
                start = stream.read(256)
        # One kind's number may begin another's, as that of an MR image begins that of an RT structure set.
        same_kind = any((path.parent, number) in kinds for number in re.findall(rb"[\d.]+", start))
        if same_kind or (len(start) < 256 and _name_pattern(path) in patterns):
            raise InputError(f"The DICOM file {path} is truncated or damaged. Copy or export the series again.")


def scan_folder(folder: Path) -> list[DicomFile]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if not name.startswith("."))
    paths = sorted(islice(found, MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Choose the folder of one study or series.")
    dead_links = [path for path in paths if not path.exists()]
    headers = {path: read_header(path) for path in paths if path.is_file()} | dict.fromkeys(dead_links)
    files = [file for file in headers.values() if file]
    _refuse_damaged([path for path, file in headers.items() if not file], files)
    return list({(file.tags["instance"] or file.path, file.origin): file for file in files}.values())  # No copies.
