"""A moved DICOM series, as a derived series of single slices."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import uid

from regsure.imaging.formats.dicom.source import DicomSource, Slice, dicom_source
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.dicom.objects import NewSeries, code, decimals, item, place_slice, read_header, remove, save
from regsure.jobs.handover.gradients import turn_along
from regsure.jobs.handover.images import Resampling, is_label_map, note_doubts, output_grid
from regsure.jobs.handover.route import Route
from regsure.transforms.chains.stages import grid_to_world
from regsure.transforms.chains.warping import warp
from regsure.transforms.itk import map_points

_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
# What describes the old slices' geometry or stored values.
_STALE = (
    *("SliceLocation", "SpacingBetweenSlices", "ImagesInAcquisition", "PatientOrientation", "PixelAspectRatio"),
    *("DataCollectionCenterPatient", "ReconstructionTargetCenterPatient", "InStackPositionNumber", "StackID"),
    *("SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries", "LargestPixelValueInSeries"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit", "ModalityLUTSequence", "RealWorldValueMappingSequence"),
    *("PlanarConfiguration", "NumberOfFrames", "FrameIncrementPointer", "PresentationLUTShape", "RescaleSlope"),
    *("RescaleIntercept", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *("DimensionOrganizationSequence", "DimensionIndexSequence", "DimensionOrganizationType"),
)
_OVERLAY_GROUPS = slice(0x50000000, 0x61000000)
# A secondary capture keeps only these of the original's attributes.
_GENERAL = (
    *("Modality", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime", "AcquisitionDate", "ImageType"),
    *("AcquisitionTime", "BodyPartExamined", "Laterality", "Manufacturer", "BurnedInAnnotation"),
    *("LossyImageCompression", "WindowCenter", "WindowWidth", "TemporalPositionIdentifier"),
)
# An enhanced object's attributes under the names that single slices use.
_RENAMED = {"EffectiveEchoTime": "EchoTime", "NominalCardiacTriggerDelayTime": "TriggerTime"}
_FROM_FRAMES = ("RepetitionTime", "FlipAngle", "EchoTrainLength", "KVP", "WindowCenter", "WindowWidth", "RescaleType")
_REQUIRED = {
    "CT": {"KVP": None, "AcquisitionNumber": None},
    "MR": {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength")),
}
# Private attributes from which programs compute an SUV: GE's scan time, and Philips' scale factors.
_SUV_PRIVATE = (0x00090010, 0x0009100D, 0x70530010, 0x70531000, 0x70531009)
_LEVELS = 2**15 - 1


def _single_slice(header: Any, frame: int | None) -> Any:
    """The attributes of one slice, in a storage class of single slices."""
    modality = header.get("Modality")
    if header.SOPClassUID == _CLASSES.get(modality):
        return header
    flat = item(**{keyword: header.get(keyword) for keyword in _GENERAL if keyword in header})
    flat.SOPClassUID, flat.Manufacturer = uid.SecondaryCaptureImageStorage, header.get("Manufacturer")
    if modality not in _REQUIRED or header.get("SamplesPerPixel") != 1:
        flat.ConversionType, flat.PatientOrientation = "WSD", None
        return flat
    flat.update(_REQUIRED[modality])
    flat.SOPClassUID, flat.PatientPosition = _CLASSES[modality], header.get("PatientPosition")
    groups = [
        *header.get("SharedFunctionalGroupsSequence", ()),
        *header.get("PerFrameFunctionalGroupsSequence", ())[frame or 0 :][:1],
    ]
    for element in (element for group in groups for element in group.iterall()):
        if element.keyword in _FROM_FRAMES:
            flat.add(element)
        elif element.keyword in _RENAMED:
            setattr(flat, _RENAMED[element.keyword], decimals([element.value])[0])
    return flat


def _nearest_slices(source: DicomSource, grid: Grid, route: Route) -> list[Slice]:
    """For each new slice, the old one that its middle comes from. Their times and settings differ along a body."""
    middles = [[(grid.size[0] - 1) / 2, (grid.size[1] - 1) / 2, index] for index in range(grid.size[2])]
    depths = map_points(route.pull, apply_matrix(grid_to_world(grid), np.array(middles))) @ source.slices[0].axes[:, 2]
    old_depths = np.array([one.depth for one in source.slices])
    return [source.slices[index] for index in np.abs(depths[:, None] - old_depths).argmin(axis=1)]


def _store(dataset: Any, values: np.ndarray, limits: tuple[float, float], whole_numbers: bool) -> None:
    """Whole numbers are stored as they are. Others are scaled to 16 bits, with no intercept, as PET requires."""
    is_colour = values.ndim == 3
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = (3, "RGB") if is_colour else (1, "MONOCHROME2")
    kind: np.dtype
    if is_colour:
        dataset.PlanarConfiguration, kind, slope = 0, np.dtype("u1"), 1.0
    else:
        kind = np.dtype("<u2" if whole_numbers and limits[0] >= 0 and limits[1] > _LEVELS else "<i2")
        fits = whole_numbers and np.iinfo(kind).min <= limits[0] and limits[1] <= np.iinfo(kind).max
        slope = 1.0 if fits else float(f"{max(np.abs(limits).max() / _LEVELS, 1e-30) * (1 + 1e-6):.8g}")
        if slope != 1 or dataset.SOPClassUID in (_CLASSES["CT"], _CLASSES["PT"]):
            dataset.RescaleSlope, dataset.RescaleIntercept = f"{slope:.8g}", "0"
            if dataset.SOPClassUID not in (_CLASSES["CT"], _CLASSES["PT"]):
                dataset.RescaleType = dataset.get("RescaleType") or "US"
    dataset.BitsAllocated = dataset.BitsStored = 8 * kind.itemsize
    dataset.HighBit, dataset.PixelRepresentation = 8 * kind.itemsize - 1, int(kind.kind == "i")
    dataset.add_new("PixelData", "OB" if is_colour else "OW", np.rint(values / slope).astype(kind).tobytes())


def _keep_quantitative(dataset: Any, original: Any, slices: int, number: int) -> None:
    """An SUV rests on the patient's weight and size at this scan, not at the destination's."""
    remove(dataset, ("PatientWeight", "PatientSize"))
    for tag in ("PatientWeight", "PatientSize", *_SUV_PRIVATE):
        if tag in original:
            dataset.add(original[tag])
    dataset.NumberOfSlices, dataset.ImageIndex = slices, number


def _derived(series: NewSeries, header: Any, old: Slice) -> Any:
    dataset = series.adopt(_single_slice(header, old.frame))
    remove(dataset, _STALE)
    del dataset[_OVERLAY_GROUPS]
    stated = dataset.get("ImageType") or ()
    further = [value for value in ([] if isinstance(stated, str) else stated[2:]) if value not in ("MOSAIC", "VFRAME")]
    if dataset.SOPClassUID == _CLASSES["PT"]:  # The standard allows no secondary PET image.
        dataset.ImageType = ["DERIVED", "PRIMARY", *further]
    else:
        dataset.ImageType = ["DERIVED", "SECONDARY", *(further or ["AXIAL" if dataset.Modality == "CT" else "OTHER"])]
    if dataset.SOPClassUID == uid.SecondaryCaptureImageStorage:
        dataset.PatientOrientation = None
    if "GantryDetectorTilt" in dataset:  # Some programs would shear the new slices by it.
        dataset.GantryDetectorTilt = "0"
    dataset.ContentDate, dataset.ContentTime = series.date, series.time
    dataset.DerivationDescription = "Resampled through a registration"
    dataset.DerivationCodeSequence = [code("113085", "Spatial resampling")]
    reference = item(ReferencedSOPClassUID=old.sop_class_uid, ReferencedSOPInstanceUID=old.sop_instance_uid)
    reference.PurposeOfReferenceCodeSequence = [code("121322", "Source image for image processing operation")]
    reference.SpatialLocationsPreserved = "NO"
    dataset.SourceImageSequence = [reference]
    return dataset


def moved_values(image: sitk.Image, grid: Grid, route: Route, resampling: Resampling, name: str) -> np.ndarray:
    """In floating point, so that they are rounded once."""
    is_colour = image.GetNumberOfComponentsPerPixel() > 1
    floats = sitk.Cast(image, sitk.sitkVectorFloat32 if is_colour else sitk.sitkFloat32)
    for key in image.GetMetaDataKeys():
        floats.SetMetaData(key, image.GetMetaData(key))
    moved = warp(floats, grid, route.pull, labels=is_label_map([image], resampling), fill=resampling.fill)
    note_doubts(image, moved, route, name)
    return np.nan_to_num(sitk.GetArrayFromImage(moved), copy=False, posinf=0, neginf=0)


def write_series(frames: list[sitk.Image], output: Path, route: Route, resampling: Resampling) -> None:
    """Into the folder `output`. A single slice that has a file's name becomes that file."""
    sources = [source for frame in frames if (source := dicom_source(frame))]
    header_of, turn = cache(read_header), cache(lambda: turn_along(route, output.name))
    first = header_of(sources[0].files[0])
    series, grid = NewSeries.at_end_of(route, first), output_grid(frames[0], route, resampling, output.name)
    is_pet = first.SOPClassUID == _CLASSES["PT"]
    if first.get("Modality") == "PT" and not is_pet:
        route.note("pet_as_capture", f"{output.name} keeps its values, but as a secondary capture it gives no SUV.")
    is_one_file = len(frames) == grid.size[2] == 1 and sources[0].files[0].name == output.name
    whole_numbers = "float" not in frames[0].GetPixelIDTypeAsString()
    for time, (frame, source) in enumerate(zip(frames, sources, strict=True)):
        volume = moved_values(frame, grid, route, resampling, output.name)
        limits = float(volume.min()), float(volume.max())
        for index, old in enumerate(_nearest_slices(source, grid, route)):
            number, values = time * grid.size[2] + index + 1, volume[index]
            dataset = _derived(series, header_of(old.path), old)
            place_slice(dataset, grid, index)
            dataset.InstanceNumber = number
            if direction := dataset.get("DiffusionGradientOrientation"):
                dataset.DiffusionGradientOrientation = (turn() @ direction).tolist()
            if len(frames) > 1 and not is_pet:
                dataset.TemporalPositionIdentifier, dataset.NumberOfTemporalPositions = time + 1, len(frames)
            if is_pet:  # Each slice has its own scale, so that a hot one costs the others no precision.
                _keep_quantitative(dataset, header_of(old.path), grid.size[2], number)
                _store(dataset, values, (float(values.min()), float(values.max())), False)
            else:
                _store(dataset, values, limits, whole_numbers)
            save(dataset, output if is_one_file else output / f"{number:06}.dcm")
