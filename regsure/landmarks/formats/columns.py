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
    """The columns that this row names, or None if it is not a header."""
    other_side = "fixed" if side == "moving" else "moving"
    headings = [column_key(cell).split("_") for cell in cells]
    names = [
        "?" if other_side in words else "_".join(w for w in words if w not in (*_UNITS, *_FILLERS, side, "ras", "lps"))
        for words in headings
    ]
    if "axis_0" in names and "axis_1" in names:  # napari counts its axes from the slowest.
        if "axis_3" in names:
            raise InputError("It has more than three axes. Keep the columns of z, y and x only.")
        system: tuple[str, ...] = ("axis_2", "axis_1", "axis_0") if "axis_2" in names else ("axis_1", "axis_0")
    else:
        system = next((axes for axes in _SYSTEMS if axes[0] in names and axes[1] in names), ())
    if not system:
        return None
    if repeated := [axis for axis in system if names.count(axis) > 1]:
        raise InputError(f"It has several columns called {repeated[0]}. Call them fixed x, moving x and so on.")
    axes = [names.index(axis) for axis in system if axis in names]
    words = {word for axis in axes for word in headings[axis]}
    keys = ["_".join(words) for words in headings]
    label = next(
        (i for name in _LABELS for i, key in enumerate(keys) if name in key.split("_") and i not in axes), None
    )
    third = [i for i, its in enumerate(headings) if len(axes) == 2 and _THIRD_AXES & set(its) and i not in axes]
    return Columns(
        axes,
        0 if label is None and min(axes) > 0 and names[0] != "?" else label,
        ras=_headed_ras(system[0], words),
        unit=unit_named(words),
        defined=keys.index("defined") if "defined" in keys else None,
        maybe_z=third[0] if third else None,
    )


def _headed_ras(first_axis: str, words: set[str]) -> bool | None:
    if first_axis == "r" or "ras" in words:
        return True
    if first_axis == "l" or "lps" in words:
        return False
    return None
