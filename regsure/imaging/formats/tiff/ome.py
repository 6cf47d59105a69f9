"""The OME-XML of one image: its timing, and the same text for the aligned frames."""

import copy
import math
from xml.etree import ElementTree

import numpy as np

from regsure.imaging.movie import Movie
from regsure.imaging.paths import all_without_folders

_IN_SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}


def count_planes(text: str) -> int:
    """Of all images, as the XML claims."""
    images = ElementTree.fromstring(text).findall("{*}Image/{*}Pixels")
    return sum(math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "TCZ") for pixels in images)


class Image:
    def __init__(self, text: str, number: int) -> None:
        self._root = ElementTree.fromstring(text)
        self._root.attrib.pop("UUID", None)  # It names the source file.
        for place, image in enumerate(self._root.findall("{*}Image")):
            if place != number:
                self._root.remove(image)
        self._pixels = self._root.findall("{*}Image/{*}Pixels")[0]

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
            if element.tag != "BinData":
                element.attrib, element.text = all_without_folders([element.attrib, element.text])
        root.set("xmlns", namespace.strip("{}"))
        return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="utf-8")
