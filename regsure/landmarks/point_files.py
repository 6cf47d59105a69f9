"""Reads point files, whatever wrote them. The format is told from the content, and the result is in LPS."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.common.options import MAX_POINTS
from regsure.landmarks.common.points import PointList, as_points, from_ras
from regsure.landmarks.formats.columns import HEADINGS
from regsure.landmarks.formats.markups import parse_markups
from regsure.landmarks.formats.notes import is_ras, notes_in
from regsure.landmarks.formats.tables import coordinates, parse_spreadsheet
from regsure.outputs import AnyPath
from regsure.tables import Row, Table, parse_number, parse_table, read_text

_FCSV_STATUS = 14  # The column of a point's position status, which the header does not name.
_FCSV_UNPLACED = (["0"], ["1"], ["3"])  # Undefined, previewed and skipped.
_FCSV_LABEL = 11
_UNIT_LENGTH = 1.001  # No component of a unit vector exceeds this, even when rounded.
_FCSV_AXIS = slice(5, 8)  # Of the point's orientation.
_FCSV_NOTE = "markups_fiducial_file_version"


def read_points(path: AnyPath, *, side: str = "fixed") -> PointList:
    """Read Slicer .mrk.json or .fcsv, BigWarp, elastix, MNI .tag, or a CSV or TSV table such as ImageJ's.

    From a file that holds both lists, `side` takes the "fixed" or the "moving" one.
    """
    text = read_text(path)
    try:
        points = parse_points(text, side=side, fcsv=Path(path).suffix.lower() == ".fcsv")
        if not len(points.positions):
            raise InputError("It holds no points. Check that it is the right file.")
        return replace(points, positions=as_points(points.positions, "points"))
    except InputError as error:
        raise InputError(f"Cannot read the points of {path}. {error}") from error


def parse_points(text: str, *, side: str, fcsv: bool = False) -> PointList:
    start = text.lstrip()
    if start.startswith("{"):
        return parse_markups(text)
    if max(text.count("\n"), text.count("\r")) > 3 * MAX_POINTS:
        raise InputError(f"It has more lines than the limit of {MAX_POINTS} points. Thin them out.")
    if start[:18].casefold() == "mni tag point file":
        return _parse_tag(text, side)
    if not re.search(r"(?m)^[^#\s]", text):  # Rows that all start with '#' are numbered, not comments.
        text = re.sub(r"(?m)^#", "", text)
    table = parse_table(text, columns=HEADINGS, source="it")
    notes = notes_in([row for row in table.rows if row.cells[0].startswith("#")])
    if fcsv or _FCSV_NOTE in notes or "numpoints" in notes:
        return _parse_fcsv(table, notes)
    if elastix := re.match(r"(?i)(?:(point|index)\s+)?(\d{1,9})[ \t]*[\r\n]", start):
        rows = [line.split() for line in start[elastix.end() :].splitlines()]
        if elastix[1] or sum(map(bool, rows)) == int(elastix[2]):
            first_line = len(text[: len(text) - len(start) + elastix.end(2)].splitlines()) + 1
            return _parse_elastix(rows, first_line, int(elastix[2]), (elastix[1] or "index").lower())
    flagged = [row for row in table.rows if len(row.cells) > 1 and row.cells[1].casefold() in ("true", "false")]
    if flagged and flagged == [row for row in table.rows if len(row.cells) > 2]:
        return _parse_bigwarp(flagged, side)
    return parse_spreadsheet(table, side)


def _parse_fcsv(table: Table, notes: dict[str, str]) -> PointList:
    """Slicer 4 and 5 write id, x, y, z, ... and name the system. Slicer 3 wrote label, x, y, z, ... in RAS."""
    rows = [row for row in table.rows if not row.cells[0].startswith("#")]
    while rows and all(parse_number(cell) is None for cell in rows[0].cells[1:_FCSV_LABEL]):  # A title.
        rows.pop(0)
    modern = _FCSV_NOTE in notes or any(len(row.cells) >= _FCSV_LABEL for row in rows)
    if modern and "coordinatesystem" not in notes:
        raise InputError("It does not say whether it is in RAS or LPS. Add the line '# CoordinateSystem = LPS' or RAS.")
    for row in rows if modern else ():
        if any(abs(parse_number(cell) or 0) > _UNIT_LENGTH for cell in row.cells[_FCSV_AXIS]):
            raise InputError(
                f"Line {row.line} has its values in the wrong columns, as when commas are both separators and decimal "
                "marks. Write decimal points, or save the list as .mrk.json."
            )
    positions = coordinates(rows, [1, 2, 3], table.separator)
    positions[[row.cells[_FCSV_STATUS : _FCSV_STATUS + 1] in _FCSV_UNPLACED for row in rows]] = np.nan
    column = _FCSV_LABEL if modern else 0
    labels = tuple("".join(row.cells[column : column + 1]) for row in rows)
    return PointList(from_ras(positions) if is_ras(notes.get("coordinatesystem", "RAS")) else positions, labels, "mm")


def _parse_elastix(lines: list[list[str]], first_line: int, count: int, kind: str) -> PointList:
    rows = [Row(first_line + offset, cells) for offset, cells in enumerate(lines) if cells]
    if len(rows) != count:
        raise InputError(f"It announces {count} points and holds {len(rows)}. It may be cut short; correct the count.")
    dimensions = len(rows[0].cells) if rows else 3
    for row in rows:
        if len(row.cells) != dimensions or dimensions not in (2, 3):
            raise InputError(f"Line {row.line} has {len(row.cells)} values. Give every point 2, or every point 3.")
    return PointList(coordinates(rows, list(range(dimensions)), " "), unit="px" if kind == "index" else None)


def _parse_bigwarp(rows: list[Row], side: str) -> PointList:
    """Name, whether active, the moving point, the fixed point."""
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width or width not in (6, 8):
            raise InputError(f"Line {row.line} has {len(row.cells)} values, where BigWarp writes 6 in 2D and 8 in 3D.")
    dimensions = (width - 2) // 2
    first = 2 if side == "moving" else 2 + dimensions
    positions = coordinates(rows, list(range(first, first + dimensions)), ",")
    positions[[row.cells[1].casefold() == "false" for row in rows]] = np.nan
    return PointList(positions, tuple(row.cells[0] for row in rows))


def _parse_tag(text: str, side: str) -> PointList:
    """One or two RAS points a line, the fixed one first, then three optional numbers and an optional label."""
    volumes = 1
    rows, labels = [], []
    ended = False
    for line, content in enumerate(text.splitlines(), 1):
        quoted = re.match(r'([^"%#]*)(?:"([^"]*)"([^%#]*))?', content)
        assert quoted is not None
        values = quoted[1].strip()
        if stated := re.fullmatch(r"(?i)volumes\s*=\s*([12])\s*;", values):
            volumes = int(stated[1])
            continue
        ended = ended or ";" in values + (quoted[3] or "")
        cells = re.sub(r"(?i)^(points\s*=|mni tag point file)", "", values).replace(";", " ").split()
        if cells:
            word = cells.pop() if len(cells) > 3 * volumes and parse_number(cells[-1]) is None else ""
            if len(cells) not in (3 * volumes, 3 * volumes + 3):
                raise InputError(f"Line {line} does not hold the {3 * volumes} coordinates of a tag. Correct it.")
            rows.append(Row(line, cells))
            labels.append(quoted[2] or word)
    if not ended:
        raise InputError("Its points do not end with a semicolon, so it may be cut short. Save it again.")
    first = 3 if side == "moving" and volumes == 2 else 0
    return PointList(from_ras(coordinates(rows, list(range(first, first + 3)), " ")), tuple(labels), "mm")
