"""BigWarp's landmark table: the name, whether the pair is active, the moving point, the fixed point."""

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.cells import cell_at, coordinates
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList, from_ras
from regsure.tables import Table

_ACTIVE_COLUMN = 1
_FIRST_COORDINATE = 2


def parse_bigwarp(table: Table, options: ReadingOptions) -> PointList | None:
    """None for a table of another format."""
    rows = [row for row in table.rows if cell_at(row, _ACTIVE_COLUMN).casefold() in ("true", "false")]
    if not rows or rows != [row for row in table.rows if len(row.cells) > _FIRST_COORDINATE]:
        return None
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width or width not in (6, 8):
            raise InputError(f"Line {row.line} has {len(row.cells)} values, where BigWarp writes 6 in 2D and 8 in 3D.")
    dimensions = (width - _FIRST_COORDINATE) // 2
    first = _FIRST_COORDINATE if options.side == "moving" else _FIRST_COORDINATE + dimensions
    positions = coordinates(rows, list(range(first, first + dimensions)), table.separator, options.decimal_mark)
    positions[[row.cells[_ACTIVE_COLUMN].casefold() == "false" for row in rows]] = np.nan
    if options.coordinates == "RAS":
        positions = from_ras(positions)
    return PointList(positions, tuple(row.cells[0] for row in rows))
