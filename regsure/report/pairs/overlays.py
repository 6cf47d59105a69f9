"""Pictures of a pair: the fixed image in magenta and the moving image in green, so that agreement is grey."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from regsure.imaging.resampling import Grid
from regsure.report.motion import index_to_world

Picture = NDArray[np.uint8]
Vectors = NDArray[np.float64]

_PIXELS = 384
_PROBES = 24  # Along each axis, to find where the images overlap.
_MARGIN = 0.15  # Shown around the overlap, as a part of its size.
_SAMPLED_VALUES = 50_000
_WINDOW_PERCENTILES = (1, 99.5)
_SOFT_TISSUE_WINDOW_HU = (-250.0, 450.0)
# A CT has air, a median between air and contrast-filled tissue, and little that is denser than teeth.
_AIR_BELOW_HU, _MEDIAN_RANGE_HU, _DENSEST_HU = -800, (-1100, 200), 4000
# The patient axes (L, P, S) that run across and down each plane, and whether it runs down against that axis.
PLANES = {"Axial": (0, 1, 1), "Coronal": (0, 2, -1), "Sagittal": (1, 2, -1)}


@dataclass(frozen=True)
class WindowedImage:
    """An image with the range of values that goes from black to white."""

    image: sitk.Image
    low: float
    high: float

    @classmethod
    def of(cls, image: sitk.Image) -> "WindowedImage":
        voxels = sitk.GetArrayViewFromImage(image).ravel()
        values = voxels[np.random.default_rng(0).integers(voxels.size, size=_SAMPLED_VALUES)].astype(np.float32)
        values = values[np.isfinite(values)]
        content = values[values > values.min(initial=np.inf)]
        if not content.size:
            return cls(image, 0.0, 1.0)
        low, high = np.percentile(content, _WINDOW_PERCENTILES)
        least_median, most_median = _MEDIAN_RANGE_HU
        if values.min() < _AIR_BELOW_HU and least_median < np.median(content) < most_median and high < _DENSEST_HU:
            return cls(image, *_SOFT_TISSUE_WINDOW_HU)
        return cls(image, float(low if low < high else values.min()), float(high))

    def sample(self, grid: Grid, transform: sitk.Transform) -> NDArray[np.float32]:
        """Brightness from 0 to 1 on a grid, and NaN outside the image."""
        colour = self.image.GetNumberOfComponentsPerPixel() > 1
        kind = sitk.sitkVectorFloat32 if colour else sitk.sitkFloat32
        resampled = sitk.Resample(
            self.image, grid.size, transform, sitk.sitkLinear, grid.origin, grid.spacing, grid.direction, np.nan, kind
        )
        values = sitk.GetArrayFromImage(resampled)
        values = values[..., :3].mean(axis=-1) if colour else values
        return np.clip((values - self.low) / (self.high - self.low), 0, 1).astype(np.float32)


def _grid(size: list[int], origin: Vectors, steps: Vectors) -> Grid:
    spacing = np.linalg.norm(steps, axis=0)
    direction = (steps / spacing).ravel()
    return Grid(
        size=tuple(size), origin=tuple(origin.tolist()), spacing=tuple(spacing.tolist()), direction=tuple(direction)
    )


class Overlays:
    """The planes that show a pair best under one transform, ready to draw under any other."""

    def __init__(self, fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform) -> None:
        self.fixed, self.moving = WindowedImage.of(fixed), WindowedImage.of(moving)
        self.identity = sitk.Transform(fixed.GetDimension(), sitk.sitkIdentity)
        grid, dimension = Grid.of(fixed), fixed.GetDimension()
        axes = np.reshape(grid.direction, (dimension, dimension))
        self.low, self.high, self.middle = self._overlap(grid, axes, transform)
        # The image's own axes, each standing for the patient axis that it is closest to.
        self.nearest_axes = max(permutations(range(dimension)), key=lambda order: np.abs(axes[:, order]).trace())
        self.signs = np.where(axes[:, self.nearest_axes].diagonal() < 0, -1, 1)
        self._planes = self._choose_planes(grid, axes)
        self._backdrops = {name: self.fixed.sample(plane, self.identity) for name, plane in self._planes.items()}

    def _overlap(self, grid: Grid, axes: Vectors, transform: sitk.Transform) -> tuple[Vectors, Vectors, Vectors]:
        """The box to show and the point to cut through, in the fixed image's indices."""
        size = np.array(grid.size, float)
        counts = np.minimum(size, _PROBES)
        step = size / counts
        probes = _grid(counts.astype(int).tolist(), index_to_world(grid, (step - 1) / 2), axes * grid.spacing * step)
        moving = self.moving.sample(probes, transform).T
        weights = np.nan_to_num(np.sqrt(moving * self.fixed.sample(probes, self.identity).T))
        if not weights.any():
            return np.zeros_like(size), size, size // 2
        covered = np.argwhere(np.isfinite(moving))
        low, high = covered.min(axis=0) * step, (covered.max(axis=0) + 1) * step
        margin = _MARGIN * (high - low)
        middle = np.average(np.argwhere(weights), axis=0, weights=weights[weights > 0])
        return np.maximum(low - margin, 0), np.minimum(high + margin, size), np.round((middle + 0.5) * step - 0.5)

    def _choose_planes(self, grid: Grid, axes: Vectors) -> dict[str, Grid]:
        dimension, nearest, signs = len(grid.size), self.nearest_axes, self.signs
        low, high, middle = self.low, self.high, self.middle
        pixel = ((high - low) * grid.spacing)[np.array(grid.size) > 1].max() / _PIXELS
        planes = {}
        for name, (across, down, flip) in (PLANES if dimension == 3 else {"Image": (0, 1, 1)}).items():
            shown = [nearest[across], nearest[down]]
            if min(grid.size[axis] for axis in shown) == 1:
                continue
            forward = np.array([signs[across], signs[down] * flip])
            corner = middle.copy()
            corner[shown] = np.where(forward > 0, low[shown], high[shown]) - 0.5
            steps = np.column_stack([axes[:, shown] * forward * pixel, np.delete(axes, shown, axis=1)])
            size = np.maximum(((high - low) * grid.spacing)[shown] / pixel, 1).round().astype(int).tolist()
            origin = index_to_world(grid, corner) + steps[:, :2].sum(axis=1) / 2
            planes[name] = _grid(size + [1] * (dimension - 2), origin, steps)
        return planes

    def draw(self, transform: sitk.Transform) -> dict[str, Picture]:
        """An RGB picture of each plane."""
        pictures = {}
        for name, plane in self._planes.items():
            fixed, moving = self._backdrops[name], self.moving.sample(plane, transform)
            channels = np.nan_to_num(np.stack([fixed, moving, fixed], axis=-1))
            pictures[name] = (255 * channels).astype(np.uint8).reshape(plane.size[1], plane.size[0], 3)
        return pictures
