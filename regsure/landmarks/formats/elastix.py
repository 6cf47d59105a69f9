"""The point files of elastix: "point" or "index", the number of points, and then one point a line."""

import re

from regsure.errors import InputError
from regsure.landmarks.common.points import PointList
from regsure.landmarks.formats.cells import coordinates
from regsure.tables import Row

_START = re.compile(r"\s*(?:(?P<kind>point|index)\s+)?(?P<count>\d{1,9})[ \t]*[\r\n]", re.IGNORECASE)


def parse_elastix(text: str) -> PointList | None:
    """None for a file of another format."""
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
    dimensions = len(rows[0].cells) if rows else 3
    for row in rows:
        if len(row.cells) != dimensions or dimensions not in (2, 3):
            raise InputError(f"Line {row.line} has {len(row.cells)} values. Give every point 2, or every point 3.")
    are_indices = (start["kind"] or "index").lower() == "index"
    return PointList(coordinates(rows, list(range(dimensions)), " "), unit="px" if are_indices else None)
