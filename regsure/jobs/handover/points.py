"""Point files, moved along a route. Only the coordinates change, so each stays a file of the program that wrote it."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.points.files import parse_points
from regsure.imaging.points.formats.columns import HEADINGS
from regsure.imaging.points.formats.markups import parse_markups
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.image_space import MOST_OUTSIDE, lie_outside
from regsure.imaging.points.lists import PointList, from_ras
from regsure.imaging.points.options import MILLIMETRES
from regsure.jobs.handover.route import Route
from regsure.landmarks.common.ellipsoid_markups import Description
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.landmarks.point_files import read_points
from regsure.outputs import write_text
from regsure.tables import parse_number, parse_table, read_text
from regsure.transforms.chains.stages import grid_to_world

_RIGID_MARKUPS = ("ROI", "Plane")  # Their points do not define them.
_MOST_LAYOUTS = 30  # Only a point whose coordinates recur in other cells has more than one.
Cell = tuple[int, int, float | None]  # Its start and end in the text, and its number.


def _doubt_place(points: np.ndarray, route: Route) -> None:
    """A list in RAS, in indices or of the other image mostly shows by (n, 3) points that miss the source."""
    placed = points[~np.isnan(points[:, 0])]
    if not len(placed) or (grid := route.source.known_grid) is None:
        return
    outside = lie_outside(apply_matrix(np.linalg.inv(grid_to_world(grid)), placed)[:, : len(grid.size)], grid.size)
    if outside.mean() > MOST_OUTSIDE:
        text = f"{outside.sum()} of {len(outside)} points lie outside the {route.source.side} image."
        route.doubt("points_outside", f"{text} Check that they belong to it, and their unit and --coordinates.")


def move_positions(positions: np.ndarray, route: Route, unit: str | None = None, *, check: bool = True) -> np.ndarray:
    """(n, 2) or (n, 3) LPS points in their unit, or indices if that is "px". A row of NaN stays one.

    With `check`, the route is in doubt unless they lie on its source.
    """
    if positions.ndim != 2 or not route.dimension <= positions.shape[1] <= 3:
        raise InputError(f"The transform is {route.dimension}D. Give the points as rows of as many coordinates.")
    if unit == "px":
        before, after = (grid_to_world(end.grid) for end in (route.source, route.destination))
    else:
        before = after = np.diag([*[MILLIMETRES.get(unit or "mm", 1.0)] * 3, 1.0])
    points = apply_matrix(before, np.pad(positions, [(0, 0), (0, 3 - positions.shape[1])]))
    depths = points[:, 2].copy()
    if route.dimension == 2:
        points[:, 2] = 0
    if check:
        _doubt_place(points, route)
    moved = route.push(points)
    if route.dimension == 2:
        moved[:, 2] = depths
    return apply_matrix(np.linalg.inv(after), moved)[:, : positions.shape[1]]


def _move_ellipsoid(point: dict[str, Any], route: Route, unit: str | None, is_ras: bool) -> None:
    """Turn and stretch the error ellipsoid of a control point, if it has one. Its centre is left to the caller."""
    if (description := Description.parse(str(point.get("description", "")))) is None:
        return
    flipped = from_ras if is_ras else np.asarray
    axes = np.reshape(point.get("orientation", np.eye(3)), (1, 3, 3))
    center, radii = np.array([point["position"]], float), np.array([description.radii])
    region = Ellipsoids(center, radii, axes, description.confidence, description.kind).moved(
        lambda points: flipped(move_positions(flipped(points), route, unit, check=False))
    )
    point["orientation"] = region.axes.ravel().tolist()
    point["description"] = str(replace(description, radii=tuple(region.radii[0].tolist())))


def _moved_markups(text: str, route: Route) -> str:
    try:
        document = json.loads(text)
        markups = list(document["markups"])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError("It is not a Slicer markups file, or it is damaged.") from error
    for markup in markups:
        points = parse_markups(json.dumps({"markups": [markup]}))
        if markup.get("type") in _RIGID_MARKUPS:
            raise InputError(f"It holds a {markup['type']}, which is not supported. Carry it along in Slicer.")
        moved = move_positions(points.positions, route, points.unit)
        if is_ras := markup.get("coordinateSystem", "LPS").upper() == "RAS":
            moved = from_ras(moved)
        for point, position in zip(markup.get("controlPoints", ()), moved, strict=True):
            if not np.isnan(position[0]):
                _move_ellipsoid(point, route, points.unit, is_ras)
                point["position"] = position.tolist()
        for measurement in markup.get("measurements", ()):
            measurement.pop("value", None)  # Slicer measures again.
    return json.dumps(document, indent=1, ensure_ascii=False)


def _cells(text: str, separator: str) -> list[list[Cell]]:
    """Of each line that holds a number."""
    mark = re.escape(separator)
    pattern = r'"[^"]*"|[^\s;]+' if separator == " " else rf'(?:^|(?<={mark})) *(?:"[^"]*"|[^{mark}]*)'
    lines = []
    for line in re.finditer(r"[^\r\n]+", text):
        cells = []
        for cell in re.finditer(pattern, line[0]):
            content = cell[0].strip().strip('"').strip()
            start = line.start() + cell.start() + cell[0].find(content)
            cells.append((start, start + len(content), parse_number(content)))
        if any(number is not None for *_, number in cells):
            lines.append(cells)
    return lines


def _layouts(lines: list[list[Cell]], stated: np.ndarray) -> Iterator[list[Cell]]:
    """Each choice of columns in which the lines hold these points in turn, as the cells of all their coordinates."""
    for start, first in enumerate(lines):
        matches = [[column for column, cell in enumerate(first) if cell[2] == value] for value in stated[0]]
        for columns in (one for one in product(*matches) if len(set(one)) == len(one)):
            found: list[Cell] = []
            wanted = iter(stated.tolist())
            point = next(wanted, None)
            for cells in lines[start:]:
                if len(cells) > max(columns) and [cells[column][2] for column in columns] == point:
                    found += [cells[column] for column in columns]
                    point = next(wanted, None)
            if point is None:
                yield found


def _rewritten(text: str, cells: list[Cell], values: np.ndarray) -> str:
    has_commas = any("," in text[start:end] for start, end, _ in cells)
    pieces, done = [], 0
    for (start, end, _), value in sorted(zip(cells, values.ravel().tolist(), strict=True)):
        number = f"{value:.6f}"
        pieces += [text[done:start], number.replace(".", ",") if has_commas else number]
        done = end
    return "".join(pieces) + text[done:]


def _moved_table(path: Path, text: str, points: PointList, route: Route, options: ReadingOptions) -> str:
    """The cells are found by their values. The reader must then see the moved points in the new text."""
    moved = move_positions(points.positions, route, points.unit)
    if not points.placed.any():
        return text
    separators = dict.fromkeys((parse_table(text, columns=HEADINGS).separator, " "))
    for separator, as_stated in product(separators, (np.asarray, from_ras)):
        for cells in islice(
            _layouts(_cells(text, separator), as_stated(points.positions[points.placed])), _MOST_LAYOUTS
        ):
            rewritten = _rewritten(text, cells, as_stated(moved[points.placed]))
            try:
                read = parse_points(rewritten, options, path.suffix.casefold())
            except InputError:
                continue
            if read.positions.shape == moved.shape and np.allclose(read.positions, moved, 0, 1e-5, equal_nan=True):
                return rewritten
    raise InputError("Its layout cannot be written back. Save it as .mrk.json, or as a table of x, y and z.")


def move_point_file(path: Path, output: Path, route: Route, options: ReadingOptions) -> None:
    text = read_text(path)
    points = None if text.lstrip().startswith("{") else read_points(path, **vars(options))
    try:
        moved = _moved_markups(text, route) if points is None else _moved_table(path, text, points, route, options)
    except InputError as error:
        raise InputError(f"Cannot move the points of {path}. {error}") from error
    with path.open("rb") as file:
        has_mark = file.read(3) == "\N{BYTE ORDER MARK}".encode()  # By which a spreadsheet knows UTF-8.
    write_text(output, "\N{BYTE ORDER MARK}" + moved if has_mark else moved)
