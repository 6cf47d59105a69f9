"""What the headings of a table of points mean."""

from collections.abc import Iterable
from dataclasses import dataclass

from regsure.errors import InputError
from regsure.tables import column_key


def _spelled(prefix: str) -> list[str]:
    return [prefix + word for word in ("meter", "meters", "metre", "metres")]


_UNITS = {
    word: unit
    for unit, words in {
        "mm": ("mm", *_spelled("milli")),
        "um": ("um", "\N{GREEK SMALL LETTER MU}m", "micron", "microns", *_spelled("micro")),
        "nm": ("nm", *_spelled("nano")),
        "px": ("px", "pixel", "pixels", "voxel", "voxels"),
        "other": ("cm", "m", "inch", "inches", *_spelled("centi"), *_spelled("")),
    }.items()
    for word in words
}
_FILLERS = {"position", "pos", "coord", "coordinate", "centroid", "center", "centre", "location", "point", "in"}
_SYSTEMS = (("l", "p", "s"), ("r", "a", "s"), ("x", "y", "z"), ("xm", "ym", "zm"))
_LABELS = ("label", "name", "landmark", "fiducial", "marker", "point", "id", "index", "no", "nr", "number", "n", "")
_THIRD_AXES = {"z", "s", "depth", "slice", "plane", "section"}
_OTHER_LIST = "?"  # Stands for the name of a column that belongs to the other list of the pair.
HEADINGS = frozenset({*(axis for system in _SYSTEMS for axis in system), *_LABELS} - {""})


@dataclass(frozen=True)
class Columns:
    axes: list[int]
    label: int | None = None
    ras: bool | None = None  # None where the headings do not tell.
    unit: str | None = None
    defined: int | None = None  # Slicer's flag for a placed point.
    maybe_z: int | None = None  # In a 2D table, a column that may be a third axis in disguise.


def unit_named(words: Iterable[str]) -> str | None:
    """The one unit among these `column_key`s, if there is any."""
    units = {_UNITS[word] for word in words if word in _UNITS}
    if len(units) > 1 or "other" in units:
        raise InputError("Its coordinates must all be in one of mm, um, nm or px. Convert them.")
    return units.pop() if units else None


def read_header(cells: list[str], side: str) -> Columns | None:
    """The columns that this row names for the "fixed" or "moving" list, or None if it is not a header."""
    headings = [column_key(cell).split("_") for cell in cells]  # The words of each.
    names = [_bare_name(words, side) for words in headings]
    axis_names = _axis_names(names)
    if not axis_names:
        return None
    for axis_name in axis_names:
        if names.count(axis_name) > 1:
            raise InputError(f"It has several columns called {axis_name}. Call them fixed x, moving x and so on.")
    axes = [names.index(axis_name) for axis_name in axis_names if axis_name in names]
    axis_words = {word for axis in axes for word in headings[axis]}
    others = {column: words for column, words in enumerate(headings) if column not in axes}

    label = next((column for name in _LABELS for column, words in others.items() if name in words), None)
    if label is None and 0 in others and names[0] != _OTHER_LIST:
        label = 0
    maybe_z = None
    if len(axes) == 2:
        maybe_z = next((column for column, words in others.items() if _THIRD_AXES & set(words)), None)
    return Columns(
        axes,
        label,
        ras=_headed_ras(axis_names[0], axis_words),
        unit=unit_named(axis_words),
        defined=headings.index(["defined"]) if ["defined"] in headings else None,
        maybe_z=maybe_z,
    )


def _bare_name(words: list[str], side: str) -> str:
    """A heading without its unit and other qualifiers: 'Fixed position X (mm)' gives 'x'."""
    other_side = "fixed" if side == "moving" else "moving"
    if other_side in words:
        return _OTHER_LIST
    qualifiers = {*_UNITS, *_FILLERS, side, "ras", "lps"}
    return "_".join(word for word in words if word not in qualifiers)


def _axis_names(names: list[str]) -> tuple[str, ...]:
    """What the header calls the axes, x first. Empty if it does not name them."""
    if "axis_0" in names and "axis_1" in names:  # napari counts its axes from the slowest.
        if "axis_3" in names:
            raise InputError("It has more than three axes. Keep the columns of z, y and x only.")
        return ("axis_2", "axis_1", "axis_0") if "axis_2" in names else ("axis_1", "axis_0")
    return next((axes for axes in _SYSTEMS if axes[0] in names and axes[1] in names), ())


def _headed_ras(first_axis: str, words: set[str]) -> bool | None:
    if first_axis == "r" or "ras" in words:
        return True
    if first_axis == "l" or "lps" in words:
        return False
    return None
