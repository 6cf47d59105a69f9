"""Recording a person's decision on a result's folder."""

from pathlib import Path

from regsure.errors import InputError, require_choice
from regsure.outputs import AnyPath
from regsure.report.locations import located_settings
from regsure.report.record import read_record
from regsure.report.review import ACCEPTED, REJECTED, ReviewRecord, write_review

_IDENTITY_TAGS = ("PatientName", "PatientID", "StudyDate", "Modality", "SeriesNumber", "SeriesDescription")


def _identity(result: AnyPath) -> str:
    """A line for each of the result's images that is a DICOM series."""
    from pydicom import dcmread

    from regsure.imaging.files import read_image
    from regsure.imaging.formats.dicom.source import dicom_source
    from regsure.imaging.paths import format_of

    settings, lines = located_settings(read_record(result), result), []
    for side in ("fixed", "moving"):
        path = Path(settings[side]) if settings.get(side) else None
        may_be_dicom = path is not None and (path.is_dir() or format_of(path) == "dicom")
        if path and may_be_dicom and (source := dicom_source(read_image(path, series=settings.get(f"{side}_series")))):
            header = dcmread(source.files[0], stop_before_pixels=True, force=True)
            facts = [str(header.get(tag)) for tag in _IDENTITY_TAGS if header.get(tag)]
            lines.append(f"{side.capitalize()}: {', '.join([*facts, source.series_uid])}")
    if not lines:
        raise InputError("Neither image of this result is DICOM, so they name no patient. Put that in the note.")
    return "\n".join(lines)


def review(
    result: AnyPath,
    decision: str,
    *,
    level: int | None = None,
    note: str = "",
    reviewer: str = "",
    identity: bool = False,
) -> ReviewRecord:
    """Record that the result in a folder is "accepted" or "rejected", in review.json and report.html.

    level: the accuracy, from 0 (aligned throughout) to 4 (not usable).
    identity: add the patient and the series, from the DICOM files of a pair.
    """
    require_choice("decision", decision, (ACCEPTED, REJECTED))
    made = ReviewRecord(decision, level, note, reviewer, _identity(result) if identity else "")
    write_review(result, made)
    return made
