"""Slicer's .mrk.json point lists."""

import json
from typing import Any

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.lists import PointList, from_ras
from regsure.imaging.points.options import MILLIMETRES
from regsure.outputs import AnyPath, write_text

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_MOST_INDENTED = 1000  # Points. Indenting is several times slower, and only people gain from it.


def write_points(path: AnyPath, points: PointList, unit: str = "mm") -> None:
    """Write 3D points, placed or not."""
    control_points = [
        {"label": points.name(row), "positionStatus": "undefined"}
        if np.isnan(position[0])
        else {"label": points.name(row), "position": position.tolist()}
        for row, position in enumerate(points.positions)
    ]
    write_control_points(path, control_points, unit)


def write_control_points(path: AnyPath, points: list[dict[str, Any]], unit: str) -> None:
    points = [{"id": str(number), "positionStatus": "defined"} | point for number, point in enumerate(points, 1)]
    units = {"um": "um", "nm": ["nm", "UCUM", "nanometer"]}.get(unit, "mm")
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": units, "controlPoints": points}
    indent = 1 if len(points) <= _MOST_INDENTED else None
    write_text(path, json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=indent))


def parse_markups(text: str) -> PointList:
    if '"markups"' not in text:
        raise InputError("It is JSON of a format that RegSure does not know. Save the points as .mrk.json or as CSV.")
    try:
        return _point_list(json.loads(text)["markups"])
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(f"It is a damaged Slicer markups file ({error!r:.120}). Save it again.") from error


def _point_list(markups: list[dict[str, Any]]) -> PointList:
    if len(markups) != 1:
        raise InputError(f"It holds {len(markups)} markups. Save the one point list in a file of its own.")
    system = markups[0].get("coordinateSystem", "LPS")
    unit = markups[0].get("coordinateUnits", "mm")
    if isinstance(unit, list):  # A coded entry: the value, the scheme and the meaning.
        unit = unit[0]
    unit = unit.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    if system.upper() not in ("LPS", "RAS"):
        raise InputError(f"Its coordinate system is {system!r}. Save it from Slicer in RAS or LPS.")
    if unit not in MILLIMETRES:
        raise InputError(f"Its unit is {unit!r}. Save it in one of: {', '.join(MILLIMETRES)}.")
    points = markups[0].get("controlPoints", [])
    positions = np.full((len(points), 3), np.nan)
    for row, point in enumerate(points):
        if point.get("positionStatus", "defined") == "defined" and point.get("position") not in (None, ""):
            x, y, z = point["position"]
            positions[row] = float(x), float(y), float(z)
    # JSON can spell half of a surrogate pair, which no file that we write could hold.
    labels = tuple(str(point.get("label") or "").encode(errors="replace").decode() for point in points)
    return PointList(from_ras(positions) if system.upper() == "RAS" else positions, labels, unit)
