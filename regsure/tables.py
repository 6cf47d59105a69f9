"""Delimited text as spreadsheets save it and people type it. Needs only the standard library."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from regsure.errors import InputError
from regsure.outputs import AnyPath, write_text

MAX_TEXT_BYTES = 64 * 2**20
_SAMPLE_CHARACTERS = 16384  # Enough rows to tell the separator by.
_SEPARATORS = ("\t", ";", ",", "|", " ")  # A comma may be a decimal mark, so tabs and semicolons go first.
GROUPED_NUMBER = re.compile("[+\N{MINUS SIGN}-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: a fraction, or over a thousand.
_HUNDREDS = re.compile("[+\N{MINUS SIGN}-]?[0-9]{3}")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)


class Row(NamedTuple):
    line: int  # As an editor counts, from 1.
    cells: list[str]  # Stripped, and without the empty cells at the end.


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # Every row that is not empty: titles, comments and the header too.
    separator: str


def read_text(path: AnyPath) -> str:
    """A UTF-8 file of a size that a person or a spreadsheet could have made."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB. Split it.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from error


def column_key(heading: str) -> str:
    """A heading without its letter case and spacing: 'Fixed mask' and '--fixed-mask' give 'fixed_mask'."""
    return "_".join(re.findall(r"[^\W_]+", heading.casefold()))


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(line, cells))
        line = reader.line_num + 1
    return rows


def _separator(sample: str, columns: Collection[str]) -> str:
    """The separator that reveals most of the known headings or, failing that, splits at least half of the rows."""

    def evidence(separator: str) -> tuple[int, bool]:
        rows = [row.cells for row in _split(sample, separator) if not row.cells[0].startswith("#")]
        headings = max((sum(column_key(cell) in columns for cell in cells) for cells in rows), default=0)
        splits_most = 2 * sum(len(cells) > 1 for cells in rows) >= len(rows)
        return (headings if headings > 1 and separator != " " else 0), splits_most

    return max(_SEPARATORS, key=evidence)


def parse_table(text: str, *, columns: Collection[str] = (), source: str = "the table") -> Table:
    """Split text into rows and cells. `columns`, the likely headings as `column_key`s, help find the separator."""
    try:
        if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text):
            separator = declared[1]
            text = text[declared.end() :]
        else:
            separator = _separator(text[:_SAMPLE_CHARACTERS], columns)
        return Table(_split(text, separator), separator)
    except csv.Error as error:
        raise InputError(f"Cannot read {source} as a table: {error}. Look for a quote that is not closed.") from error


def read_table(path: AnyPath, *, columns: Collection[str] = ()) -> Table:
    """Read a CSV or TSV file, whichever separator it uses."""
    return parse_table(read_text(path), columns=columns, source=str(path))


def parse_number(cell: str) -> float | None:
    """A finite number with a decimal point or a decimal comma, else None. Thousands separators are not numbers."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None


def require_clear_decimals(points: list[Row], separator: str, remedy: str) -> None:
    """Refuse a number such as 1,234 where it may mean more than a thousand. The rows hold only coordinates."""
    for mark in ",.":
        marked = [(row.line, cell) for row in points for cell in row.cells if mark in cell]
        # One number such as 1,5 or 0,125 proves the mark to be decimal.
        if marked and all(GROUPED_NUMBER.fullmatch(cell) for _, cell in marked) and _may_group(mark, points, separator):
            line, cell = marked[0]
            raise InputError(f"In line {line}, {cell!r} may have a thousands separator. {remedy}")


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


def _as_cell(value: object) -> object:
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula else value


def write_table(path: AnyPath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file that a spreadsheet opens as it is. Pass numbers as numbers: text never becomes a formula."""
    text = io.StringIO()
    # Text is quoted, so that a spreadsheet that splits at semicolons finds no new cell inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_as_cell(value) for value in row] for row in (header, *rows))
    write_text(path, "\N{BYTE ORDER MARK}" + text.getvalue())
