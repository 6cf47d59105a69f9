"""What a path names: a format, and perhaps structures inside the file. Needs only the standard library."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

NAME_MARK = "#"
# ITK reads more formats, but fills up a truncated file of those without a word. DICOM files have any name.
_ENDINGS = {
    "nrrd": (".nrrd", ".nhdr"),
    "nifti": (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz", ".mgh", ".mgz"),
    "metaimage": (".mha", ".mhd"),
    "tiff": (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk"),
    "picture": (".png", ".jpg", ".jpeg", ".bmp"),
    "npy": (".npy",),
}
POINT_ENDINGS = (".json", ".fcsv", ".csv", ".tsv", ".txt", ".tag", ".pts")
_FORMATS = {ending: name for name, endings in _ENDINGS.items() for ending in endings}
_DICOM_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # With which a file without the preamble starts.


def ending_of(path: Path) -> str:
    """In lower case, if it is a format's."""
    found = re.search(r"\.\w+(\.gz)?$", path.name.lower())
    return found[0] if found and found[0] in _FORMATS else ""


def format_of(path: Path) -> str:
    return _FORMATS.get(ending_of(path), "dicom")


def holds_points(path: Path) -> bool:
    return path.suffix.casefold() in POINT_ENDINGS and not path.is_dir()


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start.startswith(_DICOM_GROUPS) and b"\0" in start[2:4] and len(start) == 132)


def files_under(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if not name.startswith("."))


def split_names(source: str | os.PathLike[str]) -> tuple[Path, str]:
    """`rs.dcm#GTV` as the file and what follows the mark. A path that exists is never split."""
    text = os.fspath(source)
    if not os.path.exists(text):  # noqa: PTH110 (Path's raises on an overlong or forbidden path)
        for mark in (index for index, letter in enumerate(text) if letter == NAME_MARK):
            if os.path.isfile(text[:mark]):  # noqa: PTH113
                return Path(text[:mark]), text[mark + 1 :]
    return Path(text), ""
