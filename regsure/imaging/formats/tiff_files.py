"""What pairs and sequences both need of a TIFF file: its series, its calibration, and a refusal if it is damaged."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from regsure.errors import InputError
from regsure.imaging.limits import require_size

MICRON, PIXEL = "\N{MICRO SIGN}m", "px"
MILLIMETRES = {"pm": 1e-9, "Å": 1e-7, "nm": 1e-6, MICRON: 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "in": 25.4}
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


def _unit(text: object) -> str:
    folded = str(text).strip().casefold()
    return next((unit for unit, names in _SPELLINGS.items() if re.fullmatch(f"({names})s?", folded)), str(text))


def _converted(step: float, unit: str, wanted: str) -> float:
    return step * MILLIMETRES[unit] / MILLIMETRES[wanted] if {unit, wanted} <= MILLIMETRES.keys() else step


def calibration(tiff: Any, series: Any) -> tuple[np.ndarray, str]:
    """The (x, y, z) spacing that OME or ImageJ metadata state for a series, and its unit; otherwise ones and PIXEL."""
    steps, unit = [1.0] * 3, PIXEL
    if series.kind == "ome":
        pixels = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")[tiff.series.index(series)]
        units = [_unit(pixels.get(f"PhysicalSize{axis}Unit", MICRON)) for axis in "XYZ"]
        unit = MICRON if units[0] in MILLIMETRES else units[0]
        stated = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "XYZ")
        steps = [_converted(step, own, unit) for step, own in zip(stated, units, strict=True)]
        steps = [step or steps[0] for step in steps]
    elif series.kind == "imagej" and "XResolution" in series.keyframe.tags:
        facts = tiff.imagej_metadata
        unit = _unit(facts.get("unit", PIXEL))
        x, y = (1 / value if value else 0 for value in series.keyframe.resolution)
        y, z = (
            _converted(step, _unit(facts.get(name, unit)), unit)
            for step, name in ((y, "yunit"), (abs(float(facts.get("spacing", 1))) or 1, "zunit"))
        )
        steps = [x, y, z]
    if unit == PIXEL or not all(0 < step < math.inf for step in steps):
        return np.ones(3), PIXEL
    return np.array(steps), unit


def chosen_series(tiff: Any, wanted: str | None, path: Path) -> list[Any]:
    """The series with this number or name; else the only one, or all if they are the pieces of one stack."""
    found = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    for page in (series.keyframe for series in found if series.keyframe.is_tiled):
        require_size(f"A tile of {path}", (page.tilewidth, page.tilelength, page.tiledepth), page.samplesperpixel)
    names = [f"{number} ({series.name or series.axes}, {series.shape})" for number, series in enumerate(found[:20])]
    if wanted is not None:
        if chosen := [series for number, series in enumerate(found) if str(wanted) in (str(number), series.name)]:
            return chosen[:1]
        raise InputError(f"{path} has no series {wanted!r}. Choose one of: {'; '.join(names)}.")
    layouts = {(series.keyframe.shape, series.dtype, series.ndim <= series.keyframe.ndim + 1) for series in found}
    if len(found) == 1 or (len(layouts) == 1 and layouts.pop()[2] and found[0].kind != "ome"):
        return found
    raise InputError(f"{path} holds {len(found)} series. Choose one with 'series': {'; '.join(names)}.")


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """tifffile logs a broken chain of pages and goes on with those before it, which would lose frames unseen."""
    complaints: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and re.search(
            "corrupt|invalid (page )?offset|missing|circular", record.getMessage()
        ):
            complaints.append(record.getMessage())
        return record.thread != thread

    tifffile.logger().addFilter(note)
    try:
        yield
        if complaints:
            raise ValueError(re.sub(r"<.*?> ", "", complaints[0]))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in tifffile or its codecs.
        raise InputError(f"Cannot read {path} as a TIFF ({error}). Check that the file is complete.") from error
    finally:
        tifffile.logger().removeFilter(note)
