"""Label maps and masks that a user drew, placed on a prepared pair."""

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_labels
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import SIDES, Pair

_MOST_VOXELS = 2_000_000


def labels_on(pair: Pair, side: str, source: ImageSource, option: str, *, as_mask: bool = False) -> Volume:
    """The labels on a level of the "fixed" or the "moving" pyramid, and 0 elsewhere. `option` names them in errors."""
    image, pyramid = pair.images[SIDES.index(side)], getattr(pair, side)
    drawn = read_labels(source, image, as_mask=as_mask)
    if drawn.GetDimension() != image.GetDimension():
        raise InputError(f"'{option}' and the {side} image differ in dimension. Draw it on that image.")
    labels, level = Volume.from_image(drawn), pyramid.level(pyramid.base.spacing_for(_MOST_VOXELS))
    points = pair.in_image(side, apply_matrix(level.to_world, grid_indices(level.voxels.shape)))
    values = labels.nearest(points)
    if not values.any():
        raise InputError(f"'{option}' marks nothing in the {side} image. Draw it on that image.")
    return level.with_voxels(values.reshape(level.voxels.shape))
