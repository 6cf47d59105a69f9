"""The point files that elastix reads, and the outputpoints.txt that transformix writes. Both are in LPS."""

import re

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import coordinates
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList
from regsure.tables import Row

_START = re.compile(r"\s*(?:(?P<kind>point|index)\s+)?(?P<count>\d{1,9})[ \t]*[\r\n]", re.IGNORECASE)
_TRANSFORMIX_START = re.compile(r"\s*Point\s+\d+\s*;\s*InputIndex")


def parse_elastix(text: str, options: ReadingOptions) -> PointList | None:
    """The word "point" or "index", the number of points, and one point a line. None for another format."""
    start = _START.match(text)
    if start is None:
        return None
    count = int(start["count"])
    first_line = len(text[: start.end("count")].splitlines()) + 1
    lines = text[start.end() :].splitlines()
    rows = [Row(number, line.split()) for number, line in enumerate(lines, first_line) if line.strip()]
    if len(rows) != count:
        if not start["kind"]:  # A number alone may be a table's title.
            return None
        raise InputError(f"It announces {count} points and holds {len(rows)}. It may be cut short; correct the count.")
    are_indices = (start["kind"] or "index").lower() == "index"
    return PointList(_positions(rows, options), unit="px" if are_indices else None)


def is_transformix_output(text: str) -> bool:
    return bool(_TRANSFORMIX_START.match(text))


def parse_transformix_output(text: str, options: ReadingOptions) -> PointList:
    """Each line holds a fixed point as InputPoint, and where it lies in the moving image as OutputPoint."""
    field = "OutputPoint" if options.side == "moving" else "InputPoint"
    rows = []
    for line, content in enumerate(text.splitlines(), 1):
        found = re.search(rf"{field}\s*=\s*\[([^][]*)\]", content)
        if found:
            rows.append(Row(line, found[1].split()))
        elif content.strip():
            raise InputError(f"Line {line} has no whole {field}. It may be cut short; run transformix again.")
    return PointList(_positions(rows, options))


def _positions(rows: list[Row], options: ReadingOptions) -> np.ndarray:
    dimensions = len(rows[0].cells) if rows else 3
    for row in rows:
        if len(row.cells) != dimensions or dimensions not in (2, 3):
            raise InputError(f"Line {row.line} has {len(row.cells)} values. Give every point 2, or every point 3.")
    return coordinates(rows, list(range(dimensions)), " ", options.decimal_mark)
