"""The overlap and the surface distances of structures that are drawn on both images."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_labels
from regsure.imaging.points.lists import listed
from regsure.imaging.resampling import Grid
from regsure.imaging.structures import read_structures
from regsure.pairs.checking.measurements import StructureMatch
from regsure.threads import map_threads
from regsure.transforms.chains.warping import warp

MOST_STRUCTURES = 2000
_MOST_PROBES = 5000  # Of a surface's voxels, from which the distance to the other surface is taken.


@dataclass(frozen=True)
class _Region:
    """A structure's voxels in the fixed image: a mask, and the ([z,] y, x) index of its corner."""

    mask: np.ndarray
    corner: np.ndarray

    def surface(self, shape: Sequence[int]) -> np.ndarray:
        """The indices of the outermost voxels. A single slice has no top and no bottom."""
        inner = ndimage.binary_erosion(self.mask.reshape(np.array(self.mask.shape)[np.array(shape) > 1]))
        return np.argwhere(self.mask & ~inner.reshape(self.mask.shape)) + self.corner

    def within(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return self.mask[tuple(map(slice, low - self.corner, high - self.corner))]


def _regions(labels: sitk.Image, values: np.ndarray, grid: Grid, transform: sitk.Transform) -> list[_Region | None]:
    """One for each of the rising `values`; None for one that misses the grid."""
    voxels = sitk.GetArrayFromImage(warp(labels, grid, transform, labels=True, fill=0))
    inside = np.nan_to_num(voxels) != 0
    numbers = np.zeros(voxels.shape, np.uint16)
    numbers[inside] = np.searchsorted(values, voxels[inside]) + 1
    return [
        box and _Region(numbers[box] == number, np.array([side.start for side in box]))
        for number, box in enumerate(ndimage.find_objects(numbers, len(values)), 1)
    ]


def _drawn(
    source: ImageSource, image: sitk.Image, side: str, grid: Grid, transform: sitk.Transform
) -> dict[str, Callable[[], _Region | None]]:
    """Each structure by its name, to be brought onto the grid when it is asked for. Named ones may overlap."""
    if named := isinstance(source, str | os.PathLike) and read_structures(source, image):

        def region_of(mask: Callable[[], sitk.Image]) -> _Region | None:
            return _regions(mask(), np.ones(1), grid, transform)[0]

        return {one.name.strip() or f"Structure {one.number}": partial(region_of, one.mask) for one in named}
    labels = read_labels(source, image)
    if labels.GetDimension() != image.GetDimension() or labels.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"'{side}_labels' is no label map of the {side} image. Draw it on that image.")
    voxels = sitk.GetArrayViewFromImage(labels)
    values = np.unique(voxels[np.nan_to_num(voxels) != 0])
    if not 0 < len(values) <= MOST_STRUCTURES:
        raise InputError(f"'{side}_labels' has {len(values):,} labels. Give a map of 1 to {MOST_STRUCTURES:,}.")
    regions = cache(partial(_regions, labels, values, grid, transform))
    return {
        f"Label {value:.12g}": partial(lambda index: regions()[index], index)
        for index, value in enumerate(values.tolist())
    }


def _match(regions: tuple[_Region | None, _Region | None], grid: Grid) -> StructureMatch:
    first, second = regions
    if first is None or second is None:
        return StructureMatch(0.0, None, None)
    low = np.maximum(first.corner, second.corner)
    high = np.maximum(np.minimum(first.corner + first.mask.shape, second.corner + second.mask.shape), low)
    shared = np.count_nonzero(first.within(low, high) & second.within(low, high))
    surfaces = [region.surface(grid.size[::-1]) * grid.spacing[::-1] for region in (first, second)]
    there, back = (
        KDTree(other, balanced_tree=False).query(own[:: -(-len(own) // _MOST_PROBES)])[0]
        for own, other in (surfaces, surfaces[::-1])
    )
    return StructureMatch(
        float(2 * shared / (first.mask.sum() + second.mask.sum())),
        float(there.mean() + back.mean()) / 2,
        float(max(np.percentile(there, 95), np.percentile(back, 95))),
    )


def match_structures(
    images: Sequence[sitk.Image], transform: sitk.Transform, fixed_labels: ImageSource, moving_labels: ImageSource
) -> tuple[dict[str, StructureMatch], list[str]]:
    """On the fixed image's grid: the matches by name, and the names that have no partner.

    Names pair in any letter case, and a label map's are its numbers. One structure on each image pairs by any name.
    """
    grid = Grid.of(images[0])
    fixed = _drawn(fixed_labels, images[0], "fixed", grid, sitk.Transform(len(grid.size), sitk.sitkIdentity))
    moving = _drawn(moving_labels, images[1], "moving", grid, transform)
    folded = {name.casefold(): name for name in moving}
    partners = {
        name: name if name in moving else folded[name.casefold()] for name in fixed if name.casefold() in folded
    }
    if len(fixed) == len(moving) == 1:
        partners = dict(zip(fixed, moving, strict=True))
    if not partners:
        raise InputError(
            f"No structure is on both images. The fixed one has {listed([*fixed])}, and the moving one "
            f"{listed([*moving])}. Give partners the same name or number."
        )
    regions = [(fixed[name](), moving[partner]()) for name, partner in partners.items()]
    unpaired = [name for name in fixed if name not in partners]
    unpaired += [name for name in moving if name not in partners.values()]
    return dict(zip(partners, map_threads(partial(_match, grid=grid), regions), strict=True)), unpaired
