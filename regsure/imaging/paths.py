"""What a path names: a format, and perhaps structures inside the file. Needs only the standard library."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
_ROOT = re.compile(r"""(?<![^\s"'(\[=,;>])(?:[A-Za-z]:[\\/]+|\\\\+|/+)(?=[^\s\\/>])""")
_SEPARATOR = re.compile(r"[\\/]+")
# A folder that is not on this computer, as far as a sentence shows where its name ends.
_NAMED_FOLDER = re.compile(r"""(?:(?![.:;] | [\\/(]|\.[a-z]\w{1,3}\b[^\\/])[^\\/"<\n])+[\\/]+""")
_LONGEST_PATH = 4096


def ending_of(path: Path) -> str:
    """In lower case, if it is a format's."""
    found = re.search(r"\.\w+(\.gz)?$", path.name.lower())
    return found[0] if found and found[0] in _FORMATS else ""


def format_of(path: Path) -> str:
    return _FORMATS.get(ending_of(path), "dicom")


def holds_points(path: Path) -> bool:
    return path.suffix.casefold() in POINT_ENDINGS and not path.is_dir()


def gradient_files(path: Path) -> list[Path]:
    """The diffusion directions beside an image and then any b-values, as BIDS or FSL names them."""
    stem = path.name[: len(path.name) - len(ending_of(path))]
    patterns = [(f"{stem}.bvec", f"{stem}.bval"), (f"{stem}.bvecs", f"{stem}.bvals")]
    for directions, strengths in [*patterns, ("bvecs", "bvals")] if stem == "data" else patterns:
        if (path.parent / directions).is_file():
            return [file for name in (directions, strengths) if (file := path.parent / name).is_file()]
    return []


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


def _name_start(text: str, root: re.Match[str]) -> int:
    """Where the last part of the path that begins with `root` starts."""
    start = root.end()
    for separator in _SEPARATOR.finditer(text, start, start + _LONGEST_PATH):
        if os.path.isdir(text[root.start() : separator.start()]):  # noqa: PTH112 (Path's raises on an overlong name)
            start = separator.end()
    while folder := _NAMED_FOLDER.match(text, start):
        start = folder.end()
    return start


def without_folders(text: str) -> str:
    """The text with each full path cut down to its last part."""
    position = 0
    while root := _ROOT.search(text, position):
        start, position = _name_start(text, root), root.start() + 1
        if start > root.end():  # Else it has no folder, and may be no path.
            text = text[: root.start()] + text[start:]
    return text


def all_without_folders(value: Any) -> Any:
    """A value of a header or a record, with all the text in it cut down by `without_folders`."""
    if isinstance(value, list):
        return [all_without_folders(item) for item in value]
    if isinstance(value, dict):
        return {key: all_without_folders(item) for key, item in value.items()}
    return text if isinstance(value, str) and (text := without_folders(value)) != value else value
