"""What a table of points says beside its headings: 'Coordinate system: RAS' above it, or a column of units."""

import re
from collections.abc import Collection

from regsure.errors import InputError
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.tables import Row, column_key

_SURE_SYSTEM = ("coordinatesystem", "coordinate_system")  # The others may name something else, such as a scanner.
SYSTEM = (*_SURE_SYSTEM, "coordinates", "system", "space", "orientation", "frame")
UNIT = ("unit", "units", "coordinateunits", "coordinate_units")
_KNOWN_SYSTEMS = {"ras": "RAS", "lps": "LPS", "dicom": "LPS", "itk": "LPS"}
_INDEX_SYSTEMS = {"ijk", "index", "indices", "voxel", "voxels", "pixel", "pixels"}
# Words for a system that is not LPS, or not surely. FreeSurfer writes useRealRAS and vox2ras=TkReg.
_OTHER_SYSTEM = re.compile(
    r"(?<![A-Za-z])(?:(?i:ras|mni|talairach|tkreg|tkras|tkrras|vox2ras|userealras)|[LR][AP][SI](?<!LPS)|LIA|RSA|PIR)(?![A-Za-z])"
)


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


def says_indices(titles: list[Row], heading: Row | None, rows: list[Row]) -> bool:
    return bool(stated(SYSTEM, titles, heading, rows) & _INDEX_SYSTEMS)


def says_ras(titles: list[Row], heading: Row | None, rows: list[Row], options: ReadingOptions) -> bool | None:
    """Whether the table's notes put it in RAS. None if they say nothing of a coordinate system.

    A system that we do not know, or a title that merely mentions one, leaves the answer to the user.
    """
    slicer_note = notes_in(titles).get("coordinatesystem")
    if slicer_note is not None:
        return is_ras(slicer_note)
    values = stated(SYSTEM, titles, heading, rows)
    systems = {_KNOWN_SYSTEMS[value] for value in values if value in _KNOWN_SYSTEMS}
    if len(systems) > 1:
        raise InputError("It holds points in both RAS and LPS. Convert them to one.")
    unknown = stated(_SURE_SYSTEM, titles, heading, rows) | {v for v in values if _OTHER_SYSTEM.search(v.upper())}
    unknown -= _KNOWN_SYSTEMS.keys() | _INDEX_SYSTEMS
    if unknown:
        return options.stated_ras(f"Its coordinate system is {min(unknown)!r}, which RegSure does not know.")
    if systems:
        return "RAS" in systems
    for row in titles if heading is None else [*titles, heading]:
        mention = _OTHER_SYSTEM.search(" ".join(row.cells))
        if mention:
            return options.stated_ras(f"Line {row.line} mentions {mention[0]}, but no line states a coordinate system.")
    return None
