"""Resampling through any ITK transform. A deformation takes the kernels, which are several times faster than ITK."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from regsure.imaging.files import ImageSource, read_image
from regsure.imaging.resampling import Grid, fill_value, looks_like_labels, resample
from regsure.threads import map_threads
from regsure.transforms.chains.stages import (
    POINTS_AT_ONCE,
    Stage,
    grid_to_world,
    has_kernels,
    image_on,
    is_lattice,
    move_in_place,
    parts_of,
    stages_of,
)


def _suits_kernels(image: sitk.Image, grid: Grid, transform: sitk.Transform) -> bool:
    if transform.IsLinear() or not has_kernels() or "complex" in image.GetPixelIDTypeAsString():
        return False
    same_dimension = image.GetDimension() == len(grid.size) == transform.GetDimension()
    return same_dimension and all(part.IsLinear() or is_lattice(part) for part in parts_of(transform))


def _warp_voxels(
    image: sitk.Image, grid: Grid, stages: Sequence[Stage], nearest: bool, background: float
) -> np.ndarray:
    from regsure.transforms.chains.kernels import place_rows, read_voxels

    channels = image.GetNumberOfComponentsPerPixel()
    voxels = sitk.GetArrayViewFromImage(image).reshape(-1, image.GetHeight(), image.GetWidth(), channels)
    to_world, to_index = grid_to_world(grid), np.linalg.inv(grid_to_world(Grid.of(image)))
    if isinstance(stages[-1], np.ndarray):
        stages, to_index = stages[:-1], to_index @ stages[-1]
    if isinstance(stages[0], np.ndarray):
        stages, to_world = stages[1:], stages[0] @ to_world
    width, height = grid.size[:2]
    rows = np.empty((int(np.prod(grid.size[1:])), width, channels), voxels.dtype)
    step = max(POINTS_AT_ONCE // width, 1)

    def fill(first: int) -> None:
        block = rows[first : first + step]
        points: np.ndarray = np.empty((len(block) * width, 3))
        place_rows(first, height, to_world, points.reshape(-1, width, 3))
        move_in_place(stages, points)
        read_voxels(voxels, to_index, points, nearest, background, block.reshape(-1, channels))

    map_threads(fill, range(0, len(rows), step))
    is_vector = "vector" in image.GetPixelIDTypeAsString()
    return rows.reshape(*grid.size[::-1], *([channels] if is_vector else []))


def warp(
    source: ImageSource, grid: Grid, transform: sitk.Transform, *, labels: bool | None = None, fill: float | None = None
) -> sitk.Image:
    """What `resample` gives: the image on `grid`, where `transform` maps the grid's points into the image."""
    image = read_image(source)
    if not _suits_kernels(image, grid, transform):
        return resample(image, grid, transform, labels=labels, fill=fill)
    nearest = looks_like_labels(image) if labels is None else labels
    return image_on(grid, _warp_voxels(image, grid, stages_of(transform), nearest, fill_value(image, fill)))
