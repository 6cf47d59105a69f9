"""The frames of an enhanced DICOM file. ITK takes them for evenly spaced slices in order, all on the first's scale."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.formats.dicom_headers import DicomFile, dicom_reader

_PIXEL_GROUPS = 0x0028, 0x7FE0
# Our tag, and the functional group and attribute that give it for a frame.
_TAGS = {
    "echo": ("MREchoSequence", "EffectiveEchoTime"),
    "image_type": ("MRImageFrameTypeSequence", "FrameType"),
    "phase": ("FrameContentSequence", "TemporalPositionIndex"),
    "trigger": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
}


def _frame(file: DicomFile, index: int, groups: list[Any], header: Any) -> DicomFile | None:
    def value(group: str, name: str, default: Any = None) -> Any:
        found = (item.get(name) for holder in groups for item in holder.get(group) or ())
        return next((one for one in found if one is not None), default)

    position = value("PlanePositionSequence", "ImagePositionPatient")
    orientation = value("PlaneOrientationSequence", "ImageOrientationPatient")
    if position is None or orientation is None:
        return None
    across, down = np.array(orientation, float).reshape(2, 3)
    between_rows, between_columns = value("PixelMeasuresSequence", "PixelSpacing", file.spacing[1::-1])
    thickness = value("PixelMeasuresSequence", "SliceThickness", 1)
    return replace(
        file,
        tags=file.tags | {tag: str(value(*place, file.tags[tag])) for tag, place in _TAGS.items()},
        size=(*file.size[:2], 1),
        origin=tuple(np.array(position, float).reshape(3).tolist()),
        spacing=(float(between_columns), float(between_rows), abs(float(thickness)) or 1.0),
        direction=tuple(np.column_stack([across, down, np.cross(across, down)]).ravel().tolist()),
        frame=index,
        scale=(
            float(value("PixelValueTransformationSequence", "RescaleSlope", header.get("RescaleSlope") or 1)),
            float(value("PixelValueTransformationSequence", "RescaleIntercept", header.get("RescaleIntercept") or 0)),
        ),
    )


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About values that break the standard, which they may quote.
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:  # pydicom raises whatever a damaged file leads it to.
        raise InputError(f"Cannot read the frames of {path} ({error}). Copy or export it again.") from error


def split_frames(file: DicomFile) -> list[DicomFile]:
    """Each frame as a slice with its own place and scale; or the file itself, if it does not place its frames."""
    with _refusing_damage(file.path):
        header = pydicom.dcmread(file.path, stop_before_pixels=True, force=True)
        own = header.get("PerFrameFunctionalGroupsSequence") or ()
        shared = header.get("SharedFunctionalGroupsSequence") or ()
        found = (_frame(file, index, [groups, *shared], header) for index, groups in enumerate(own))
        frames = [frame for frame in found if frame]
        if frames and len(frames) != file.size[2]:
            raise ValueError(f"it places {len(frames)} of its {file.size[2]} frames")
    return frames or [file]


def stored_frames(path: Path) -> sitk.Image:
    """The frames as they are stored. ITK decodes a copy with only the pixels, since it refuses frames at one place."""
    with tempfile.TemporaryDirectory() as folder:
        with _refusing_damage(path):
            content = pydicom.dcmread(path, force=True)
            for tag in list(content.keys()):
                name = pydicom.datadict.keyword_for_tag(tag)
                if name.startswith("Rescale") or (tag.group not in _PIXEL_GROUPS and name != "SOPClassUID"):
                    del content[tag]
            copy = Path(folder, "frames.dcm")
            content.save_as(copy)
        return dicom_reader(copy).Execute()
