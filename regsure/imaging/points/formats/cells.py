"""Coordinates from the cells of a table, whichever format the table has."""

import re

import numpy as np

from regsure.errors import InputError
from regsure.tables import Row, parse_number, require_clear_decimals

UNPLACED_MARKS = {"-", "na", "n/a", "#n/a", "nan", "null", "none", "infinity", "-infinity", "inf"}
_SIGN = "[+\N{MINUS SIGN}-]?"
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
        require_clear_decimals(placed, separator, _CHOOSE_MARK)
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
