"""Two images as users bring them, checked and made ready for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.appearance import Appearance, appearance
from regsure.imaging.caveats import pair_caveats
from regsure.imaging.files import ImageSource, read_image, read_labels
from regsure.imaging.fixtures import without_field_stop, without_overlay
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.masks import blank_padding, keep_inside, without_ringing
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.resampling import Grid
from regsure.imaging.time_points import still_image
from regsure.imaging.volume import Volume
from regsure.pairs.modality import detect_modality
from regsure.pairs.planes import Planes, is_slice
from regsure.selection.options import MODALITIES
from regsure.threads import map_threads
from regsure.transforms.files import TransformSource, read_transform
from regsure.transforms.itk import map_points, to_matrix, to_transform
from regsure.transforms.transform import Transform
from regsure.verdict import Reason

_SMALLEST_SIDE = 8
_LEAST_TOLERANCE_MM, _MOST_TOLERANCE_MM = 2.0, 5.0
_TOLERANCES_ACROSS = 10  # Under a microscope, 2 mm would excuse any result.
_INITIAL_MARGIN = 5  # The fixed image is this many margins wide.
SIDES = ("fixed", "moving")


class PosePrior(Protocol):
    """What is known of the pose beside the images."""

    @property
    def near(self) -> bool:
        """Whether the images stand roughly right."""

    def penalties(self, matrices: np.ndarray) -> np.ndarray:
        """What the search takes from the scores of these poses, which lead from fixed to moving points."""


@dataclass(frozen=True)
class Pair:
    """The moving pyramid stands where `initial` puts it, and single slices lie flat as 2D images."""

    fixed: Pyramid
    moving: Pyramid
    modalities: tuple[str, str]
    appearances: tuple[Appearance, Appearance]
    fixed_grid: Grid
    largest_voxel_mm: float
    caveats: list[Reason]  # What the files leave uncertain.
    initial: sitk.Transform | None
    planes: Planes | None
    images: Sequence[sitk.Image]  # As given.
    masks: Sequence[ImageSource | None]
    prior: PosePrior | None = None

    @property
    def dimension(self) -> int:
        return self.fixed.base.dimension

    def with_surround(self) -> "Pair":
        """Prepared again, with the outline against a blank surround as content."""
        return _prepared(self.images, self.masks, self.modalities, self.initial, surround=True)

    def placed_by(self, initial: sitk.Transform) -> "Pair":
        """Prepared again, with another initial transform."""
        return _prepared(self.images, self.masks, self.modalities, initial, surround=False)

    def in_image(self, side: str, points: np.ndarray) -> np.ndarray:
        """Where points of the "fixed" or the "moving" pyramid lie in that image as it was given."""
        if self.planes:
            points = apply_matrix(getattr(self.planes, side), points)
        return points if side == "fixed" or self.initial is None else map_points(self.initial, points)

    def whole_transform(self, between_pyramids: Transform) -> sitk.Transform:
        """The transform between the images as given."""
        if self.planes:
            between_pyramids = between_pyramids.lifted(self.planes.fixed, self.planes.moving)
        found = between_pyramids.to_itk()
        if self.initial is None:
            return found
        if self.initial.IsLinear() and found.IsLinear():
            return to_transform(to_matrix(self.initial) @ between_pyramids.linear, found.GetDimension())
        whole = sitk.CompositeTransform([self.initial, found])
        whole.FlattenTransform()
        return whole


def default_tolerance(pair: Pair) -> float:
    """In mm: the largest voxel side, from 2 to 5 mm. It is less only for tiny images."""
    extent = min(pair.fixed.base.content_extent, pair.moving.base.content_extent)
    return min(max(pair.largest_voxel_mm, min(_LEAST_TOLERANCE_MM, extent / _TOLERANCES_ACROSS)), _MOST_TOLERANCE_MM)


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
    names = {name.casefold(): name for name in MODALITIES} | {"spect": "PET"}
    if isinstance(given, str) or len(given) != 2 or any(one and str(one).casefold() not in names for one in given):
        raise InputError(f"'modalities' must name the fixed and the moving image's, from: {', '.join(MODALITIES)}.")
    return [names[one.casefold()] if one else None for one in given]


def prepared_volume(
    image: sitk.Image, mask: ImageSource | None, modality: str | None, side: str, *, surround: bool = False
) -> tuple[Volume, str, Appearance]:
    """The volume, its modality and its appearance. With `surround`, a blank one stays content, except around a fan."""
    volume = without_ringing(Volume.from_image(image))
    looks = appearance(volume)
    modality = modality or detect_modality(image, volume)
    if modality == "other" and volume.dimension == 2:
        volume = without_field_stop(volume)
    volume = blank_padding(volume, fan=modality == "US", keep_surround=surround)
    if mask is not None:
        mask_image = read_labels(mask, image, as_mask=True)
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
    margin = fixed.size // _INITIAL_MARGIN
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
    start = None if initial is None else sitk.Transform(read_transform(initial, fixed, moving)).Downcast()
    images = map_threads(lambda i: checked_image((fixed, moving)[i], SIDES[i]), range(2))
    fixed_kind, moving_kind = map(_kind, images)
    if fixed_kind != moving_kind:
        raise InputError(
            f"The fixed image is {fixed_kind} and the moving one {moving_kind}. Give two of the same kind."
        )
    return _prepared(images, masks, given, start, surround=False)


def _prepared(
    images: Sequence[sitk.Image],
    masks: Sequence[ImageSource | None],
    modalities: Sequence[str | None],
    start: sitk.Transform | None,
    *,
    surround: bool,
) -> Pair:
    prepared = map_threads(
        lambda i: prepared_volume(images[i], masks[i], modalities[i], SIDES[i], surround=surround), range(2)
    )
    (first, second), found, appearances = zip(*prepared, strict=True)
    largest = max(float(volume.spacing[volume.size > 1].max()) for volume in (first, second))
    dimension = images[0].GetDimension()
    if first.dimension == 2:
        first, second = without_overlay(first, second)
    if start is not None:
        second = _placed(second, first, start, dimension)
    planes = None
    if dimension == 3 and is_slice(first):
        planes, first, second = Planes.flatten(first, second)
    grid, caveats = Grid.of(images[0]), pair_caveats(*images)
    return Pair(
        Pyramid(first), Pyramid(second), found, appearances, grid, largest, caveats, start, planes, images, masks
    )


def _kind(image: sitk.Image) -> str:
    return f"a {image.GetDimension()}D {'slice' if min(image.GetSize()) == 1 else 'image'}"
