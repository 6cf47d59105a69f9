"""What a table of points says beside its headings: 'Coordinate system: RAS' above it, or a column of units."""

import re
from collections.abc import Collection

from regsure.errors import InputError
from regsure.tables import Row, column_key

SYSTEM = ("coordinatesystem", "coordinate_system", "coordinates", "system", "space")
UNIT = ("unit", "units", "coordinateunits", "coordinate_units")


def notes_in(rows: list[Row]) -> dict[str, str]:
    """The lines such as '# name = value', 'name: value' or 'name,value', by the `column_key` of the name."""
    notes = {}
    for row in rows:
        name, *value = re.split("[=:]", " ".join(row.cells), maxsplit=1)
        if not value:
            name, *value = row.cells
        if len(value) == 1:
            notes[column_key(name)] = value[0].strip()
    return notes


def stated(names: Collection[str], titles: list[Row], heading: Row | None, rows: list[Row]) -> set[str]:
    """The values that a note or a column with one of these names holds, as `column_key`s."""
    values = {value for name, value in notes_in(titles).items() if name in names}
    for column, cell in enumerate(heading.cells if heading else ()):
        if column_key(cell) in names:
            values |= {row.cells[column] for row in rows if column < len(row.cells)}
    return {column_key(value) for value in values} - {""}


def is_ras(system: str) -> bool:
    """Slicer names the system, or in older files numbers it: 0 is RAS and 1 is LPS."""
    if system.upper() not in ("0", "RAS", "1", "LPS"):
        raise InputError(f"Its coordinate system is {system!r}. Save it from Slicer in RAS or LPS.")
    return system.upper() in ("0", "RAS")


def says_ras(titles: list[Row], heading: Row | None, rows: list[Row]) -> bool:
    """Whether columns called x, y and z are in RAS. A title that merely mentions it may mean anything."""
    slicer_note = notes_in(titles).get("coordinatesystem")
    if slicer_note is not None:
        return is_ras(slicer_note)
    systems = stated(SYSTEM, titles, heading, rows) & {"ras", "lps"}
    if len(systems) > 1:
        raise InputError("It holds points in both RAS and LPS. Convert them to one.")
    mentions = [row for row in titles if "ras" in column_key(" ".join(row.cells)).split("_")]
    if mentions and not systems:
        raise InputError(
            f"Line {mentions[0].line} mentions RAS, which its columns do not. Add the line "
            "'# CoordinateSystem = RAS' or LPS."
        )
    return "ras" in systems
