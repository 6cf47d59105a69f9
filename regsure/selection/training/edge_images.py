"""The table of images and label maps that `regsure train-edges` learns from."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.edges.learning import LabelledImage
from regsure.errors import InputError
from regsure.imaging.files import count_values, read_image
from regsure.imaging.resampling import Grid, looks_like_labels
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import checked_image, prepared_volume
from regsure.progress import Progress

MAX_TRAINING_VOXELS = 2**29
_LARGEST_LABEL = 2**24  # Up to here, float32 holds every whole number.
_MOST_VALUES_A_VOXEL = 4  # Colours, or the bytes of a file whose header was not read.


def read_cases(rows: list[tuple[Path, Path, str]], modality: str | None, progress: Progress) -> list[LabelledImage]:
    """Read each (image, label map, subject)."""
    _require_few(sum(count_values(image_path) for image_path, *_ in rows) // _MOST_VALUES_A_VOXEL)
    cases, voxels = [], 0
    for index, (image_path, labels_path, subject) in enumerate(rows):
        progress(index / len(rows), "Reading the images")
        side = f"'{image_path.name}'"
        image = checked_image(image_path, side)
        voxels += image.GetNumberOfPixels()
        _require_few(voxels)
        volume = prepared_volume(image, None, modality, side)[0]
        cases.append(LabelledImage(image_path.name, subject, volume, _label_map(labels_path, image)))
    return cases


def _require_few(voxels: int) -> None:
    if voxels > MAX_TRAINING_VOXELS:
        raise InputError(
            f"The images hold more than the limit of {MAX_TRAINING_VOXELS:,} voxels. "
            "Crop them around the labels, or use fewer."
        )


def _label_map(path: Path, image: sitk.Image) -> Volume:
    labels = read_image(path)
    if labels.GetDimension() != image.GetDimension():
        raise InputError(f"{path} is {labels.GetDimension()}D, and its image {image.GetDimension()}D. Check the table.")
    layers = labels.GetNumberOfComponentsPerPixel()
    if layers > 1:
        colours = sitk.GetArrayViewFromImage(labels)[..., :3]
        if layers < 3 or np.any(colours != colours[..., :1]):
            raise InputError(f"{path} has colours or layers. Export it as a label map, with one number a voxel.")
        labels = sitk.VectorIndexSelectionCast(labels, 0)
    # A picture file has no place in the world, so one of the image's size lies on the image.
    placeless = Grid.of(labels) == Grid.of(sitk.Image(labels.GetSize(), sitk.sitkUInt8))
    if labels.GetSize() == image.GetSize() and (placeless or path.suffix.casefold() in (".png", ".bmp")):
        labels.CopyInformation(image)
    volume = Volume.from_image(labels)
    values = np.unique(volume.voxels)
    if np.any(values != np.round(values)) or np.abs(values).max() > _LARGEST_LABEL or not looks_like_labels(labels):
        raise InputError(
            f"{path} is no label map. It must hold whole numbers, one for each region. Are the columns swapped?"
        )
    corners = volume.corners[:, : image.GetDimension()]
    places = np.array([image.TransformPhysicalPointToContinuousIndex(corner) for corner in corners.tolist()])
    if np.any(places.max(axis=0) < -0.5) or np.any(places.min(axis=0) > np.array(image.GetSize()) - 0.5):
        raise InputError(f"{path} lies outside its image. Check that the two belong together.")
    return volume
