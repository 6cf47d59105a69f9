"""Points from a table that a spreadsheet, ImageJ or a person wrote, with or without a header."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.common.points import PointList, from_ras
from regsure.landmarks.formats.cells import UNPLACED_MARKS, cell_at, coordinates, may_be_point, number_columns
from regsure.landmarks.formats.columns import Columns, read_header, unit_named
from regsure.landmarks.formats.headerless import guess_columns
from regsure.landmarks.formats.notes import UNIT, says_ras, stated
from regsure.tables import Row, Table

_SUMMARIES = {"mean", "average", "total", "sum"}  # ImageJ and spreadsheets add such rows below the points.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # But not a spreadsheet's error value.
_HEADER_WITHIN = 100  # Rows from the top.
_SUMMARY_WITHIN = 5  # Rows from the bottom.


@dataclass(frozen=True)
class _PointRows:
    """The part of a table that holds the points, and what its columns mean."""

    rows: list[Row]
    columns: Columns
    header: Row | None


def parse_spreadsheet(table: Table, side: str) -> PointList:
    body = _rows_below_header(table, side) or _rows_without_header(table)
    rows, columns = body.rows, body.columns

    positions = coordinates(rows, columns.axes, table.separator)
    if columns.defined is not None:
        undefined = [cell_at(row, columns.defined).casefold() in ("0", "false") for row in rows]
        positions[undefined] = np.nan
    labels = () if columns.label is None else tuple(cell_at(row, columns.label) for row in rows)

    titles = _titles_and_comments(table, body)
    ras = says_ras(titles, body.header, rows) if columns.ras is None else columns.ras
    unit = columns.unit or unit_named(stated(UNIT, titles, body.header, rows))
    return PointList(from_ras(positions) if ras else positions, labels, unit)


def _rows_below_header(table: Table, side: str) -> _PointRows | None:
    """None if no row names the coordinates."""
    for index, header in enumerate(table.rows[:_HEADER_WITHIN]):
        columns = None if may_be_point(header) else read_header(header.cells, side)
        if columns is None:
            continue
        rows = _without_comments_and_summary(table.rows[index + 1 :])
        rows = [row for row in rows if row.cells != header.cells]  # Joined files repeat their header.
        if rows and not number_columns(rows[0]):
            unit = _unit_in_row(rows[0], header, columns, side)
            is_rule = columns.label is not None and not "".join(rows[0].cells).strip("-")
            if unit:
                columns = replace(columns, unit=unit)
            if unit or is_rule:
                rows = rows[1:]
        _require_as_headed(rows, header, columns)
        return _PointRows(rows, columns, header)
    return None


def _unit_in_row(row: Row, header: Row, columns: Columns, side: str) -> str | None:
    """The unit of the coordinates, if this row continues the header with their units."""
    headings = [" ".join(cells) for cells in zip_longest(header.cells, row.cells, fillvalue="")]
    joined = read_header(headings, side)
    if joined is None or joined.axes != columns.axes or not any(cell_at(row, axis) for axis in columns.axes):
        return None
    return joined.unit


def _rows_without_header(table: Table) -> _PointRows:
    rows = _without_comments_and_summary(table.rows)
    first = next((index for index, row in enumerate(rows) if may_be_point(row)), None)
    if first is None:
        raise InputError("It has no rows with two or three coordinates. Check that it is a point file.")
    columns = guess_columns(rows[first:], above=rows[first - 1] if first else None)
    while first > 0 and _is_unplaced(rows[first - 1], columns):
        first -= 1
    return _PointRows(rows[first:], columns, None)


def _titles_and_comments(table: Table, body: _PointRows) -> list[Row]:
    """The rows that may state a coordinate system or a unit."""
    start = (body.header or body.rows[0]).line
    return [row for row in table.rows if row.line < start or (row.cells[0].startswith("#") and not may_be_point(row))]


def _without_comments_and_summary(rows: list[Row]) -> list[Row]:
    # A row that starts with '#' is a comment, unless that is how every point is numbered.
    if any(may_be_point(row) and not _COMMENT.match(row.cells[0]) for row in rows):
        rows = [row for row in rows if not _COMMENT.match(row.cells[0])]
    above_summary = takewhile(lambda row: not _is_summary(row), rows[-_SUMMARY_WITHIN:])
    return rows[:-_SUMMARY_WITHIN] + list(above_summary)


def _is_summary(row: Row) -> bool:
    return any(cell.casefold() in _SUMMARIES for cell in row.cells[:2])


def _is_unplaced(row: Row, columns: Columns) -> bool:
    return all(cell_at(row, axis).casefold() in UNPLACED_MARKS for axis in columns.axes)


def _require_as_headed(rows: list[Row], header: Row, columns: Columns) -> None:
    width = len(header.cells)
    for row in rows:
        if len(row.cells) > width and any(column >= width for column in number_columns(row)):
            raise InputError(
                f"Line {row.line} has more values than the header has names. Name every column, and if commas are "
                "decimal marks, separate the columns with semicolons."
            )
    if columns.maybe_z is not None and len({cell_at(row, columns.maybe_z) for row in rows} - {""}) > 1:
        raise InputError(
            f"The points differ in the column {header.cells[columns.maybe_z]!r}. If that is their third coordinate, "
            "put it in the unit of x and y and call it z. If not, remove it."
        )
