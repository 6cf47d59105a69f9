"""Coordinates from the cells of a table, whichever format the table has."""

import re

import numpy as np

from regsure.errors import InputError
from regsure.tables import Row, parse_number

UNPLACED_MARKS = {"-", "na", "n/a", "#n/a", "nan", "null", "none", "infinity", "-infinity", "inf"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # Such as 1,234: a fraction, or a thousand and more.
_HUNDREDS = re.compile(r"[+-]?\d{3}")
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


def coordinates(rows: list[Row], columns: list[int], separator: str) -> np.ndarray:
    """These columns as numbers. A point with none of them is unplaced, and a point with only some is refused."""
    positions = np.full((len(rows), len(columns)), np.nan)
    written: list[tuple[int, str]] = []
    for index, row in enumerate(rows):
        cells = [cell_at(row, column) for column in columns]
        values = [parse_number(cell) for cell in cells]
        if None not in values:
            positions[index] = values
            written += [(row.line, cell) for cell in cells]
        elif not all(map(lacks_value, cells)):
            cell = cells[values.index(None)]
            problem = f"has {cell[:_MOST_QUOTED]!r} where a coordinate belongs" if cell else "lacks a coordinate"
            raise InputError(f"Line {row.line} {problem}. Write a plain number, or empty all of that point's cells.")
    _require_clear_decimals(written, separator)
    return positions


def _require_clear_decimals(written: list[tuple[int, str]], separator: str) -> None:
    """Refuse a number such as 1,234 where the rest of the file suggests that it means a thousand and more.

    `written` holds the line and the text of every coordinate.
    """
    with_mark = {mark: [(line, cell) for line, cell in written if mark in cell] for mark in ",."}
    has_hundreds = any(_HUNDREDS.fullmatch(cell) for _, cell in written)
    for mark, other_mark in ((",", "."), (".", ",")):
        may_group = mark == "," or separator == ";"  # Where points group thousands, semicolons separate columns.
        all_look_grouped = with_mark[mark] and all(_GROUPED.fullmatch(cell) for _, cell in with_mark[mark])
        if may_group and all_look_grouped and (with_mark[other_mark] or has_hundreds):
            line, cell = with_mark[mark][0]
            raise InputError(f"In line {line}, {cell!r} may have a thousands separator. Write the numbers without.")
