"""Slicer's .fcsv. Slicer 4 and 5 write id, x, y, z, ... and name the system. Slicer 3 wrote label, x, y, z in RAS."""

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import cell_at, coordinates
from regsure.imaging.points.formats.notes import is_ras, notes_in
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList, from_ras
from regsure.tables import Row, Table, parse_number

_POSITION_COLUMNS = [1, 2, 3]
_ORIENTATION_AXIS_COLUMNS = slice(5, 8)
_LABEL_COLUMN = 11
_STATUS_COLUMN = 14  # The point's position status, which the header does not name.
_UNPLACED_STATUSES = ("0", "1", "3")  # Undefined, previewed and skipped.
_UNIT_LENGTH = 1.001  # No component of a unit vector exceeds this, even when rounded.
_VERSION_NOTE = "markups_fiducial_file_version"
_SLICER_3_NOTE = "numpoints"


def has_fcsv_notes(table: Table) -> bool:
    notes = _notes(table)
    return _VERSION_NOTE in notes or _SLICER_3_NOTE in notes


def parse_fcsv(table: Table, options: ReadingOptions) -> PointList:
    notes = _notes(table)
    rows = [row for row in table.rows if not row.cells[0].startswith("#")]
    while rows and _is_title(rows[0]):
        rows.pop(0)
    if not rows:
        return PointList(np.empty((0, 3)))
    since_slicer_4 = _VERSION_NOTE in notes or any(len(row.cells) >= _LABEL_COLUMN for row in rows)
    if since_slicer_4:
        _require_columns_in_place(rows)
    positions = coordinates(rows, _POSITION_COLUMNS, table.separator, options.decimal_mark)
    positions[[cell_at(row, _STATUS_COLUMN) in _UNPLACED_STATUSES for row in rows]] = np.nan
    if "coordinatesystem" in notes:
        ras = is_ras(notes["coordinatesystem"])
    elif _SLICER_3_NOTE in notes and not since_slicer_4:
        ras = True
    else:
        ras = options.stated_ras("It does not say whether it is in RAS or LPS.")
    if ras:
        positions = from_ras(positions)
    label_column = _LABEL_COLUMN if since_slicer_4 else 0
    return PointList(positions, tuple(cell_at(row, label_column) for row in rows), "mm")


def _notes(table: Table) -> dict[str, str]:
    return notes_in([row for row in table.rows if row.cells[0].startswith("#")])


def _is_title(row: Row) -> bool:
    return all(parse_number(cell) is None for cell in row.cells[1:_LABEL_COLUMN])


def _require_columns_in_place(rows: list[Row]) -> None:
    """The axis of a point's orientation is a unit vector, unless other values have slipped into its columns."""
    for row in rows:
        if any(abs(parse_number(cell) or 0) > _UNIT_LENGTH for cell in row.cells[_ORIENTATION_AXIS_COLUMNS]):
            raise InputError(
                f"Line {row.line} has its values in the wrong columns, as when commas are both separators and decimal "
                "marks. Write decimal points, or save the list as .mrk.json."
            )
