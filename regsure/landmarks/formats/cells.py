"""Coordinates from the cells of a table, whichever format the table has."""

import re

import numpy as np

from regsure.errors import InputError
from regsure.tables import GROUPED_NUMBER, Row, parse_number

UNPLACED_MARKS = {"-", "na", "n/a", "#n/a", "nan", "null", "none", "infinity", "-infinity", "inf"}
_SIGN = "[+\N{MINUS SIGN}-]?"
_HUNDREDS = re.compile(rf"{_SIGN}\d{{3}}")
# By decimal mark.
_GROUP_MARKS = {"point": ",", "comma": "."}
_WITH_GROUPS = {
    "point": re.compile(rf"{_SIGN}[1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?"),
    "comma": re.compile(rf"{_SIGN}[1-9]\d{{0,2}}(\.\d{{3}})+(,\d*)?"),
}
_CHOOSE_MARK = "Choose the decimal mark, point or comma (--decimal-mark on the command line)."
_MOST_QUOTED = 40  # Characters of a cell in a message.


def cell_at(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def number_columns(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if parse_number(cell) is not None]


def may_be_point(row: Row) -> bool:
    """A point has at least two numbers. A title or a heading may have one."""
    return len(number_columns(row)) >= 2


def lacks_value(cell: str) -> bool:
    return not cell or cell.casefold() in UNPLACED_MARKS


def coordinates(rows: list[Row], columns: list[int], separator: str, decimal_mark: str) -> np.ndarray:
    """These columns as numbers. A point with none of them is unplaced, and a point with only some is refused."""
    positions = np.full((len(rows), len(columns)), np.nan)
    placed: list[Row] = []
    for index, row in enumerate(rows):
        cells = [cell_at(row, column) for column in columns]
        values = [_number(cell, decimal_mark) for cell in cells]
        if None not in values:
            positions[index] = values
            placed.append(Row(row.line, cells))
        elif not all(map(lacks_value, cells)):
            raise InputError(f"Line {row.line} {_why_no_coordinate(cells[values.index(None)], decimal_mark)}")
    if decimal_mark == "auto":
        _require_clear_decimals(placed, separator)
    return positions


def _number(cell: str, decimal_mark: str) -> float | None:
    """Once the decimal mark is known, the other mark may group thousands, and can do nothing else."""
    if decimal_mark == "auto":
        return parse_number(cell)
    group_mark = _GROUP_MARKS[decimal_mark]
    if group_mark in cell and not _WITH_GROUPS[decimal_mark].fullmatch(cell):
        return None
    return parse_number(cell.replace(group_mark, ""))


def _why_no_coordinate(cell: str, decimal_mark: str) -> str:
    if not cell:
        return "lacks a coordinate. Write a plain number, or empty all of that point's cells."
    problem = f"has {cell[:_MOST_QUOTED]!r} where a coordinate belongs."
    if decimal_mark != "auto":
        return f"{problem} Write a number with a decimal {decimal_mark}."
    if any(pattern.fullmatch(cell) for pattern in _WITH_GROUPS.values()):
        return f"{problem} {_CHOOSE_MARK}"
    return f"{problem} Write a plain number, or empty all of that point's cells."


def _require_clear_decimals(points: list[Row], separator: str) -> None:
    """Refuse a number such as 1,234 where it may mean more than a thousand. The rows hold only coordinates."""
    for mark in ",.":
        marked = [(row.line, cell) for row in points for cell in row.cells if mark in cell]
        # One number such as 1,5 or 0,125 proves the mark to be decimal.
        if marked and all(GROUPED_NUMBER.fullmatch(cell) for _, cell in marked) and _may_group(mark, points, separator):
            line, cell = marked[0]
            raise InputError(f"In line {line}, {cell!r} may have a thousands separator. {_CHOOSE_MARK}")


def _may_group(mark: str, points: list[Row], separator: str) -> bool:
    """Whether anything speaks against three decimals, which is how many programs write their numbers."""
    if mark == "," and separator != ";":  # Only semicolons point to a country that writes decimal commas.
        return True
    if separator not in (";", "\t"):  # Where points group thousands, these separate the columns.
        return False
    columns = list(zip(*(row.cells for row in points), strict=True))
    cells = [cell for column in columns for cell in column]
    other_mark = "." if mark == "," else ","
    uses_other_mark = any(other_mark in cell for cell in cells)
    decimals_vary = any(len({mark in cell for cell in column}) > 1 for column in columns)
    has_hundreds = separator == ";" and any(_HUNDREDS.fullmatch(cell) for cell in cells)
    return uses_other_mark or decimals_vary or has_hundreds
