"""Points from a table that a spreadsheet, ImageJ or a person wrote, with or without a header."""

import re
from dataclasses import replace
from itertools import takewhile, zip_longest

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.common.points import PointList, from_ras
from regsure.landmarks.formats.columns import Columns, read_header, unit_named
from regsure.landmarks.formats.notes import UNIT, says_ras, stated
from regsure.tables import Row, Table, column_key, parse_number

_UNPLACED = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "infinity", "-infinity", "inf"}
_SUMMARIES = {"mean", "average", "total", "sum"}  # ImageJ and spreadsheets add such rows below the points.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # But not a spreadsheet's error value.
_ROWS_FIRST = re.compile(r"rows?|r|\w+_0")  # As in scikit-image, whose first coordinate is y.
_HEADER_WITHIN = 100  # Rows from the top.
_SUMMARY_WITHIN = 5  # Rows from the bottom.
_ADD_HEADER = "Add a header row that calls the coordinates x, y and, in 3D, z."


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _count_numbers(row: Row) -> int:
    return sum(parse_number(cell) is not None for cell in row.cells)


def coordinates(rows: list[Row], columns: list[int], separator: str) -> np.ndarray:
    """These columns as numbers. A point with none of them is unplaced, and a point with only some is refused."""
    positions = np.full((len(rows), len(columns)), np.nan)
    written: list[tuple[int, str]] = []
    for position, row in zip(positions, rows, strict=True):
        cells = [_cell(row, column) for column in columns]
        values = [parse_number(cell) for cell in cells]
        if None not in values:
            position[:] = values
            written += [(row.line, cell) for cell in cells]
        elif not all(cell.casefold() in _UNPLACED for cell in cells):
            cell = cells[values.index(None)]
            problem = f"has {cell[:40]!r} where a coordinate belongs" if cell else "lacks a coordinate"
            raise InputError(f"Line {row.line} {problem}. Write a plain number, or empty all of that point's cells.")
    _require_clear_decimals(written, separator)
    return positions


def _require_clear_decimals(written: list[tuple[int, str]], separator: str) -> None:
    """Refuse a number such as 1,234 where the rest of the file suggests that it means a thousand and more."""
    marked = {mark: [(line, cell) for line, cell in written if mark in cell] for mark in ",."}
    has_hundreds = any(len(cell.lstrip("+-")) == 3 and cell.lstrip("+-").isdecimal() for _, cell in written)
    for mark, other in (",.", ".,"):
        grouped = [(line, cell) for line, cell in marked[mark] if _GROUPED.fullmatch(cell)]
        could_group = mark == "," or separator == ";"
        if could_group and grouped and len(grouped) == len(marked[mark]) and (marked[other] or has_hundreds):
            line, cell = grouped[0]
            raise InputError(f"In line {line}, {cell!r} may have a thousands separator. Write the numbers without.")


def parse_spreadsheet(table: Table, side: str) -> PointList:
    header = next(
        (
            (index, columns)
            for index, row in enumerate(table.rows[:_HEADER_WITHIN])
            if _count_numbers(row) < 2 and (columns := read_header(row.cells, side))
        ),
        None,
    )
    rows = table.rows[header[0] + 1 :] if header else table.rows
    rows = _without_comments_and_summary(rows)
    if header:
        heading, columns = table.rows[header[0]], header[1]
        rows = [row for row in rows if row.cells != heading.cells]
        if rows and not _count_numbers(rows[0]):  # Perhaps a row of units.
            both = [" ".join(cells) for cells in zip_longest(heading.cells, rows[0].cells, fillvalue="")]
            joined = read_header(both, side)
            if joined and joined.unit and joined.axes == columns.axes and any(_cell(rows[0], a) for a in joined.axes):
                columns, rows = replace(columns, unit=joined.unit), rows[1:]
            elif columns.label is not None and not "".join(rows[0].cells).strip("-"):  # No units, or a rule.
                rows = rows[1:]
        _require_as_headed(rows, heading, columns)
    else:
        first = next((index for index, row in enumerate(rows) if _count_numbers(row) > 1), None)
        if first is None:
            raise InputError("It has no rows with two or three coordinates. Check that it is a point file.")
        columns = _guess_columns(rows[first:], rows[first - 1] if first else Row(0, []))
        unplaced = takewhile(lambda row: _is_unplaced(row, columns), reversed(rows[:first]))
        rows = rows[first - len(list(unplaced)) :]
    positions = coordinates(rows, columns.axes, table.separator)
    if columns.defined is not None:
        positions[[_cell(row, columns.defined).casefold() in ("0", "false") for row in rows]] = np.nan
    labels = () if columns.label is None else tuple(_cell(row, columns.label) for row in rows)
    named = table.rows[header[0]] if header else None
    start = (named or (rows or table.rows)[0]).line
    titles = [row for row in table.rows if row.line < start or (row.cells[0][:1] == "#" and _count_numbers(row) < 2)]
    ras = says_ras(titles, named, rows) if columns.ras is None else columns.ras
    unit = columns.unit or unit_named(stated(UNIT, titles, named, rows))
    return PointList(from_ras(positions) if ras else positions, labels, unit)


