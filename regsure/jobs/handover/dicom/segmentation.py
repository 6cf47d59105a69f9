"""A moved DICOM segmentation, on the slices of the destination's series."""

import copy
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import uid

import regsure
from regsure.errors import InputError
from regsure.imaging.structures import Structure
from regsure.jobs.handover.dicom.objects import NewSeries, read_header, save
from regsure.jobs.handover.fields import upright
from regsure.jobs.handover.route import Route
from regsure.transforms.chains.stages import grid_to_world
from regsure.transforms.chains.warping import warp


def _voxels(regions: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """From each segment's flat indices: a label map, or if they overlap, one mask for each along a last axis."""
    labels = np.zeros(shape, np.min_scalar_type(len(regions)))
    for number, region in enumerate(regions, 1):
        labels.flat[region] = number
    if np.count_nonzero(labels) == sum(map(len, regions)):
        return labels
    masks = np.zeros((labels.size, len(regions)), np.uint8)
    for index, region in enumerate(regions):
        masks[region, index] = 1
    return masks.reshape(*shape, -1)


def write_segmentation(original: Any, structures: list[Structure], output: Path, route: Route) -> None:
    series, images, side = NewSeries.at_end_of(route, original), route.destination.dicom, route.destination.side
    if images is None or not images.frame_of_reference:
        raise InputError(
            f"A DICOM segmentation refers to its images, and the {side} image is not known as a DICOM series. "
            f"Give that series (--{side}), or choose another format."
        )
    grid = route.destination.grid
    is_on_slices = not images.resampled and len(images.files) == len(images.slices)
    grid = grid if is_on_slices else upright(grid)
    stated = {int(segment.SegmentNumber): segment for segment in original.SegmentSequence}
    regions, descriptions = [], []
    for number, one in enumerate(structures, 1):
        moved = warp(one.mask(), grid, route.pull, labels=True)
        regions.append(np.flatnonzero(sitk.GetArrayViewFromImage(moved)))
        if not len(regions[-1]):
            route.note("structure_lost", f"The segment {one.name!r} lies outside the {side} image, and is empty.")
        description = copy.deepcopy(stated[one.number])
        description.SegmentNumber = number
        descriptions.append(highdicom.seg.SegmentDescription.from_dataset(description))
    if original.SegmentationType == "FRACTIONAL":
        route.note("fractions_rounded", f"The fractions of {output.name} were rounded to whole voxels.")

    voxels: Any = _voxels(regions, grid.size[::-1])
    if not is_on_slices:
        channels: Any = {"SegmentNumber": list(range(1, len(regions) + 1))} if voxels.ndim == 4 else None
        affine = grid_to_world(grid)[:, [2, 1, 0, 3]]
        voxels = highdicom.Volume(voxels, affine, "PATIENT", series.frame_of_reference, channels)
    segmentation = highdicom.seg.Segmentation(
        source_images=[read_header(path) for path in images.files],
        pixel_array=voxels,
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=series.uid,
        series_number=1,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer="RegSure",
        manufacturer_model_name="RegSure",
        software_versions=regsure.__version__,
        device_serial_number="0",
        specific_character_set="ISO_IR 192",
    )
    named = series.adopt(original)
    segmentation.SeriesNumber, segmentation.SeriesDescription = named.SeriesNumber, named.SeriesDescription
    save(segmentation, output)
