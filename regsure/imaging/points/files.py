"""Reads point files, whatever wrote them. The format is told from the content, and the result is in LPS."""

import re
from dataclasses import replace
from pathlib import Path

from regsure.errors import InputError
from regsure.imaging.points.formats.bigwarp import parse_bigwarp
from regsure.imaging.points.formats.columns import HEADINGS
from regsure.imaging.points.formats.elastix import is_transformix_output, parse_elastix, parse_transformix_output
from regsure.imaging.points.formats.fcsv import has_fcsv_notes, parse_fcsv
from regsure.imaging.points.formats.markups import parse_markups
from regsure.imaging.points.formats.mni_tag import is_mni_tag, parse_mni_tag
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.formats.tables import parse_spreadsheet
from regsure.imaging.points.lists import PointList, as_points
from regsure.imaging.points.options import MAX_POINTS
from regsure.outputs import AnyPath
from regsure.tables import parse_table, read_text

_MOST_LINES = 3 * MAX_POINTS  # Leaves room for blank lines and comments.


def read_point_file(path: AnyPath, options: ReadingOptions) -> PointList:
    text = read_text(path)
    try:
        points = parse_points(text, options, Path(path).suffix.lower())
        if not len(points.positions):
            raise InputError("It holds no points. Check that it is the right file.")
        return replace(points, positions=as_points(points.positions, "points"))
    except InputError as error:
        raise InputError(f"Cannot read the points of {path}. {error}") from error


def parse_points(text: str, options: ReadingOptions, suffix: str) -> PointList:
    if text.lstrip().startswith("{"):
        return parse_markups(text)
    if max(text.count("\n"), text.count("\r")) > _MOST_LINES:
        raise InputError(f"It has more lines than the limit of {MAX_POINTS} points. Thin them out.")
    if is_mni_tag(text):
        return parse_mni_tag(text, options)
    if is_transformix_output(text):
        return parse_transformix_output(text, options)
    if not re.search(r"(?m)^[^#\s]", text):  # Rows that all start with '#' are numbered, not comments.
        text = re.sub(r"(?m)^#", "", text)
    table = parse_table(text, columns=HEADINGS, source="it")
    if suffix == ".fcsv" or has_fcsv_notes(table):
        return parse_fcsv(table, options)
    return parse_elastix(text, options) or parse_bigwarp(table, options) or parse_spreadsheet(table, options, suffix)
