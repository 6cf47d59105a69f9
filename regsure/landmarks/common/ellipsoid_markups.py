"""Ellipsoids in Slicer's .mrk.json.

Of a point, Slicer keeps the position, the orientation and the description. So the orientation holds an ellipsoid's
axes and the description holds its radii.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.errors import InputError
from regsure.imaging.points.formats.markups import write_control_points
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.outputs import AnyPath

VERSION = 1
_START = re.compile(r"RegSure ellipsoid v(\d{1,9}):")
_DESCRIPTION = re.compile(
    r" radii (?P<radii>\S+ \S+ \S+) (?P<unit>\w+); (?P<percent>\S+)% (?P<kind>\w+); tolerance (?P<tolerance>\S+)"
)


@dataclass(frozen=True)
class Description:
    """What a markups point says about its ellipsoid."""

    radii: tuple[float, ...]
    unit: str
    confidence: float
    kind: str
    tolerance: float

    def __str__(self) -> str:
        radii = " ".join(f"{radius:.7g}" for radius in self.radii)
        return (
            f"RegSure ellipsoid v{VERSION}: radii {radii} {self.unit}; {100 * self.confidence:.7g}% {self.kind}; "
            f"tolerance {self.tolerance:.7g}"
        )

    @classmethod
    def parse(cls, text: str) -> "Description | None":
        """None for the description of any other point."""
        start = _START.match(text)
        if not start:
            return None
        if int(start[1]) > VERSION:
            raise InputError("These ellipsoids were saved by a newer RegSure. Update RegSure to show them.")
        found = _DESCRIPTION.match(text, start.end())
        if not found:
            return None
        try:
            radii = tuple(float(radius) for radius in found["radii"].split())
            confidence = float(found["percent"]) / 100
            tolerance = float(found["tolerance"])
        except ValueError:
            return None
        if not all(0 <= radius < np.inf for radius in radii):
            return None
        return cls(radii, found["unit"], confidence, found["kind"], tolerance)


def write_ellipsoids(path: AnyPath, regions: Ellipsoids, labels: Sequence[str], unit: str, tolerance: float) -> None:
    regions = regions.in_3d()
    points = [
        {
            "label": label,
            "description": str(Description(tuple(radii), unit, regions.confidence, regions.kind, tolerance)),
            "position": center.tolist(),
            "orientation": axes.ravel().tolist(),
            "locked": True,
        }
        for label, center, radii, axes in zip(labels, regions.centers, regions.radii, regions.axes, strict=True)
    ]
    write_control_points(path, points, unit)
