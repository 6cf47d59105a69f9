"""The text headers of NRRD and MetaImage files, for what ITK neither checks nor passes on."""

import re
from pathlib import Path

from regsure.errors import InputError

_LONGEST = 2**22
_NRRD_END = re.compile(rb"\n\r?\n|\Z")
_META_END = re.compile(rb"^[ \t]*ElementDataFile[ \t]*=[^\n]*\n?", re.MULTILINE)
NRRD_ENDINGS, META_ENDINGS = (".nrrd", ".nhdr"), (".mha", ".mhd")


def read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The fields under their names in lower case and without spaces, and where the header ends."""
    is_nrrd = path.suffix.casefold() in NRRD_ENDINGS
    with path.open("rb") as file:
        start = file.read(_LONGEST)
    end = (_NRRD_END if is_nrrd else _META_END).search(start)
    if not end or b"\0" in start[: end.end()]:
        raise InputError(f"The header of {path} is truncated or damaged. Copy or export it again.")
    lines = start[: end.end()].decode(errors="surrogateescape").split("\n")
    entries = (line.partition(": " if is_nrrd else "=") for line in lines)
    return {name.strip().replace(" ", "").casefold(): value.strip() for name, _, value in entries}, end.end()


def detached_data(path: Path, fields: dict[str, str]) -> Path | None:
    """The one file that holds the voxels, if they do not follow the header."""
    name = fields.get("datafile") or fields.get("elementdatafile")
    return path.parent / name if name and name.casefold() != "local" else None
