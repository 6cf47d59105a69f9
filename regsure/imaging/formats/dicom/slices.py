"""The slices that a DICOM header describes: their places, scales and times."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.datadict import keyword_dict

from regsure.imaging.formats.dicom.datasets import pixel_loader
from regsure.imaging.formats.dicom.source import Slice
from regsure.imaging.formats.dicom.tiles import unpacked

_SERIES_FIELDS = "SeriesInstanceUID SeriesNumber Modality SeriesDescription StudyInstanceUID FrameOfReferenceUID"
_FUNCTIONAL_GROUPS = (
    "PlanePosition PlaneOrientation PixelMeasures PixelValueTransformation FrameContent MREcho MRImageFrameType "
    "CardiacSynchronization PlanePositionVolume PlaneOrientationVolume TemporalPosition"
)
_PIXEL_SPACINGS = "PixelSpacing", "ImagePlanePixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"
_PHILIPS_VOLUME_ORDER = 0x20051596  # Its diffusion series number their files in another order.
_PLANAR_REGION, _CENTIMETRES = 1, 3  # Codes of an ultrasound region.
DAY_MS = 86_400_000


class _Fields:
    """The fields of one frame: its own functional groups, then the shared ones, then the header's."""

    def __init__(self, holders: list[Any]) -> None:
        self._holders = {int(tag): holder for holder in reversed(holders) for tag in holder.keys()}  # noqa: SIM118 (iterating would parse every value)

    def get(self, *names: str | int) -> Any:
        """The first that is present and well formed."""
        for tag in (keyword_dict[name] if isinstance(name, str) else name for name in names):
            if tag in self._holders:
                with suppress(ValueError):
                    if not (element := self._holders[tag][tag]).is_empty:
                        return element.value
        return None

    def text(self, *names: str) -> str:
        value = self.get(*names)
        return "" if value is None else "".join(filter(str.isprintable, str(value))).strip()

    def numbers(self, *names: str | int) -> list[float]:
        value = self.get(*names)
        with suppress(ValueError, TypeError):
            found = [float(one) for one in ([value] if isinstance(value, str | bytes | int | float) else value)]
            return found if all(map(math.isfinite, found)) else []
        return []

    def number(self, *names: str | int) -> float:
        return next(iter(self.numbers(*names)), 0.0)


def _groups(frame: Any) -> list[Any]:
    tags = (keyword_dict[f"{name}Sequence"] for name in _FUNCTIONAL_GROUPS.split())
    return [item for tag in tags if tag in frame for item in frame[tag].value]


def _clock(fields: _Fields) -> float:
    """When it was acquired, in milliseconds."""
    stamp = fields.text("FrameAcquisitionDateTime", "AcquisitionDateTime")
    day, time = (stamp[:8], stamp[8:]) if stamp[8:] else map(fields.text, ("AcquisitionDate", "AcquisitionTime"))
    parts = re.match(r"(\d\d):?(\d\d)?:?(\d\d(?:\.\d+)?)?", time)
    if not parts:
        return 0.0
    hours, minutes, seconds = (float(part or 0) for part in parts.groups())
    clock = 1000 * (3600 * hours + 60 * minutes + seconds)
    with suppress(ValueError):  # Anonymisers blank the date.
        clock += date.fromisoformat(day).toordinal() * DAY_MS
    return clock


def _ultrasound_spacing(fields: _Fields) -> tuple[float, ...] | None:
    """The calibration of the 2D regions, if they agree. Doppler traces and M-mode have other units."""
    spacings = {
        (round(10 * abs(region.number("PhysicalDeltaX")), 9), round(10 * abs(region.number("PhysicalDeltaY")), 9))
        for region in (_Fields([item]) for item in fields.get("SequenceOfUltrasoundRegions") or ())
        if region.get("RegionSpatialFormat") == _PLANAR_REGION
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    }
    return spacings.pop() if len(spacings) == 1 and all(*spacings) else None


def _scaled_type(fields: _Fields, slope: float, intercept: float) -> np.dtype:
    """The stored type if it holds the scaled values, and else the smallest signed one that does."""
    allocated = int(fields.number("BitsAllocated"))
    bits, signed = int(fields.number("BitsStored")), bool(fields.get("PixelRepresentation"))
    if not bits or slope != 1 or not intercept.is_integer():  # Float pixel data states no stored bits.
        return np.dtype(np.float32)
    low = intercept - (2 ** (bits - 1) if signed else 0)
    stored = f"{'i' if signed else 'u'}{max(allocated // 8, 1)}"
    fitting = (kind for kind in (stored, "i2", "i4") if np.iinfo(kind).min <= low <= np.iinfo(kind).max - 2**bits + 1)
    return np.dtype(next(fitting, "f4"))


