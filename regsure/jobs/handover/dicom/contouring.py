"""Planar contours drawn again in other planes, by shape-based interpolation (Raya and Udupa, 1990)."""

from typing import Any

import contourpy
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.imaging.formats.dicom.contours import filled, grid_for
from regsure.imaging.geometry import apply_matrix, grid_indices, translations
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.fields import mapping_of
from regsure.jobs.handover.route import Route
from regsure.transforms.chains.stages import grid_to_world

_MARGIN = 2  # Pixels around a structure, so that its outlines close.
_IN_PLANE_MM = 0.01
_FINEST_STEP_MM = 0.5  # Between the points of a new contour.


def _signed_distances(mask: np.ndarray, pixel: float) -> np.ndarray:
    """In each slice, mm from the outline, positive inside. A structure ends half way to an empty slice."""
    distances = np.zeros(mask.shape, np.float32)
    drawn = np.flatnonzero(mask.any(axis=(1, 2)))
    for z in drawn:
        inside, outside = (ndimage.distance_transform_edt(part) - 0.5 for part in (mask[z], ~mask[z]))
        distances[z] = pixel * np.where(mask[z], inside, -outside)
    for z in np.setdiff1d(np.arange(len(mask)), drawn):
        distances[z] = -np.abs(distances[drawn[np.abs(drawn - z).argmin()]])
    return distances


def _keyhole(rings: list[np.ndarray]) -> np.ndarray:
    """One outline that reaches each hole through a channel of no width. Not every program subtracts inner contours."""
    outline = rings[0][:-1]
    for hole in rings[1:]:
        nearest = np.linalg.norm(outline - hole[0], axis=1).argmin()
        outline = np.concatenate([outline[: nearest + 1], hole, outline[nearest:]])
    return outline


def _outlines(distances: np.ndarray) -> list[np.ndarray]:
    """As (column, row) points."""
    tracer: Any = contourpy.contour_generator(z=distances, fill_type="OuterOffset")
    polygons, offsets = tracer.filled(0, np.inf)
    return [_keyhole(np.split(points, ends[1:-1])) for points, ends in zip(polygons, offsets, strict=True)]


def _slices_holding(indices: list[np.ndarray], depths: list[float], step_mm: float) -> list[int] | None:
    """Each contour's slice, if they all lie in slices and leave none out between them."""
    slices = [int(np.abs(np.subtract(depths, contour[0, 2])).argmin()) for contour in indices]
    off_plane = max(np.abs(contour[:, 2] - depths[z]).max() for contour, z in zip(indices, slices, strict=True))
    return slices if off_plane * step_mm < _IN_PLANE_MM and np.all(np.diff(np.unique(slices)) == 1) else None


def moved_contours(
    contours: list[np.ndarray], route: Route, grid: Grid, depths: list[float]
) -> tuple[list[tuple[float, np.ndarray]], bool]:
    """One structure's closed contours in the planes at these depths along a grid's third axis, each with its depth.

    Also whether some of it lies beyond the grid's slices.
    """
    to_world = grid_to_world(grid)
    to_index = np.linalg.inv(to_world)
    corners = apply_matrix(to_index, route.push(np.concatenate(contours)))
    is_cut = bool(corners[:, 2].min() < -0.5 or corners[:, 2].max() > grid.size[2] - 0.5)
    own_to_world, own_size = grid_for(contours, None)
    pixel, thickness = np.linalg.norm(own_to_world[:3, [0, 2]], axis=0)
    indices = np.split(corners, np.cumsum([len(contour) for contour in contours])[:-1])
    is_one_plane = own_size[2] == 3
    as_thick = is_one_plane or abs(thickness - grid.spacing[2]) < _IN_PLANE_MM
    if route.is_linear and as_thick and (slices := _slices_holding(indices, depths, grid.spacing[2])):
        return [(depths[z], apply_matrix(to_world, one)) for z, one in zip(slices, indices, strict=True)], False

    mask = sitk.GetArrayFromImage(filled(contours, own_to_world, own_size)).astype(bool)
    if not mask.any():
        return [], is_cut
    if is_one_plane and route.source.known_grid:  # It is as thick as the slice that it was drawn on.
        stretch = route.source.grid.spacing[2] / thickness
        own_to_world = own_to_world @ translations(np.array([0, 0, 1 - stretch])) @ np.diag([1, 1, stretch, 1])
        thickness *= stretch
    distances, pull, to_own = _signed_distances(mask, pixel), mapping_of(route.pull), np.linalg.inv(own_to_world)
    reach = (thickness + _MARGIN * pixel) / np.array(grid.spacing)
    low, high = corners.min(axis=0) - reach, corners.max(axis=0) + reach
    steps = max(pixel, _FINEST_STEP_MM) / np.array(grid.spacing[:2])
    width, height = np.ceil((high - low)[:2] / steps).astype(int) + 1
    found = []
    for z in (depth for depth in depths if low[2] <= depth <= high[2]):
        plane = to_world @ translations(np.array([low[0], low[1], z])) @ np.diag([*steps, 1, 1])
        places = apply_matrix(to_own, pull(apply_matrix(plane, grid_indices((1, height, width)))))
        values = ndimage.map_coordinates(distances, places.T[::-1], order=1, cval=-pixel).reshape(height, width)
        found += [(z, apply_matrix(plane, np.pad(outline, [(0, 0), (0, 1)]))) for outline in _outlines(values)]
    return found, is_cut
