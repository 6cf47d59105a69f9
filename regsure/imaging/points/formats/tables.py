"""Points from a table that a spreadsheet, ImageJ or a person wrote, with or without a header."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import (
    UNPLACED_MARKS,
    cell_at,
    coordinates,
    lacks_value,
    may_be_point,
    number_columns,
)
from regsure.imaging.points.formats.columns import Columns, read_header, unit_named
from regsure.imaging.points.formats.headerless import guess_columns
from regsure.imaging.points.formats.notes import UNIT, says_indices, says_ras, stated
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList, from_ras
from regsure.tables import Row, Table, parse_number

_TABLE_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt", ".xls")  # ImageJ gives its text tables the last.
_SUMMARIES = {"mean", "average", "total", "sum"}  # ImageJ and spreadsheets add such rows below the points.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # But not a spreadsheet's error value.
# How meshes and other programs' point files begin or count their points, whatever the file is called.
_FOREIGN_LINE = re.compile(
    r"#!|# ?(vtk|amiramesh|avizo)|<|(ply|off)$|version\b|lm3? ?=|(n_?|num_?|number_?)(points|positions)|points \d",
    re.IGNORECASE,
)
_HEADER_WITHIN = 100  # Rows from the top.
_SUMMARY_WITHIN = 5  # Rows from the bottom.


@dataclass(frozen=True)
class _PointRows:
    """The part of a table that holds the points, and what its columns mean."""

    rows: list[Row]
    columns: Columns
    header: Row | None


def parse_spreadsheet(table: Table, options: ReadingOptions, suffix: str) -> PointList:
    """`suffix` is that of the file's name, in lower case."""
    body = _rows_below_header(table, options.side) or _rows_without_header(table)
    rows, columns = body.rows, body.columns
    titles = _titles_and_comments(table, body)

    unit = columns.unit or unit_named(stated(UNIT, titles, body.header, rows))
    if unit is None and says_indices(titles, body.header, rows):
        unit = "px"
    ras = unit != "px" and _is_in_ras(body, titles, options, suffix)

    if 0 in columns.axes:
        rows = _without_footnote(rows)
    positions = coordinates(rows, columns.axes, table.separator, options.decimal_mark)
    if columns.defined is not None:
        undefined = [cell_at(row, columns.defined).casefold() in ("0", "false") for row in rows]
        positions[undefined] = np.nan
    labels = () if columns.label is None else tuple(cell_at(row, columns.label) for row in rows)
    return PointList(from_ras(positions) if ras else positions, labels, unit)


def _is_in_ras(body: _PointRows, titles: list[Row], options: ReadingOptions, suffix: str) -> bool:
    """As the headings say, else the notes, else the user. Only a plain table is in LPS without anyone saying so."""
    if body.columns.ras is not None:
        return body.columns.ras
    noted = says_ras(titles, body.header, body.rows, options)
    if noted is not None:
        return noted
    if body.header is None and suffix not in _TABLE_SUFFIXES:
        return options.stated_ras(f"RegSure does not know the format {suffix}, nor therefore its coordinate system.")
    if body.header is None and any(_FOREIGN_LINE.match(" ".join(row.cells)) for row in titles):
        return options.stated_ras("Its first lines are of a format whose coordinate system RegSure does not know.")
    return options.coordinates == "RAS"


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
    while first > 0 and (_is_unplaced(rows[first - 1], columns) or _is_spoilt_point(rows[first - 1], columns)):
        first -= 1
    return _PointRows(rows[first:], columns, None)


def _titles_and_comments(table: Table, body: _PointRows) -> list[Row]:
    """The rows that may state a coordinate system or a unit: titles, comments and footnotes."""
    start = (body.header or body.rows[0]).line
    end = max((row.line for row in body.rows if may_be_point(row)), default=start)
    return [
        row
        for row in table.rows
        if row.line < start or (not may_be_point(row) and (row.line > end or row.cells[0].startswith("#")))
    ]


def _without_comments_and_summary(rows: list[Row]) -> list[Row]:
    # A row that starts with '#' is a comment, unless that is how every point is numbered.
    if any(may_be_point(row) and not _COMMENT.match(row.cells[0]) for row in rows):
        rows = [row for row in rows if not _COMMENT.match(row.cells[0])]
    above_summary = takewhile(lambda row: not _is_summary(row), rows[-_SUMMARY_WITHIN:])
    return rows[:-_SUMMARY_WITHIN] + list(above_summary)


def _without_footnote(rows: list[Row]) -> list[Row]:
    """For a table with no labels in front, where a row of words below the last point is no unplaced point."""
    after_points = max((index + 1 for index, row in enumerate(rows) if may_be_point(row)), default=len(rows))
    if after_points == len(rows):
        return rows
    cells = rows[after_points].cells
    is_prose = cells[0][:1].isalpha() and not lacks_value(cells[0]) and not re.search(r"\d", "".join(cells))
    return rows[:after_points] if is_prose else rows


def _is_summary(row: Row) -> bool:
    return any(cell.casefold() in _SUMMARIES for cell in row.cells[:2])


def _is_unplaced(row: Row, columns: Columns) -> bool:
    return all(cell_at(row, axis).casefold() in UNPLACED_MARKS for axis in columns.axes)


def _is_spoilt_point(row: Row, columns: Columns) -> bool:
    """A first point with a bad cell must be refused. Skipped as a title, it would shift every pair."""
    cells = [cell_at(row, axis) for axis in columns.axes]
    if any(parse_number(cell) is not None for cell in cells):
        return all(lacks_value(cell) or cell.startswith("#") or re.search(r"\d", cell) for cell in cells)
    return all(re.match(r"\W?\d", cell) for cell in cells)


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
