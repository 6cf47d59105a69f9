"""What every object that we write has in common: new UIDs, and its place in a study and a frame of reference."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import ArrayLike
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

import regsure
from regsure.errors import InputError
from regsure.imaging.formats.dicom.datasets import parsing, read_dataset
from regsure.imaging.formats.dicom.source import DicomSource
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.options import PATIENTS
from regsure.jobs.handover.route import Route
from regsure.transforms.chains.stages import grid_to_world

_PATIENT_GROUPS = (0x0010, 0x0012)  # The patient, and the trial or de-identification.
_ALWAYS_PRESENT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_STUDY = (
    *("StudyInstanceUID", "StudyDescription", "IssuerOfAccessionNumberSequence", "ReferencedStudySequence"),
    *("ProcedureCodeSequence", "PhysiciansOfRecord", "NameOfPhysiciansReadingStudy", "AdmissionID"),
    *("AdmittingDiagnosesDescription", "ReferencedPatientSequence"),
)
# What would point into the input's own study, or tell of the making of the input itself.
_STALE = (
    *("InstanceCreatorUID", "ReferencedPerformedProcedureStepSequence", "RequestAttributesSequence"),
    *("ReferencedImageSequence", "SourceImageSequence", "RelatedSeriesSequence", "ReferencedSeriesSequence"),
    *("StudiesContainingOtherReferencedInstancesSequence", "IconImageSequence", "DigitalSignaturesSequence"),
    *("MACParametersSequence", "OriginalAttributesSequence", "DataSetTrailingPadding", "PixelData"),
)
_LONGEST_DESCRIPTION = 64
_SERIES_NUMBER_OFFSET = 1000  # So that a derived series is listed after the acquired ones.


def item(**values: Any) -> Any:
    dataset: Any = Dataset()
    dataset.update(values)
    return dataset


def code(value: str, meaning: str) -> Any:
    return item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def decimals(values: ArrayLike) -> list[str]:
    """Within the 16 characters of a decimal string."""
    return [format_number_as_ds(round(float(value), 12) + 0.0) for value in np.ravel(values)]


def remove(dataset: Any, keywords: Iterable[str]) -> None:
    for keyword in keywords:
        dataset.pop(keyword, None)


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of a copied value that breaks the standard, and may quote a patient's name."""
    with warnings.catch_warnings(action="ignore"):
        yield


def read_header(path: Path) -> Any:
    """With its text decoded, so that it can join text from a file in another character set."""
    with parsing(path):
        dataset = read_dataset(path, stop_before_pixels=True)
        dataset.decode()
    return dataset


def require_one_patient(route: Route, first: Any, second: Any) -> None:
    """The message names no ID, since it may reach a batch's summary."""
    if str(first.get("PatientID") or "").strip() != str(second.get("PatientID") or "").strip():
        route.require_confirmed(PATIENTS, "The DICOM inputs have different patient IDs.")


def instance_references(source: DicomSource) -> list[Any]:
    pairs = dict.fromkeys((one.sop_class_uid, one.sop_instance_uid) for one in source.slices)
    return [item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=instance) for kind, instance in pairs]


def place_slice(dataset: Any, grid: Grid, index: int) -> None:
    to_world = grid_to_world(grid)
    dataset.ImagePositionPatient = decimals(to_world[:3, 3] + index * to_world[:3, 2])
    dataset.ImageOrientationPatient = decimals(np.reshape(grid.direction, (3, 3)).T[:2])
    dataset.PixelSpacing = decimals([grid.spacing[1], grid.spacing[0]])
    dataset.SliceThickness = decimals([abs(np.linalg.det(to_world)) / grid.spacing[0] / grid.spacing[1]])[0]
    dataset.Columns, dataset.Rows = grid.size[:2]


@dataclass(frozen=True)
class NewSeries:
    """A series in the destination's study and frame of reference."""

    host: Any  # The header that gives the patient and the study.
    frame_of_reference: str
    uid: str
    created: datetime

    @classmethod
    def at_end_of(cls, route: Route, original: Any) -> "NewSeries":
        """For what comes of the object `original`. The checks that guard all writing of DICOM are made here."""
        route.require_sound()
        if route.dimension != 3:
            raise InputError("DICOM places images in 3D, and the transform is 2D. Choose another format.")
        destination = route.destination.dicom
        if destination is not None and destination.frame_of_reference:
            host = read_header(destination.files[0])
            require_one_patient(route, host, original)
            return cls(host, destination.frame_of_reference, uid.generate_uid(None), datetime.now())
        side = route.destination.side
        text = f"No DICOM frame of reference is known for the {side} image, so the DICOM outputs share a new one."
        route.note("new_frame", text)
        # Whatever is moved from this study onto this grid lies in one frame, also in a later run.
        frame = uid.generate_uid(entropy_srcs=[str(original.get("StudyInstanceUID")), repr(route.destination.grid)])
        return cls(original, frame, uid.generate_uid(None), datetime.now())

    def adopt(self, original: Any) -> Any:
        """A new instance of this series with the original's other attributes. Private ones may place it, and go."""
        dataset = item()
        for element in original:
            if not element.tag.is_private and element.tag.group not in _PATIENT_GROUPS and element.tag.element:
                dataset.add(copy.deepcopy(element))
        remove(dataset, (*_STALE, *_STUDY, *_ALWAYS_PRESENT))
        dataset.update(dict.fromkeys(_ALWAYS_PRESENT, ""))
        for element in self.host:
            is_patient = element.tag.group in _PATIENT_GROUPS and element.tag.element
            if is_patient or element.keyword in (*_STUDY, *_ALWAYS_PRESENT):
                dataset.add(copy.deepcopy(element))
        dataset.remove_private_tags()
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.SOPInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(None), self.uid
        dataset.FrameOfReferenceUID = self.frame_of_reference
        dataset.SeriesNumber = int(original.get("SeriesNumber") or 0) % _SERIES_NUMBER_OFFSET + _SERIES_NUMBER_OFFSET
        described = f"Registered {original.get('SeriesDescription') or ''}".strip()
        dataset.SeriesDescription = described.encode()[:_LONGEST_DESCRIPTION].decode(errors="ignore")
        dataset.InstanceCreationDate, dataset.InstanceCreationTime = self.date, self.time
        tool = item(Manufacturer="RegSure", SoftwareVersions=regsure.__version__)
        tool.PurposeOfReferenceCodeSequence = [code("109102", "Processing Equipment")]
        dataset.ContributingEquipmentSequence = [*dataset.get("ContributingEquipmentSequence", ()), tool]
        return dataset

    @property
    def date(self) -> str:
        return self.created.strftime("%Y%m%d")

    @property
    def time(self) -> str:
        return self.created.strftime("%H%M%S")


def save(dataset: Any, path: Path, syntax: str = uid.ExplicitVRLittleEndian) -> None:
    """Into a staged folder, which appears whole or not at all."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
