"""A labelled body part, and the canvas on which one is painted."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

_NEAR_SLICE_MM = 12  # About an organ's radius: a landmark this near to the slice is still seen in it.


class Tissue(IntEnum):
    """The values in the label maps."""

    AIR = 0
    FAT = 1
    MUSCLE = 2
    BONE = 3
    CSF = 4
    GREY_MATTER = 5
    WHITE_MATTER = 6
    VENTRICLE = 7
    NUCLEUS = 8
    EYE = 9
    LESION = 10
    LUNG = 11
    LIVER = 12
    MYOCARDIUM = 13
    LEFT_VENTRICLE = 14
    RIGHT_VENTRICLE = 15
    ATRIUM = 16
    VESSEL = 17


@dataclass(frozen=True)
class Anatomy:
    """One simulated subject at rest, in LPS millimetres. The arrays are `([z,] y, x)` on the grid of `labels`."""

    labels: sitk.Image
    texture: np.ndarray  # Variation within tissues, with unit variance. It moves with them.
    landmarks: dict[str, np.ndarray]
    extent: np.ndarray  # Of a scan that shows it all, centred on the origin.
    probe: np.ndarray  # Where an ultrasound probe sits, looking along +y.
    probe_depth: float


def smooth_noise(axes: Sequence[np.ndarray], scale: float, random: np.random.Generator) -> np.ndarray:
    """Unit-variance noise with features about `scale` wide, on the grid whose axes have these coordinates."""
    weights = []
    for axis in axes:
        knots = np.arange(axis[0] - 2 * scale, axis[-1] + 2.5 * scale, scale)
        weight = np.exp(-(((axis[:, None] - knots) / scale) ** 2))
        weights.append((weight / np.linalg.norm(weight, axis=1, keepdims=True)).astype(np.float32))
    noise = random.standard_normal([weight.shape[1] for weight in weights], dtype=np.float32)
    for weight in weights:
        noise = np.tensordot(noise, weight, axes=(0, 1))
    return noise


class LabelCanvas:
    """A label volume centred on the origin. In 2D it is the single slice z = 0."""

    def __init__(self, extent: Sequence[float], spacing: float, dimension: int, random: np.random.Generator):
        self.extent = np.array(extent, float)
        self.spacing = spacing
        self.dimension = dimension
        self.random = random
        counts = [int(length / spacing) + 1 for length in extent[:dimension]] + [1] * (3 - dimension)
        self.axes = [((np.arange(count) - (count - 1) / 2) * spacing).astype(np.float32) for count in counts]
        self.z, self.y, self.x = np.ix_(*self.axes[::-1])
        self.labels = np.zeros(counts[::-1], np.uint8)
        self.landmarks: dict[str, np.ndarray] = {}
        self._dents = self.noise(20)

    def noise(self, scale: float) -> np.ndarray:
        return smooth_noise(self.axes[::-1], scale, self.random)

    def vary(self, values: ArrayLike, by: float) -> np.ndarray:
        """The values, each moved by up to `by`."""
        return np.asarray(values) + self.random.uniform(-by, by, np.shape(values))

    def depth(self, center: ArrayLike, radii: ArrayLike) -> np.ndarray:
        """Roughly how many millimetres each voxel lies inside a large, slightly dented ellipsoid."""
        x, y, z = np.asarray(center, np.float32)
        a, b, c = np.asarray(radii, np.float32)
        radius = np.sqrt(((self.x - x) / a) ** 2 + ((self.y - y) / b) ** 2 + ((self.z - z) / c) ** 2)
        return (1 - radius) * min(a, b) + np.float32(0.6) * self._dents

    def fill(self, tissue: Tissue, where: np.ndarray) -> None:
        np.copyto(self.labels, np.uint8(tissue), where=where)

    def blob(
        self, tissue: Tissue, center: ArrayLike, radii: ArrayLike, degrees: float = 0, over: Sequence[Tissue] = ()
    ) -> None:
        """Paint a dented ellipsoid, turned about z. With `over`, only those tissues are covered."""
        center, radii = np.asarray(center, np.float32), np.asarray(radii, np.float32)
        reach = 1.2 * np.array([max(radii[:2]), max(radii[:2]), radii[2]])
        spans = [
            slice(*np.searchsorted(axis, [c - r, c + r])) for axis, c, r in zip(self.axes, center, reach, strict=True)
        ]
        z, y, x = np.ix_(*(self.axes[i][spans[i]] - center[i] for i in (2, 1, 0)))
        cos, sin = np.float32(np.cos(np.radians(degrees))), np.float32(np.sin(np.radians(degrees)))
        level = ((cos * x + sin * y) / radii[0]) ** 2 + ((cos * y - sin * x) / radii[1]) ** 2 + (z / radii[2]) ** 2
        box = tuple(spans[::-1])
        inside = level < 1 + np.float32(0.09) * self._dents[box]
        if over:
            inside &= np.isin(self.labels[box], np.array(over, np.uint8), kind="table")
        self.labels[box][inside] = tissue

    def mark(self, name: str, position: ArrayLike) -> None:
        """Name a landmark. In 2D, those far from the slice are left out."""
        point = np.asarray(position, float)
        if self.dimension == 3 or abs(point[2]) < _NEAR_SLICE_MM:
            self.landmarks[name] = point[: self.dimension]

    def finish(self, probe: ArrayLike, probe_depth: float) -> Anatomy:
        count = self.dimension
        shape = self.labels.shape[-count:]
        labels = sitk.GetImageFromArray(self.labels.reshape(shape))
        labels.SetSpacing([self.spacing] * count)
        labels.SetOrigin([float(axis[0]) for axis in self.axes[:count]])
        texture = (np.float32(0.8) * self.noise(9) + np.float32(0.6) * self.noise(3.5)).reshape(shape)
        position = np.asarray(probe, float)[:count]
        return Anatomy(labels, texture, self.landmarks, self.extent[:count], position, probe_depth)
