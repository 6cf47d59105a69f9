"""The frames of an enhanced DICOM file. ITK takes them for evenly spaced slices in order, all on the first's scale."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pydicom

from regsure.errors import InputError
from regsure.imaging.dicom_headers import DicomFile

# Our tag, and the functional group and attribute that give it for a frame.
_TAGS = {
    "echo": ("MREchoSequence", "EffectiveEchoTime"),
    "image_type": ("MRImageFrameTypeSequence", "FrameType"),
    "phase": ("FrameContentSequence", "TemporalPositionIndex"),
    "trigger": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
}


def _frame(file: DicomFile, index: int, groups: list[Any]) -> DicomFile | None:
    def value(group: str, name: str, default: Any = None) -> Any:
        found = (item.get(name) for holder in groups for item in holder.get(group) or ())
        return next((one for one in found if one is not None), default)

    position = value("PlanePositionSequence", "ImagePositionPatient")
    orientation = value("PlaneOrientationSequence", "ImageOrientationPatient")
    if position is None or orientation is None:
        return None
    across, down = np.array(orientation, float).reshape(2, 3)
    between_rows, between_columns = value("PixelMeasuresSequence", "PixelSpacing", file.spacing[1::-1])
    return replace(
        file,
        tags=file.tags | {tag: str(value(*place, file.tags[tag])) for tag, place in _TAGS.items()},
        size=(*file.size[:2], 1),
        origin=tuple(np.array(position, float).reshape(3).tolist()),
        spacing=(float(between_columns), float(between_rows), file.spacing[2]),
        direction=tuple(np.column_stack([across, down, np.cross(across, down)]).ravel().tolist()),
        frame=index,
        scale=(
            float(value("PixelValueTransformationSequence", "RescaleSlope", 1)),
            float(value("PixelValueTransformationSequence", "RescaleIntercept", 0)),
        ),
    )


def _frames(file: DicomFile) -> list[DicomFile]:
    header = pydicom.dcmread(file.path, stop_before_pixels=True, force=True)
    own = header.get("PerFrameFunctionalGroupsSequence") or ()
    shared = header.get("SharedFunctionalGroupsSequence") or ()
    frames = [frame for index, groups in enumerate(own) if (frame := _frame(file, index, [groups, *shared]))]
    if not frames:
        return [file]
    if len(frames) != file.size[2]:
        raise ValueError(f"it places {len(frames)} of its {file.size[2]} frames")
    slope, intercept = frames[0].scale
    # ITK will have applied the first frame's scale.
    return [
        replace(one, scale=(one.scale[0] / slope, one.scale[1] - intercept * one.scale[0] / slope)) for one in frames
    ]


def split_frames(file: DicomFile) -> list[DicomFile]:
    """Each frame as a slice with its own place and scale; or the file itself, if it does not place its frames."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About values that break the standard, which they may quote.
            return _frames(file)
    except Exception as error:  # pydicom raises whatever a damaged file leads it to.
        raise InputError(f"Cannot read the frames of {file.path} ({error}). Copy or export it again.") from error
