"""Measuring a transform by what was drawn and placed on both images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_labels
from regsure.imaging.points.lists import listed, with_dimensions
from regsure.pairs.checking.measurements import Measurements, StructureMatch
from regsure.pairs.prepare import SIDES
from regsure.transforms.itk import map_points

_MARGIN = 0.1  # Of an image's size: a landmark may lie just outside a cropped one.


@dataclass(frozen=True)
class PlacedPairs:
    """Points (n, 3) of the two images."""

    names: list[str]
    fixed: np.ndarray
    moving: np.ndarray
    unpaired: list[str]


@dataclass(frozen=True, kw_only=True)
class Drawings:
    """What a user has marked on a pair, as `register` takes it."""

    fixed_labels: ImageSource | None = None
    moving_labels: ImageSource | None = None
    fixed_target: Any = None
    moving_target: Any = None
    landmarks: Any = None
    carried: Sequence[ImageSource] = ()  # Further label maps of the moving image.

    def check(self) -> None:
        if (self.fixed_labels is None) != (self.moving_labels is None):
            raise InputError("Structures are measured in pairs. Give 'fixed_labels' and 'moving_labels'.")
        if self.landmarks is not None and (not isinstance(self.landmarks, tuple | list) or len(self.landmarks) != 2):
            raise InputError("'landmarks' must be two lists of points or two files: the fixed and the moving one.")

    def pairs(self, images: Sequence[sitk.Image]) -> PlacedPairs:
        """The landmarks."""
        from regsure.imaging.points.pairing import pair_lists
        from regsure.pairs.guides.placed_points import lie_in, points_on_image

        first, second = (
            points_on_image(*each, "landmarks") for each in zip(self.landmarks, images, SIDES, strict=True)
        )
        pairs = pair_lists(first, second).without_repeats()
        names = [name for name, used in zip(pairs.labels, pairs.used, strict=True) if used]
        if not names:
            raise InputError("No landmark is placed on both images. Place some, or leave the landmarks out.")
        fixed, moving = (with_dimensions(getattr(pairs, side)[pairs.used], 3, "landmarks") for side in SIDES)
        for side, image, points in zip(SIDES, images, (fixed, moving), strict=True):
            if outside := [names[row] for row in np.flatnonzero(~lie_in(image, points, _MARGIN))]:
                raise InputError(
                    f"These {side} landmarks lie outside the {side} image: {listed(outside)}. Check that the fixed "
                    "list comes first, and that both are in LPS millimetres."
                )
        distinct = [name if names.count(name) == 1 else f"{name} ({row + 1})" for row, name in enumerate(names)]
        return PlacedPairs(distinct, fixed, moving, list(pairs.unpaired))


def measure(
    images: Sequence[sitk.Image], transform: sitk.Transform, drawings: Drawings, *, guided: bool = False, **known: Any
) -> Measurements:
    """`known` has the other fields of the result."""
    sides = (
        side for image in images for side, size in zip(image.GetSpacing(), image.GetSize(), strict=True) if size > 1
    )
    structures: dict[str, StructureMatch] = {}
    errors: dict[str, float] = {}
    unpaired: list[str] = []
    if drawings.fixed_labels is not None and drawings.moving_labels is not None:
        from regsure.pairs.checking.structures import match_structures

        drawn = [drawings.fixed_labels, drawings.moving_labels]
        if guided:  # They were drawn together by their numbers, whatever their names.
            drawn = [*map(read_labels, drawn, images)]
        structures, unpaired = match_structures(images, transform, *drawn)
    if drawings.landmarks is not None:
        pairs = drawings.pairs(images)
        misses = np.linalg.norm(map_points(transform, pairs.fixed) - pairs.moving, axis=1)
        errors = dict(zip(pairs.names, misses.tolist(), strict=True))
        unpaired += pairs.unpaired
    return Measurements(max(sides), structures, errors, unpaired=unpaired, guided=guided, **known)
