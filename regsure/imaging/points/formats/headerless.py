"""Which columns are the coordinates of a table that has no header."""

import re

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import lacks_value, may_be_point, number_columns
from regsure.imaging.points.formats.columns import Columns
from regsure.tables import Row, column_key, parse_number

_ROWS_FIRST = re.compile(r"rows?|r|\w+_0")  # As in scikit-image, whose first coordinate is y.
_MOST_TITLE_WORDS = 2  # More cells of text, above as many columns, are headings.
_LARGEST_POINT_NUMBER = 2  # Times the number of rows, which allows for deleted points.
_ADD_HEADER = "Add a header row that calls the coordinates x, y and, in 3D, z."


def guess_columns(rows: list[Row], above: Row | None) -> Columns:
    """Two or three adjacent columns of numbers, perhaps with row numbers and labels. `above` precedes the rows."""
    points = [row for row in rows if may_be_point(row)]
    numeric = _shared_number_columns(points)
    width = len(points[0].cells)
    if above is not None:
        _require_no_headings(above, width)
    label = next((column for column in range(width) if column not in numeric), None)
    if len(numeric) > 2 and _starts_with_point_numbers(points, numeric, len(rows)):
        if label is None:
            label = numeric[0]
        numeric = numeric[1:]
    if len(numeric) not in (2, 3) or np.any(np.diff(numeric) > 1):
        raise InputError(f"It is not clear which of its columns are the coordinates. {_ADD_HEADER}")
    return Columns(numeric, label)


def _shared_number_columns(points: list[Row]) -> list[int]:
    """The columns that hold a number in every row. Only the first, which may hold labels, may vary."""
    layouts = [set(number_columns(row)) for row in points]
    for row, layout in zip(points, layouts, strict=True):
        if layout - {0} != layouts[0] - {0}:
            raise InputError(f"Lines {points[0].line} and {row.line} have different columns of numbers. {_ADD_HEADER}")
    start_with_text = [row for row, layout in zip(points, layouts, strict=True) if 0 not in layout]
    # A few labels may be numbers, but most being so suggests a coordinate.
    if start_with_text and len(start_with_text) <= len(points) / 2:
        line = start_with_text[0].line
        raise InputError(f"Line {line} does not start with a number, as the others do. {_ADD_HEADER}")
    return sorted(set.intersection(*layouts))


def _require_no_headings(above: Row, width: int) -> None:
    """Headings that we do not know may put the axes in another order."""
    words = [cell for cell in above.cells if not lacks_value(cell) and parse_number(cell) is None]
    like_headings = len(words) > _MOST_TITLE_WORDS or any(_ROWS_FIRST.fullmatch(column_key(word)) for word in words)
    if like_headings and len(above.cells) == width:
        raise InputError(f"The headings in line {above.line} do not name the coordinates. Call them x, y and z.")


def _starts_with_point_numbers(points: list[Row], numeric: list[int], row_count: int) -> bool:
    values = np.array([parse_number(row.cells[numeric[0]]) for row in points], dtype=float)
    if len(values) <= 2 or np.any(values % 1 != 0) or values.min() < 0 or len(set(values)) < len(values):
        return False
    consecutive = np.all(np.diff(values) == 1)
    if not consecutive and values.max() > _LARGEST_POINT_NUMBER * row_count:
        return False
    counts_up = consecutive and values[0] <= 1
    if len(numeric) == 3 and not counts_up:
        raise InputError(f"Its first column may be a coordinate or the points' numbers. {_ADD_HEADER}")
    return True
