"""A folder of DICOM slices that were taken again and again at the same places."""

from pathlib import Path

from regsure.sequence.movie import Movie

_TEMPORAL_POSITION, _TRIGGER_TIME, _ACQUISITION_TIME, _INSTANCE = "0020|0100", "0018|1060", "0008|0032", "0020|0013"


def dicom_movie(folder: Path, series: str | None) -> Movie | None:
    """The sequence in a folder, or None if it holds no DICOM."""
    return None