def _slice(path: Path, load_pixels: Callable[[], Any], fields: _Fields, frame: int | None) -> Slice:
    orientation = fields.numbers("ImageOrientationPatient", "ImageOrientationVolume")
    across, down = np.reshape(orientation if any(orientation) else [1.0, 0, 0, 0, 1, 0], (2, 3))
    axes = np.column_stack([across, down, across[[1, 2, 0]] * down[[2, 0, 1]] - across[[2, 0, 1]] * down[[1, 2, 0]]])
    stated = tuple(fields.numbers(*_PIXEL_SPACINGS)[::-1])
    spacing = stated if len(stated) == 2 and min(stated) > 0 else None
    calibrated = None if spacing else _ultrasound_spacing(fields)
    scale = fields.number("RescaleSlope", "DoseGridScaling") or 1.0, fields.number("RescaleIntercept")
    palette = fields.text("PhotometricInterpretation") == "PALETTE COLOR"
    size = int(fields.number("Rows")), int(fields.number("Columns"))
    return Slice(
        path=path,
        load_pixels=load_pixels,
        frame=frame,
        sop_class_uid=fields.text("SOPClassUID"),
        sop_instance_uid=fields.text("SOPInstanceUID"),
        series={name: fields.text(name) for name in _SERIES_FIELDS.split()},
        position=np.reshape(fields.numbers("ImagePositionPatient", "ImagePositionVolume") or [0.0, 0, 0], 3),
        axes=axes / np.linalg.norm(axes, axis=0),
        shape=(*size, 3) if palette or fields.number("SamplesPerPixel") > 1 else size,
        spacing=spacing or calibrated,
        thickness=abs(fields.number("SpacingBetweenSlices") or fields.number("SliceThickness")) or None,
        scale=scale,
        dtype=np.dtype(np.uint8) if palette else _scaled_type(fields, *scale),
        contrast=(
            fields.number("EchoNumbers"),
            fields.number("EffectiveEchoTime", "EchoTime"),
            fields.text("FrameType", "ImageType"),
        ),
        times={
            "phase": fields.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
            "reference": fields.number("FrameReferenceTime") + 1000 * fields.number("TemporalPositionTimeOffset"),
            "acquisition": fields.number(_PHILIPS_VOLUME_ORDER, "FrameAcquisitionNumber", "AcquisitionNumber"),
            "clock": _clock(fields),
            "trigger": fields.number("NominalCardiacTriggerDelayTime", "TriggerTime"),
            "percent": fields.number("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase"),
            "instance": fields.number("InstanceNumber"),
            "frame": frame or 0,
        },
        caveat="ultrasound" if calibrated else "",
    )


def _unplaced_frames(first: Slice, fields: _Fields, count: int) -> list[Slice]:
    """The frames of a file that places only the first: a cine, a dose grid, or an older kind of volume."""
    offsets, step = fields.numbers("GridFrameOffsetVector"), fields.number("SpacingBetweenSlices")
    delays = fields.numbers("FrameTimeVector")
    times = np.cumsum(delays) if len(delays) == count else np.arange(count) * fields.number("FrameTime")
    caveat = first.caveat
    if len(offsets) == count:
        depths, times = np.subtract(offsets, offsets[0]), np.zeros(count)
    elif step:  # An ultrasound volume has a frame time too, since the standard demands one.
        depths, times = np.arange(count) * step, np.zeros(count)
    elif times.any():
        depths = np.zeros(count)
    else:
        depths, caveat = np.arange(count) * (first.thickness or (first.spacing or (1,))[0]), "unplaced"
    return [
        replace(
            first,
            frame=frame,
            position=first.position + depth * first.axes[:, 2],
            contrast=(*first.contrast, first.path),
            times=first.times | {"reference": time, "frame": frame},
            caveat=caveat,
        )
        for frame, (depth, time) in enumerate(zip(depths, times, strict=True))
    ]


def slices_of(path: Path, header: Any) -> list[Slice]:
    shared = [item for frame in header.get("SharedFunctionalGroupsSequence") or () for item in _groups(frame)]
    detector = (header.get("DetectorInformationSequence") or ())[:1]  # It places a nuclear medicine volume.
    holders = [*shared, header, *detector]
    frames = [_Fields([*_groups(frame), *holders]) for frame in header.get("PerFrameFunctionalGroupsSequence") or ()]
    fields = frames[0] if frames else _Fields(holders)
    count = int(fields.number("NumberOfFrames")) or 1
    if count > 8 * path.stat().st_size or len(frames) not in (0, count):
        raise ValueError(f"it claims {count} frames")
    load_pixels = pixel_loader(path, header)
    if frames and fields.numbers("ImagePositionPatient", "ImagePositionVolume"):
        return [_slice(path, load_pixels, own, frame) for frame, own in enumerate(frames)]
    first = _slice(path, load_pixels, fields, None)
    return _unplaced_frames(first, fields, count) if count > 1 else unpacked(first, header)
