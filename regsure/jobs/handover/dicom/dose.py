"""A moved RT dose. Each point keeps its dose; the energy in a volume that the deformation stretches is not kept."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.imaging.formats.dicom.source import dicom_source
from regsure.jobs.handover.dicom.objects import NewSeries, decimals, place_slice, read_header, remove, save
from regsure.jobs.handover.dicom.series import moved_values
from regsure.jobs.handover.fields import upright
from regsure.jobs.handover.images import Resampling, output_grid
from regsure.jobs.handover.route import Route

# Histograms and isodose lines were computed in the old frame.
_STALE = (
    *("DVHSequence", "DVHNormalizationPoint", "DVHNormalizationDoseValue", "ReferencedStructureSetSequence"),
    *("StructureSetROISequence", "ROIContourSequence", "RTDoseROISequence", "ReferencedFrameOfReferenceSequence"),
    *("SmallestImagePixelValue", "LargestImagePixelValue", "SliceLocation", "SpacingBetweenSlices"),
)
_LEVELS = 2**31 - 1


def write_dose(frames: list[sitk.Image], output: Path, route: Route, resampling: Resampling) -> None:
    """On the destination's axes. It keeps its own spacing unless a reference gives the grid."""
    image, source = frames[0], dicom_source(frames[0])
    assert source is not None
    original = read_header(source.files[0])
    series = NewSeries.at_end_of(route, original)
    interpolation = "linear" if resampling.interpolation == "auto" else resampling.interpolation
    resampling = replace(resampling, interpolation=interpolation, keep_spacing=resampling.reference is None)
    grid = upright(output_grid(image, route, resampling, output.name))
    values = moved_values(image, grid, route, resampling, output.name).astype(float)

    dataset = series.adopt(original)
    remove(dataset, _STALE)
    place_slice(dataset, grid, 0)
    dataset.NumberOfFrames, dataset.FrameIncrementPointer = grid.size[2], 0x3004000C
    dataset.GridFrameOffsetVector = decimals(np.arange(grid.size[2]) * grid.spacing[2])
    dataset.SpatialTransformOfDose = "RIGID" if route.is_linear else "NON_RIGID"
    dataset.ReferencedSpatialRegistrationSequence = []
    if dataset.get("NormalizationPoint"):
        dataset.NormalizationPoint = decimals(route.push(np.array([dataset.NormalizationPoint], float)))
    dataset.DoseGridScaling = f"{(np.abs(values).max() or 1) / _LEVELS * (1 + 1e-6):.8g}"
    is_signed = dataset.get("DoseType") == "ERROR"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 32, 32, 31, int(is_signed)
    dataset.add_new("PixelData", "OW", np.rint(values / float(dataset.DoseGridScaling)).astype("<i4").tobytes())
    save(dataset, output if source.files[0].name == output.name else output / "dose.dcm")
