"""The text headers of NRRD and MetaImage files, for what ITK neither checks nor passes on."""

import re
from pathlib import Path

from regsure.errors import InputError

_LONGEST = 2**22
_NRRD_END = re.compile(rb"\n\r?\n|\Z")
_META_END = re.compile(rb"^[ \t]*ElementDataFile[ \t]*=[^\n]*\n?", re.MULTILINE)
NRRD_ENDINGS, META_ENDINGS = (".nrrd", ".nhdr"), (".mha", ".mhd")


def _states_its_dimension(header: bytes) -> bool:
    """MetaIO sizes its arrays by this field before it checks it."""
    stated = re.findall(rb"^\s*NDims\b(.*)", header, re.MULTILINE)
    return len(stated) == 1 and bool(re.fullmatch(rb"\s*=\s*[1-9]\s*", stated[0]))


def read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The fields under their names in lower case and without spaces, and where the header ends."""
    is_nrrd = path.suffix.casefold() in NRRD_ENDINGS
    with path.open("rb") as file:
        start = file.read(_LONGEST)
    end = (_NRRD_END if is_nrrd else _META_END).search(start)
    header = start[: end.end()] if end else b""
    if not header or b"\0" in header or not (is_nrrd or _states_its_dimension(header)):
        raise InputError(f"The header of {path} is truncated or damaged. Copy or export it again.")
    lines = header.decode(errors="surrogateescape").split("\n")
    entries = (line.partition(": " if is_nrrd else "=") for line in lines)
    return {name.strip().replace(" ", "").casefold(): value.strip() for name, _, value in entries}, len(header)


def detached_data(path: Path, fields: dict[str, str]) -> Path | None:
    """The one file that holds the voxels, if they do not follow the header."""
    name = fields.get("datafile") or fields.get("elementdatafile")
    return path.parent / name if name and name.casefold() != "local" else None
