"""The OME-XML of one image: its spacing and timing, and the same text for the aligned frames."""

import copy
import math
from xml.etree import ElementTree

import numpy as np

from regsure.sequence.movie import Movie

_MICRON = "\N{MICRO SIGN}m"
_IN_MICRONS = {"m": 1e6, "cm": 1e4, "mm": 1e3, _MICRON: 1.0, "nm": 1e-3, "pm": 1e-6}
_IN_SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}


class Image:
    def __init__(self, text: str, number: int) -> None:
        self._root = ElementTree.fromstring(text)
        self._root.attrib.pop("UUID", None)  # It names the source file.
        for place, image in enumerate(self._root.findall("{*}Image")):
            if place != number:
                self._root.remove(image)
        self._pixels = self._root.findall("{*}Image/{*}Pixels")[0]

    def spacing(self) -> tuple[np.ndarray, str]:
        """Along x, y and z, and its unit. A missing one is taken from x."""
        sizes = [
            float(self._pixels.get(f"PhysicalSize{axis}", 0))
            * _IN_MICRONS.get(self._pixels.get(f"PhysicalSize{axis}Unit", _MICRON), 0)
            for axis in "XYZ"
        ]
        return (np.array([size or sizes[0] for size in sizes]), _MICRON) if sizes[0] > 0 else (np.ones(3), "px")

    def times(self, count: int) -> np.ndarray | None:
        """Of each frame, in seconds."""
        stamps = {
            int(plane.get("TheT", 0)): float(delay) * _IN_SECONDS.get(plane.get("DeltaTUnit", "s"), math.nan)
            for plane in reversed(self._pixels.findall("{*}Plane"))
            if (delay := plane.get("DeltaT"))
        }
        step = float(self._pixels.get("TimeIncrement", "nan"))
        step *= _IN_SECONDS.get(self._pixels.get("TimeIncrementUnit", "s"), math.nan)
        candidates = np.array([stamps.get(frame, math.nan) for frame in range(count)]), np.arange(count) * step
        return next((times for times in candidates if np.isfinite(times).all()), None)

    def rewritten(self, movie: Movie, own_axes: str) -> bytes:
        """The XML for a single file that holds `movie`, whose axes the source called `own_axes`."""
        root = copy.deepcopy(self._root)
        pixels = root.findall("{*}Image/{*}Pixels")[0]
        namespace = pixels.tag.removesuffix("Pixels")
        for own, ours, size in zip(own_axes, movie.axes, movie.source_shape, strict=True):
            if ours != "C" and f"Size{own}" in pixels.attrib:
                pixels.set(f"Size{own}", str(size))
        pixels.attrib.pop("BigEndian", None)
        planes = pixels.findall("{*}Plane")
        if movie.kept is not None and "T" in movie.axes:
            name = "The" + own_axes[movie.axes.index("T")]
            numbers = {str(old): str(new) for new, old in enumerate(movie.kept.tolist())}
            planes = [plane for plane in planes if plane.get(name) in numbers]
            for plane in planes:
                plane.set(name, numbers[plane.attrib[name]])
        pages = math.prod(size for own, size in zip(own_axes, movie.source_shape, strict=True) if own not in "YXS")
        data = ElementTree.Element(f"{namespace}TiffData", IFD="0", PlaneCount=str(pages))
        pixels[:] = [*pixels.findall("{*}Channel"), data, *planes]
        # Readers know OME by the root's plain name, so its namespace must be the default one.
        for element in root.iter():
            element.tag = element.tag.removeprefix(namespace)
        root.set("xmlns", namespace.strip("{}"))
        return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="us-ascii")
