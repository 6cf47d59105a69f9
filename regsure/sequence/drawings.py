"""Label maps that were drawn on one frame, from an array, an image or a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError


def labels_on_grid(source: Any, shape: tuple[int, ...], index_to_world: np.ndarray) -> np.ndarray:
    """The labels on a frame's (z, y, x) voxels. A volume with a place of its own in the world may have any grid."""
    is_file_or_image = isinstance(source, str | os.PathLike | sitk.Image)
    values = _read(source, shape, index_to_world) if is_file_or_image else np.asarray(source)
    wanted = shape if shape[0] > 1 else shape[1:]
    if values.squeeze().shape != wanted:
        raise InputError(
            f"The labels have the shape {values.squeeze().shape}, but a frame has {wanted}. Draw them on one frame, "
            "or give points as rows of coordinates."
        )
    if values.dtype.kind not in "biuf" or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError("The labels are not whole numbers. Give a label map, with 0 for the background.")
    return values.reshape(shape)


def is_placed(index_to_world: np.ndarray) -> bool:
    """Whether a grid has more than a spacing."""
    return not np.array_equal(index_to_world, np.abs(np.diag(np.diag(index_to_world))))


def read_pages(source: Any, most: int) -> np.ndarray | None:
    """The (pages, channels, z, y, x) values of a TIFF or .npy file; None for any other source."""
    from regsure.imaging.formats.sources import open_movie  # It needs more than Slicer bundles.

    if not (isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".tif", ".tiff")):
        return None
    with open_movie(source) as file:
        if len(file) > most:  # Too many pages for one frame. Its shape alone gets it refused, so read none.
            return np.broadcast_to(False, file.shape)
        return file.read(np.arange(len(file)))


def _read(
    source: str | os.PathLike[str] | sitk.Image, shape: tuple[int, ...], index_to_world: np.ndarray
) -> np.ndarray:
    # The readers need more than Slicer bundles, and arrays do without them.
    from regsure.imaging.files import read_labels
    from regsure.imaging.geometry import index_to_world as placement_of
    from regsure.transforms.chains.stages import grid_at, image_on

    if (pages := read_pages(source, shape[0])) is not None:
        return pages
    frame = image_on(grid_at(shape[::-1], index_to_world), np.zeros(shape, np.uint8))
    placed = is_placed(index_to_world)
    labels = read_labels(source, frame if placed else None)
    if placed and shape[0] > 1 and labels.GetDimension() == 3 and is_placed(placement_of(labels)):
        labels = sitk.Resample(labels, frame, sitk.Transform(), sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(labels)
