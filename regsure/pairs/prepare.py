"""Two images as users bring them, checked and made ready for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.appearance import Appearance, appearance
from regsure.imaging.caveats import pair_caveats
from regsure.imaging.files import ImageSource, read_image
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.masks import blank_padding, keep_inside
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.resampling import Grid
from regsure.imaging.time_points import still_image
from regsure.imaging.volume import Volume
from regsure.pairs.modality import detect_modality
from regsure.pairs.planes import Planes, is_slice
from regsure.selection.options import MODALITIES
from regsure.threads import map_threads
from regsure.transforms.files import TransformSource, read_transform
from regsure.transforms.itk import to_matrix, to_transform

_SMALLEST_SIDE = 8
_SIDES = ("fixed", "moving")


@dataclass(frozen=True)
class Pair:
    """The moving pyramid stands where `initial` puts it, and single slices lie flat as 2D images."""

    fixed: Pyramid
    moving: Pyramid
    modalities: tuple[str, str]
    looks: tuple[Appearance, Appearance]
    fixed_grid: Grid
    largest_voxel_mm: float
    caveats: tuple[list[str], bool]  # What the files leave in doubt, and whether that includes left and right.
    initial: sitk.Transform | None = None
    planes: Planes | None = None

    @property
    def dimension(self) -> int:
        return self.fixed.base.dimension

    def whole_transform(self, found: sitk.Transform) -> sitk.Transform:
        """The transform between the images as given, from one between the two pyramids."""
        if self.planes:
            found = self.planes.lift(found)
        if self.initial is None:
            return found
        if self.initial.IsLinear() and found.IsLinear():
            return to_transform(to_matrix(self.initial) @ to_matrix(found), found.GetDimension())
        whole = sitk.CompositeTransform([self.initial, found])
        whole.FlattenTransform()
        return whole


def default_tolerance(pair: Pair) -> float:
    """The largest voxel side, and at least 2 mm; but under a microscope, 2 mm would excuse any result."""
    return max(
        pair.largest_voxel_mm, min(2.0, min(pair.fixed.base.content_extent, pair.moving.base.content_extent) / 10)
    )


def checked_image(source: ImageSource, side: str) -> sitk.Image:
    image = still_image(read_image(source), f"The {side} image")
    size = image.GetSize()
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"The {side} image has complex values. Register their magnitude.")
    if sorted(size)[-2] < _SMALLEST_SIDE:
        raise InputError(
            f"The {side} image is {' x '.join(map(str, size))} voxels, which is too small. "
            f"It needs {_SMALLEST_SIDE} or more along two axes."
        )
    return image


def _checked_modalities(given: Sequence[str | None] | None) -> list[str | None]:
    if given is None:
        return [None, None]
    names = {name.casefold(): name for name in MODALITIES}
    if isinstance(given, str) or len(given) != 2 or any(one and str(one).casefold() not in names for one in given):
        raise InputError(f"'modalities' must name the fixed and the moving image's, from: {', '.join(MODALITIES)}.")
    return [names[one.casefold()] if one else None for one in given]


def prepared_volume(
    image: sitk.Image, mask: ImageSource | None, modality: str | None, side: str
) -> tuple[Volume, str, Appearance]:
    volume = Volume.from_image(image)
    looks = appearance(volume)
    modality = modality or detect_modality(image, volume, looks)
    volume = blank_padding(volume, fan=modality == "US")
    if mask is not None:
        mask_image = read_image(mask)
        if mask_image.GetDimension() != image.GetDimension():
            raise InputError(f"The {side} mask and the {side} image differ in dimension. Draw it on that image.")
        volume = keep_inside(volume, mask_image, side)
    if not np.fmin.reduce(volume.voxels, axis=None) < np.fmax.reduce(volume.voxels, axis=None):
        where = "" if mask is None else " inside its mask"
        raise InputError(f"The {side} image is empty or constant{where}, so nothing can be aligned. Choose another.")
    return volume, modality, looks


def _placed(moving: Volume, fixed: Volume, initial: sitk.Transform, dimension: int) -> Volume:
    """The moving volume where the initial transform shows it."""
    if initial.GetDimension() != dimension:
        raise InputError(f"The initial transform is {initial.GetDimension()}D, and the images are {dimension}D.")
    if initial.IsLinear():
        matrix = to_matrix(initial)
        if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-12:
            raise InputError("The initial transform flattens the image. Give one that can be inverted.")
        return Volume(moving.voxels, np.linalg.solve(matrix, moving.to_world))
    # A margin around the fixed image keeps what the correction will bring into view.
    margin = fixed.size // 5
    origin = apply_matrix(fixed.to_world, -margin)
    spacing = fixed.spacing[:dimension]
    grid = (fixed.size + 2 * margin)[:dimension].tolist(), initial, sitk.sitkLinear, origin[:dimension], spacing
    directions = (fixed.to_world[:dimension, :dimension] / spacing).ravel()
    warped = Volume.from_image(sitk.Resample(moving.to_image(np.nan, dimension), *grid, directions, np.nan))
    if np.count_nonzero(warped.mask) < _SMALLEST_SIDE**2:
        raise InputError("The initial transform leaves the two images apart. Check its direction, or leave it out.")
    return warped


def prepare_pair(
    fixed: ImageSource,
    moving: ImageSource,
    *,
    initial: TransformSource | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    modalities: Sequence[str | None] | None = None,
) -> Pair:
    given, masks = _checked_modalities(modalities), (fixed_mask, moving_mask)
    start = None if initial is None else sitk.Transform(read_transform(initial)).Downcast()
    images = map_threads(lambda i: checked_image((fixed, moving)[i], _SIDES[i]), range(2))
    kinds = [(image.GetDimension(), min(image.GetSize()) == 1) for image in images]
    if kinds[0] != kinds[1]:
        names = [f"a {dimension}D {'slice' if thin else 'image'}" for dimension, thin in kinds]
        raise InputError(f"The fixed image is {names[0]} and the moving one {names[1]}. Give two of the same kind.")
    volumes, found, looks = zip(
        *map_threads(lambda i: prepared_volume(images[i], masks[i], given[i], _SIDES[i]), range(2)), strict=True
    )
    largest = max(float(volume.spacing[volume.size > 1].max()) for volume in volumes)
    first, second = volumes
    if start is not None:
        second = _placed(second, first, start, kinds[0][0])
    planes = None
    if kinds[0][0] == 3 and is_slice(first):
        planes, first, second = Planes.flatten(first, second)
    grid, caveats = Grid.of(images[0]), pair_caveats(*images)
    return Pair(Pyramid(first), Pyramid(second), found, looks, grid, largest, caveats, start, planes)
