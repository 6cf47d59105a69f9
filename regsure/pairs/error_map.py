"""A bound on a result's error at every place. Needs only what Slicer bundles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix, index_to_world, place
from regsure.imaging.resampling import Grid
from regsure.transforms.bspline_basis import along_axes, linear_weights

ERROR_MAP = "error_map.nrrd"
# Of the four bands in which a map is shown. People who confuse red and green can tell them apart.
BAND_COLOURS = np.array([(0, 158, 115), (240, 228, 66), (213, 94, 0), (120, 110, 200)])
BAND_OPACITIES = np.array([0.2, 0.4, 0.5, 0.25])


def bands(bounds: np.ndarray, tolerance: float) -> np.ndarray:
    """0 within the tolerance, 1 within twice that, 2 beyond, and 3 where nothing is known."""
    return np.digitize(bounds, [tolerance, 2 * tolerance, float(np.finfo(np.float32).max)], right=True).astype(np.uint8)


def band_names(tolerance: float) -> list[str]:
    once, twice = f"{tolerance:.3g} mm", f"{2 * tolerance:.3g} mm"
    return [f"Within {once}", f"Up to {twice}", f"Maybe over {twice}", "Unknown"]


def largest_beside(array: np.ndarray) -> np.ndarray:
    """The maximum over each element and its neighbours."""
    for axis in range(array.ndim):
        lines = np.moveaxis(array, axis, 0)
        padded = np.concatenate([lines[:1], lines, lines[-1:]])
        array = np.moveaxis(np.maximum(np.maximum(padded[:-2], padded[2:]), lines), 0, axis)
    return array


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """The bound is linear between the nodes, and infinite where the nearest node's is, and beyond the nodes."""

    nodes: sitk.Image  # In mm, on a coarse grid parallel to the fixed image's.

    @cached_property
    def _bounds(self) -> np.ndarray:
        return sitk.GetArrayFromImage(self.nodes).reshape(-1, self.nodes.GetHeight(), self.nodes.GetWidth())

    @cached_property
    def _finite(self) -> np.ndarray:
        """An unknown node takes the worst of its neighbours, for interpolating beside it."""
        known = np.isfinite(self._bounds)
        return np.where(known, self._bounds, largest_beside(np.where(known, self._bounds, 0)))

    def _unknown(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """At positions among the nodes, which are broadcast together."""
        rimmed = np.pad(np.isinf(self._bounds), 1, constant_values=True)
        nearest = (
            np.clip(np.rint(at) + 1, 0, side - 1).astype(int) for at, side in zip((z, y, x), rimmed.shape, strict=True)
        )
        return rimmed[tuple(nearest)]

    def at(self, points: np.ndarray) -> np.ndarray:
        """At points (n, d) of the fixed image."""
        from scipy import ndimage  # Slow to import.

        positions = apply_matrix(
            np.linalg.inv(index_to_world(self.nodes)), np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
        )
        bounds = ndimage.map_coordinates(self._finite, positions.T[::-1], float, order=1, mode="nearest")
        return np.where(self._unknown(*positions.T), np.inf, bounds)

    def on(self, grid: Grid) -> sitk.Image:
        """At every voxel of the fixed image, or of another grid with its axes."""
        to_nodes = np.linalg.solve(index_to_world(self.nodes), _to_world(grid))
        x, y, z = (
            to_nodes[axis, 3] + to_nodes[axis, axis] * np.arange(size) for axis, size in enumerate((*grid.size, 1)[:3])
        )
        weights = [linear_weights(at, count) for at, count in zip((x, y, z), self._bounds.shape[::-1], strict=True)]
        bounds = along_axes(weights, self._finite[None].astype(np.float32))[0]
        for plane, at in zip(bounds, z, strict=True):
            plane[self._unknown(x, y[:, None], at)] = np.inf
        return _image(bounds, grid)


def _to_world(grid: Grid) -> np.ndarray:
    return index_to_world(_image(np.zeros((1, 1, 1), np.float32), grid))


def _image(voxels: np.ndarray, grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels if len(grid.size) == 3 else voxels[0])
    image.SetOrigin(grid.origin)
    image.SetSpacing(grid.spacing)
    image.SetDirection(grid.direction)
    return image


def nothing_known(grid: Grid) -> ErrorMap:
    return ErrorMap(_image(np.full((1, 1, 1), np.inf, np.float32), grid))


def nodes_over(grid: Grid, points: np.ndarray, spacing: float) -> tuple[tuple[int, int, int], np.ndarray]:
    """The shape (z, y, x) and the placement of nodes about `spacing` mm apart, over a grid's box around the points."""
    size, indices = np.array((*grid.size, 1)[:3]), apply_matrix(np.linalg.inv(_to_world(grid)), points)
    low = np.clip(np.floor(indices.min(axis=0)), 0, size - 1)
    voxels = np.clip(np.ceil(indices.max(axis=0)), 0, size - 1) - low + 1
    counts = np.clip(np.ceil(voxels * (*grid.spacing, 1)[:3] / spacing), 1, voxels).astype(int)
    to_voxels = np.diag([*voxels / counts, 1.0])
    to_voxels[:3, 3] = low + (voxels / counts - 1) / 2
    depth, height, width = counts[::-1].tolist()
    return (depth, height, width), _to_world(grid) @ to_voxels


def error_map_of(bounds: np.ndarray, to_world: np.ndarray, dimension: int) -> ErrorMap:
    return ErrorMap(
        place(sitk.GetImageFromArray((bounds if dimension == 3 else bounds[0]).astype(np.float32)), to_world)
    )


def checked_points(points: ArrayLike, dimension: int) -> np.ndarray:
    problem = f"Give the points as rows of {dimension} finite coordinates, in LPS millimetres."
    try:
        array = np.array(points, float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(problem) from error
    if array.size and (array.shape[1:] != (dimension,) or not np.isfinite(array).all()):
        raise InputError(problem)
    return array.reshape(-1, dimension)
