"""MNI .tag: one or two RAS points a line, the fixed one first, then three optional numbers and an optional label."""

import re

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import coordinates
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList, from_ras
from regsure.tables import Row, parse_number

_TITLE = "mni tag point file"
_LINE = re.compile(r'(?P<values>[^"%#]*)(?:"(?P<label>[^"]*)"(?P<after>[^%#]*))?')  # % and # start a comment.
_VOLUMES = re.compile(r"volumes\s*=\s*([12])\s*;", re.IGNORECASE)
_KEYWORD = re.compile(rf"^(points\s*=|{_TITLE})", re.IGNORECASE)
_OPTIONAL_NUMBERS = 3  # A weight, a structure and a patient.


def is_mni_tag(text: str) -> bool:
    return text.lstrip()[: len(_TITLE)].casefold() == _TITLE


def parse_mni_tag(text: str, options: ReadingOptions) -> PointList:
    volumes = 1
    rows, labels = [], []
    has_ended = False
    for line, content in enumerate(text.splitlines(), 1):
        parts = _LINE.match(content)
        assert parts is not None  # Every part is optional.
        values = parts["values"].strip()
        stated_volumes = _VOLUMES.fullmatch(values)
        if stated_volumes:
            volumes = int(stated_volumes[1])
            continue
        if ";" in values + (parts["after"] or ""):
            has_ended = True
        cells = _KEYWORD.sub("", values).replace(";", " ").split()
        if not cells:
            continue
        count = 3 * volumes
        unquoted_label = cells.pop() if len(cells) > count and parse_number(cells[-1]) is None else ""
        if len(cells) not in (count, count + _OPTIONAL_NUMBERS):
            raise InputError(f"Line {line} does not hold the {count} coordinates of a tag. Correct it.")
        rows.append(Row(line, cells))
        labels.append(parts["label"] or unquoted_label)
    if not has_ended:
        raise InputError("Its points do not end with a semicolon, so it may be cut short. Save it again.")
    columns = [3, 4, 5] if options.side == "moving" and volumes == 2 else [0, 1, 2]
    return PointList(from_ras(coordinates(rows, columns, " ", options.decimal_mark)), tuple(labels), "mm")
