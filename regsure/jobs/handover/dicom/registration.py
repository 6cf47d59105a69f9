"""A transform as a Spatial Registration, or a Deformable Spatial Registration (PS3.3, A.39)."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

import regsure
from regsure.errors import InputError
from regsure.imaging.formats.dicom.source import DicomSource
from regsure.jobs.handover.dicom.objects import (
    NewSeries,
    code,
    decimals,
    instance_references,
    item,
    quietly,
    read_header,
    save,
)
from regsure.jobs.handover.fields import displacements, fine_enough, mapping_of, sampling_gap, upright
from regsure.jobs.handover.route import End, Route
from regsure.transforms.chains.stages import inverse_matrix
from regsure.transforms.itk import to_matrix

_MOST_VECTORS = 2**25  # 400 MB.
_ROUNDING = 1e-6
_UNSEEN = 0.8  # The worst gap of all may be larger than that of the sampled cells by this factor's inverse.


def _series_of(end: End) -> DicomSource:
    if end.dicom is None or not end.dicom.frame_of_reference:
        raise InputError(
            f"A DICOM registration links two frames of reference, and none is known for the {end.side} image. "
            f"Register the DICOM series themselves, or give that series (--{end.side})."
        )
    return end.dicom


def _matrix_item(matrix: np.ndarray) -> Any:
    is_rigid = np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=_ROUNDING) and np.linalg.det(matrix) > 0
    return item(
        FrameOfReferenceTransformationMatrix=decimals(matrix),
        FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE",
    )


def _method(moves: bool) -> list[Any]:
    return [code("125024", "Image Content-based Alignment") if moves else code("125021", "Frame of Reference Identity")]


def _linear_item(series: DicomSource, matrix: np.ndarray, *, moves: bool) -> Any:
    """The matrix leads from the series' frame into the object's own."""
    matrices = item(MatrixSequence=[_matrix_item(matrix)], RegistrationTypeCodeSequence=_method(moves))
    return item(
        FrameOfReferenceUID=series.frame_of_reference,
        ReferencedImageSequence=instance_references(series),
        MatrixRegistrationSequence=[matrices],
    )


def _deformable_item(series: DicomSource, *, moves: bool) -> Any:
    return item(
        SourceFrameOfReferenceUID=series.frame_of_reference,
        ReferencedImageSequence=instance_references(series),
        RegistrationTypeCodeSequence=_method(moves),
    )


def _grid_item(route: Route, gap_mm: float) -> tuple[Any, float]:
    """The vectors hold the whole transform, since programs disagree on how matrices would combine with them."""
    mapping = mapping_of(route.pull)
    grid = fine_enough(mapping, upright(route.destination.grid), _UNSEEN * gap_mm, _MOST_VECTORS)
    vectors = item(
        ImagePositionPatient=decimals(grid.origin),
        ImageOrientationPatient=decimals(np.reshape(grid.direction, (3, 3)).T[:2]),
        GridDimensions=list(grid.size),
        GridResolution=list(grid.spacing),
        VectorGridData=displacements(mapping, grid).astype("<f4", copy=False).tobytes(),
    )
    return vectors, sampling_gap(mapping, grid)


def _list_references(dataset: Any, sources: list[DicomSource]) -> None:
    """Every referenced instance under its series, and those of another study under that."""
    for source in {source.series_uid: source for source in sources}.values():
        series = item(SeriesInstanceUID=source.series_uid, ReferencedInstanceSequence=instance_references(source))
        if source.study_uid == dataset.StudyInstanceUID:
            dataset.ReferencedSeriesSequence = [*dataset.get("ReferencedSeriesSequence", ()), series]
        else:
            study = item(StudyInstanceUID=source.study_uid, ReferencedSeriesSequence=[series])
            dataset.StudiesContainingOtherReferencedInstancesSequence = [study]


def write_registration(path: Path, route: Route, gap_mm: float) -> float:
    """In the destination's frame. Returns how far a deformation's grid strays, which should be within `gap_mm`."""
    registered, source = _series_of(route.destination), _series_of(route.source)
    with quietly():
        series = NewSeries.at_end_of(route, read_header(source.files[0]))
        dataset = series.adopt(item(Modality="REG", SeriesDescription=source.modality, InstanceNumber=1))
        if "BodyPartExamined" in series.host:
            dataset.BodyPartExamined = series.host.BodyPartExamined
        if "Laterality" in series.host or "BodyPartExamined" not in series.host:
            dataset.Laterality = series.host.get("Laterality")
        dataset.SeriesDate = dataset.ContentDate = series.date
        dataset.SeriesTime = dataset.ContentTime = series.time
        dataset.ContentLabel, dataset.ContentCreatorName = "REGISTRATION", None
        dataset.ContentDescription = f"RegSure: {route.verdict or 'no verdict'}"
        dataset.Manufacturer = dataset.ManufacturerModelName = "RegSure"
        dataset.SoftwareVersions, dataset.DeviceSerialNumber = regsure.__version__, "0"
        _list_references(dataset, [registered, source])
        gap = 0.0
        if route.is_linear:
            dataset.SOPClassUID = uid.SpatialRegistrationStorage
            moved = _linear_item(source, inverse_matrix(to_matrix(route.pull)), moves=True)
            dataset.RegistrationSequence = [_linear_item(registered, np.eye(4), moves=False), moved]
        else:
            dataset.SOPClassUID, moved = uid.DeformableSpatialRegistrationStorage, _deformable_item(source, moves=True)
            vectors, gap = _grid_item(route, gap_mm)
            moved.DeformableRegistrationGridSequence = [vectors]
            dataset.DeformableRegistrationSequence = [_deformable_item(registered, moves=False), moved]
        save(dataset, path)
    if registered.frame_of_reference == source.frame_of_reference:
        text = "Both series have one frame of reference, so some programs will ignore the registration."
        route.note("same_frame", f"{text} Give them the series from 'regsure apply' instead.")
    return gap
