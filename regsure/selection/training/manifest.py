"""The table of a site's pairs with known motion."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.files import read_image
from regsure.selection.options import MODELS
from regsure.tables import Row, column_key, parse_number, read_table, read_text, require_clear_decimals
from regsure.transforms.files import read_transform
from regsure.transforms.formats.matrices import number_rows

_REQUIRED, _LABELS = ("fixed", "moving"), ("fixed_labels", "moving_labels")
_COLUMNS = (*_REQUIRED, *_LABELS, "truth", "name", "subject", "family", "model", "tolerance_mm", "convention")
_LPS = str.maketrans("lps", "xyz")
_RAS_HEADING = re.compile(r"(^|_)ras(_|$)|^((f|m)(ixed|oving)?_?)?r(_mm)?$")
_TABLE_ENDINGS = (".csv", ".tsv")


@dataclass(frozen=True, eq=False)
class KnownPair:
    fixed: Path
    moving: Path
    fixed_points: np.ndarray  # (n, 3) in LPS millimetres, with z = 0 in 2D
    moving_points: np.ndarray
    model: str
    subject: str  # Pairs of one subject are left out of training together.
    name: str
    family: str
    tolerance_mm: float | None
    labels: tuple[Path, Path] | None = None  # Label maps on both images, as the truth in place of points.


def _named_columns(headings: list[str]) -> list[int] | None:
    """Where the fixed and then the moving coordinates are, if headings such as "fixed x" or "mx" say so."""
    matches = [re.fullmatch(r"(f|m)(?:ixed|oving)?_?([xyzlps])(?:_mm)?", column_key(cell)) for cell in headings]
    named = sorted((match[1], match[2].translate(_LPS), column) for column, match in enumerate(matches) if match)
    complete = "".join(side + axis for side, axis, _ in named) in ("fxfymxmy", "fxfyfzmxmymz")
    return [column for *_, column in named] if complete else None


def _truth_table(path: Path) -> np.ndarray:
    """Points (2, n, d) from rows of fixed and then moving coordinates. Lines of text above them are headings."""
    table, columns = read_table(path), None
    rows = table.rows
    while rows and (len(rows[0].cells) < 4 or all(parse_number(cell) is None for cell in rows[0].cells)):
        line, headings = rows.pop(0)
        if any(_RAS_HEADING.search(column_key(cell)) for cell in headings):
            raise InputError(f"{path}, line {line}: the points must be LPS, not RAS. Negate x and y, and rename them.")
        columns = _named_columns(headings) or columns
    if not rows:
        raise InputError(f"{path} holds no points. Give rows of 4 numbers in 2D, or of 6 in 3D.")
    points, written = [], []
    for line, cells in rows:
        chosen = [cells[column] for column in columns if column < len(cells)] if columns else cells
        if len(chosen) not in (4, 6) or len(chosen) != len(columns or rows[0].cells):
            raise InputError(f"{path}, line {line}: give a fixed point's coordinates and then its moving partner's.")
        values = [parse_number(cell) for cell in chosen]
        if None in values:
            raise InputError(f"{path}, line {line}: {chosen[values.index(None)]!r} is not a number. Correct it.")
        points.append(values)
        written.append(Row(line, chosen))
    require_clear_decimals(written, table.separator, f"Write {path} with decimal points, and no such separator.")
    return np.array(points, float).reshape(len(rows), 2, -1).swapaxes(0, 1)


def _is_table(path: Path, convention: str | None) -> bool:
    """A .txt file may hold either, and four pairs of 2D points look like a matrix. A convention makes it one."""
    if path.suffix.casefold() in _TABLE_ENDINGS:
        return True
    if convention or path.suffix.casefold() not in (".txt", ".pts", "") or path.is_dir():
        return False
    text = read_text(path)
    rows = number_rows(text)
    return "Transform" not in text and not (rows and len(rows) == 4 and rows[-1] == [0, 0, 0, 1])


def _truth_transform(path: Path, fixed: Path, moving: Path, convention: str | None) -> np.ndarray:
    """Points spread over the middle of the fixed image, and where the transform sends them."""
    image, transform = read_image(fixed), read_transform(path, fixed, moving, convention=convention)
    if transform.GetDimension() != image.GetDimension():
        raise InputError(f"The transform {path} and the image {fixed} differ in dimension.")
    indices = np.random.default_rng(0).uniform(0.25, 0.75, (50, image.GetDimension())) * image.GetSize()
    points = [image.TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()]
    return np.array([points, [transform.TransformPoint(point) for point in points]])


def _known_pair(manifest: Path, row: Row, cells: dict[str, str]) -> KnownPair:
    where = f"{manifest}, line {row.line}"
    by_labels = not cells.get("truth") and any(cells.get(column) for column in _LABELS)
    columns = (*_REQUIRED, *_LABELS) if by_labels else (*_REQUIRED, "truth")
    paths = [manifest.parent / cells.get(column, "").replace("\\", "/") for column in columns]
    for column, path in zip(columns, paths, strict=True):
        if not cells.get(column) or not path.exists():
            raise InputError(f"{where}: the '{column}' file is missing. Give its path from the table's folder.")
    fixed, moving, truth = paths[:3]
    model, tolerance = cells.get("model", "").casefold() or "rigid", parse_number(cells.get("tolerance_mm", ""))
    if model not in MODELS:
        raise InputError(f"{where}: unknown model {model!r}. Choose translation, rigid, affine or deformable.")
    if cells.get("tolerance_mm") and not (tolerance and tolerance > 0):
        raise InputError(f"{where}: 'tolerance_mm' must be a number above 0, not {cells['tolerance_mm']!r}.")
    convention = cells.get("convention", "").casefold() or None
    if by_labels:
        points = np.empty((2, 0, 3))
    elif _is_table(truth, convention):
        points = _truth_table(truth)
    else:
        points = _truth_transform(truth, fixed, moving, convention)
    points = np.pad(points, [(0, 0), (0, 0), (0, 3 - points.shape[2])])
    subject = cells.get("subject", "").casefold() or str(fixed.parent if fixed.parent != manifest.parent else fixed)
    name, family, labels = cells.get("name", ""), cells.get("family", ""), (paths[2], paths[3]) if by_labels else None
    return KnownPair(fixed, moving, points[0], points[1], model, subject, name, family, tolerance, labels)


def read_known_pairs(manifest: Path) -> list[KnownPair]:
    """The table's pairs. Without a `subject` column, those whose fixed images share a subfolder are one subject."""
    rows = read_table(manifest, columns=_COLUMNS).rows
    for index, header in enumerate(rows):
        keys = [column_key(cell) for cell in header.cells]
        if {*_REQUIRED, "truth"} <= set(keys) or {*_REQUIRED, *_LABELS} <= set(keys):
            if header is rows[-1]:
                raise InputError(f"{manifest} has no rows below its headings. List the pairs.")
            return [_known_pair(manifest, row, dict(zip(keys, row.cells, strict=False))) for row in rows[index + 1 :]]
    raise InputError(
        f"{manifest} has no heading row with the columns fixed, moving, truth; or fixed_labels and moving_labels in "
        "place of truth. Add one."
    )
