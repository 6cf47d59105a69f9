"""The voxel size that a TIFF file states. Dots per inch are for printing, and state none."""

import math
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from regsure.imaging.formats.reading import MICRON, MILLIMETRES, PIXEL
from regsure.imaging.formats.tiff.scanimage import slice_step

# ImageJ's unit is free text. Folding the case also turns the micro sign into a Greek letter.
_SPELLINGS = {
    PIXEL: "pixel|px|",
    "Å": r"å|angstrom|\\u00c5|\\u212b",
    MICRON: r"(u|\N{GREEK SMALL LETTER MU}|\\u00b5|\\u03bc)m|micron|micromet(er|re)",
    "nm": "nm|nanomet(er|re)",
    "mm": "mm|millimet(er|re)",
    "cm": "cm|centimet(er|re)",
    "m": "m|met(er|re)",
    "in": "in|inch|inche",
}
_FINEST_PRINT_MM = 0.01  # 2540 dots per inch. No picture is saved for printing with finer ones.


def _unit(text: object) -> str:
    folded = str(text).strip().casefold()
    return next((unit for unit, names in _SPELLINGS.items() if re.fullmatch(f"({names})s?", folded)), str(text))


def _converted(step: float, unit: str, wanted: str) -> float:
    return step * MILLIMETRES[unit] / MILLIMETRES[wanted] if {unit, wanted} <= MILLIMETRES.keys() else step


def printed_spacing(page: Any) -> tuple[float, float] | None:
    """The millimetres that ITK and Slicer make of a page's resolution."""
    unit = {tifffile.RESUNIT.INCH: "in", tifffile.RESUNIT.CENTIMETER: "cm"}.get(page.resolutionunit)
    if not (unit and "XResolution" in page.tags and min(page.resolution) > 0):
        return None
    return MILLIMETRES[unit] / page.resolution[0], MILLIMETRES[unit] / page.resolution[1]


def calibration(tiff: Any, series: Any) -> tuple[np.ndarray, str]:
    """The (x, y, z) spacing and its unit, or ones and PIXEL. z is 0 unless it is stated."""
    steps, unit, page = [0.0] * 3, PIXEL, series.keyframe
    if series.kind == "ome":
        pixels = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")[tiff.series.index(series)]
        units = [_unit(pixels.get(f"PhysicalSize{axis}Unit", MICRON)) for axis in "XYZ"]
        unit = MICRON if units[0] in MILLIMETRES else units[0]
        stated = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "XYZ")
        x, y, z = (_converted(step, own, unit) for step, own in zip(stated, units, strict=True))
        steps = [x, y or x, z]
    elif series.kind == "imagej" and "XResolution" in page.tags:
        facts = tiff.imagej_metadata
        unit = _unit(facts.get("unit", PIXEL))
        x, y = (1 / value if value else 0 for value in page.resolution)
        y, z = (
            _converted(step, _unit(facts.get(name, unit)), unit)
            for step, name in ((y, "yunit"), (abs(float(facts.get("spacing", 0))), "zunit"))
        )
        steps = [x, y, z]
    elif printed := printed_spacing(page):  # Microscopes and ITK keep the true pixel size there.
        if page.resolutionunit == tifffile.RESUNIT.CENTIMETER and (page.is_scanimage or printed[0] < _FINEST_PRINT_MM):
            steps, unit = [1000 * printed[0], 1000 * printed[1], slice_step(page)], MICRON
        elif page.software == "InsightToolkit" and not np.allclose(printed, 1):
            steps, unit = [*printed, 0], "mm"
    if unit == PIXEL or not all(0 < step < math.inf for step in steps[:2]):
        return np.array([1.0, 1.0, 0.0]), PIXEL
    return np.array([*steps[:2], steps[2] if 0 < steps[2] < math.inf else 0]), unit