def _without_comments_and_summary(rows: list[Row]) -> list[Row]:
    # A row that starts with '#' is a comment, unless that is how every point is numbered.
    if any(_count_numbers(row) > 1 and not _COMMENT.match(row.cells[0]) for row in rows):
        rows = [row for row in rows if not _COMMENT.match(row.cells[0])]
    above_summary = takewhile(
        lambda row: not any(cell.casefold() in _SUMMARIES for cell in row.cells[:2]), rows[-_SUMMARY_WITHIN:]
    )
    return rows[:-_SUMMARY_WITHIN] + list(above_summary)


def _is_unplaced(row: Row, columns: Columns) -> bool:
    return all(_cell(row, axis).casefold() in _UNPLACED - {""} for axis in columns.axes)


def _require_as_headed(rows: list[Row], header: Row, columns: Columns) -> None:
    for row in rows:
        if any(parse_number(cell) is not None for cell in row.cells[len(header.cells) :]):
            raise InputError(
                f"Line {row.line} has more values than the header has names. Name every column, and if commas are "
                "decimal marks, separate the columns with semicolons."
            )
    if columns.maybe_z is not None and len({_cell(row, columns.maybe_z) for row in rows} - {""}) > 1:
        raise InputError(
            f"The points differ in the column {header.cells[columns.maybe_z]!r}. If that is their third coordinate, "
            "put it in the unit of x and y and call it z. If not, remove it."
        )


def _guess_columns(rows: list[Row], above: Row) -> Columns:
    """Without a header: two or three adjacent columns of numbers, perhaps with row numbers and labels."""
    full = [row for row in rows if _count_numbers(row) > 1]
    layouts = [[i for i, cell in enumerate(row.cells) if parse_number(cell) is not None] for row in full]
    numeric = sorted(set.intersection(*map(set, layouts)))
    for row, layout in zip(full, layouts, strict=True):
        if [column for column in layout if column] != [column for column in layouts[0] if column]:
            raise InputError(f"Lines {full[0].line} and {row.line} have different columns of numbers. {_ADD_HEADER}")
    unlike = [row for row, layout in zip(full, layouts, strict=True) if layout[0]]
    if 0 < len(unlike) <= len(full) / 2:  # A few labels may be numbers, but most being so suggests a coordinate.
        raise InputError(f"Line {unlike[0].line} does not start with a number, as the others do. {_ADD_HEADER}")
    words = [cell for cell in above.cells if cell.casefold() not in _UNPLACED and parse_number(cell) is None]
    unfamiliar = len(words) > 2 or any(_ROWS_FIRST.fullmatch(column_key(word)) for word in words)
    if unfamiliar and len(above.cells) == len(full[0].cells):
        raise InputError(f"The headings in line {above.line} do not name the coordinates. Call them x, y and z.")
    label = next((column for column in range(len(full[0].cells)) if column not in numeric), None)
    if len(numeric) > 2:
        values = coordinates(full, numeric[:1], "\t")[:, 0]
        counting = len(values) > 2 and np.all(values % 1 == 0) and np.all((values >= 0) & (values <= 2 * len(rows)))
        if counting and len(set(values)) == len(values):
            if len(numeric) == 3 and not (values[0] <= 1 and np.all(np.diff(values) == 1)):
                raise InputError(f"Its first column may be a coordinate or the points' numbers. {_ADD_HEADER}")
            label, numeric = numeric[0] if label is None else label, numeric[1:]
    if len(numeric) not in (2, 3) or numeric[-1] - numeric[0] >= len(numeric):
        raise InputError(f"It is not clear which of its columns are the coordinates. {_ADD_HEADER}")
    return Columns(numeric, label)
