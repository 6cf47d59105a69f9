"""A moved RT structure set. Planning systems take contours only in the slices of the series that they refer to."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from regsure.imaging.formats.dicom.source import DicomSource, Slice
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.dicom.contouring import moved_contours
from regsure.jobs.handover.dicom.objects import NewSeries, instance_references, item, remove, save
from regsure.jobs.handover.route import Route
from regsure.transforms.chains.stages import grid_to_world

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_REVIEW = ("ReviewDate", "ReviewTime", "ReviewerName")


def _contour(kind: str, points: np.ndarray, on: Slice | None = None) -> Any:
    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points))
    contour.ContourData = [f"{value:.4f}" for value in points.ravel().tolist()]
    if on is not None:
        image = item(ReferencedSOPClassUID=on.sop_class_uid, ReferencedSOPInstanceUID=on.sop_instance_uid)
        if on.frame is not None and on.sop_class_uid != uid.MRImageStorage:
            image.ReferencedFrameNumber = on.frame + 1
        contour.ContourImageSequence = [image]
    return contour


def _slice_depths(grid: Grid, series: DicomSource | None) -> dict[float, Slice | None]:
    """Where the slices lie along the grid's third axis. Those of an uneven series lie between its planes."""
    if series is None:
        return dict.fromkeys(map(float, range(grid.size[2])))
    depths = apply_matrix(np.linalg.inv(grid_to_world(grid)), np.array([one.position for one in series.slices]))[:, 2]
    return dict(zip(depths.tolist(), series.slices, strict=True))


def _moved(old: Any, name: str, route: Route) -> list[Any]:
    """A structure's contours. Points and open lines just move."""
    closed, moved = [], []
    for contour in old:
        kind, points = contour.ContourGeometricType, np.array(contour.ContourData, float).reshape(-1, 3)
        if "CLOSED" not in kind:
            moved.append(_contour("POINT" if kind == "POINT" else "OPEN_NONPLANAR", route.push(points)))
        elif len(points) >= 3:
            closed.append(points)
    if closed:
        grid, side = route.destination.grid, route.destination.side
        slices = _slice_depths(grid, route.destination.dicom)
        found, is_cut = moved_contours(closed, route, grid, list(slices))
        moved += [_contour("CLOSED_PLANAR", points, slices[depth]) for depth, points in found]
        if not found:
            route.note("structure_lost", f"The structure {name!r} meets no slice of the {side} image, and is empty.")
        elif is_cut:
            route.note("structure_cut", f"The structure {name!r} reaches past the {side} image's slices, and is cut.")
    return moved


def _referenced_frame(series: NewSeries, images: DicomSource | None) -> Any:
    frame = item(FrameOfReferenceUID=series.frame_of_reference)
    if images is not None:
        one = item(SeriesInstanceUID=images.series_uid, ContourImageSequence=instance_references(images))
        study = item(ReferencedSOPClassUID=_STUDY_CLASS, ReferencedSOPInstanceUID=images.study_uid)
        study.RTReferencedSeriesSequence = [one]
        frame.RTReferencedStudySequence = [study]
    return frame


def write_structure_set(original: Any, chosen: Collection[int] | None, output: Path, route: Route) -> None:
    """All the structures, or those with the `chosen` numbers. They keep their names and colours, but no approval."""
    series = NewSeries.at_end_of(route, original)
    dataset = series.adopt(original)
    if chosen is not None:
        dataset.StructureSetROISequence = [one for one in dataset.StructureSetROISequence if one.ROINumber in chosen]
        for keyword in {"ROIContourSequence", "RTROIObservationsSequence"} & {*dataset.dir()}:
            dataset[keyword].value = [one for one in dataset[keyword] if one.ReferencedROINumber in chosen]
    names = {}
    for region in dataset.StructureSetROISequence:
        names[region.ROINumber] = str(region.get("ROIName") or "")
        region.ReferencedFrameOfReferenceUID = series.frame_of_reference
        remove(region, ["ROIVolume"])
    for drawing in dataset.ROIContourSequence:
        contours = _moved(drawing.get("ContourSequence") or (), names.get(drawing.ReferencedROINumber, ""), route)
        remove(drawing, ["ContourSequence", "SourcePixelPlanesCharacteristicsSequence"])
        if contours:
            drawing.ContourSequence = contours
    dataset.ReferencedFrameOfReferenceSequence = [_referenced_frame(series, route.destination.dicom)]
    before = item(ReferencedSOPClassUID=original.SOPClassUID, ReferencedSOPInstanceUID=original.SOPInstanceUID)
    dataset.PredecessorStructureSetSequence = [before]
    dataset.StructureSetDate, dataset.StructureSetTime = series.date, series.time
    dataset.OperatorsName, dataset.ApprovalStatus = None, "UNAPPROVED"
    remove(dataset, _REVIEW)
    save(dataset, output, uid.ImplicitVRLittleEndian)  # An explicit one cannot hold a long contour.
