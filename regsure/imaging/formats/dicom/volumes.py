"""Sorted DICOM slices, read as volumes on an even grid."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.caveats import NO_SLICE_SPACING
from regsure.imaging.formats.dicom.datasets import stored_frames
from regsure.imaging.formats.dicom.order import SAME_PLACE_MM, Stack, frame_times
from regsure.imaging.formats.dicom.source import MODALITY_TAG, DicomSource
from regsure.imaging.formats.nrrd_writing import as_slicer_sequence
from regsure.imaging.formats.reading import Reading
from regsure.imaging.geometry import homogeneous
from regsure.imaging.limits import cut_short, require_size
from regsure.imaging.movie import Movie, array_movie
from regsure.verdict import Reason

CAVEATS = {
    "unplaced": NO_SLICE_SPACING,
    "tile_order": Reason("may_be_mirrored", "is a mosaic that does not state in which direction its slices run."),
    "ultrasound": Reason(
        "file_caveat",
        "takes its pixel size from its ultrasound region. So does Slicer's DICOM module if there is one region, but "
        "ITK and Add Data may not. Before you apply the transform there, set the spacing to {:.6g} x {:.6g} mm.",
    ),
}
_EVEN = 0.15  # Of a step: how far a slice may lie from its place on the grid.
_LONGEST_GAP = 3.5  # Times the gaps on either side: two missing slices are bridged, and three are not.
_ROUNDING_MM = 0.02  # Positions are stored with few digits, which is no reason to shear a volume.


def _grid(source: Path, stack: Stack) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The matrix from indices to LPS; where the slices lie along its third axis, if not on it; and its length."""
    first = stack[0]
    axes = first.axes * [*(first.spacing or (1, 1)), first.thickness or 1]
    if len(stack) == 1:
        return homogeneous(axes, first.position), None, 1
    depths = np.array([one.depth for one in stack]) - first.depth
    gaps, span = np.diff(depths), stack[-1].position - first.position
    if gaps.min() <= SAME_PLACE_MM:
        raise InputError(
            f"Several slices in {source} lie at the same position, and no tag sorts them into whole volumes. "
            "Export the whole series again, or one time point."
        )
    along = depths / depths[-1]
    astray = np.linalg.norm([one.position - first.position for one in stack] - np.outer(along, span), axis=1)
    if astray.max() > max(_EVEN * gaps.mean(), np.linalg.norm(axes[:, 0]) / 2):
        raise InputError(f"The slices in {source} are shifted against each other in their plane. Export one stack.")
    count = len(stack)
    even = np.abs(along * (count - 1) - np.arange(count)).max() <= _EVEN
    if not even:
        beside = np.maximum(np.r_[0, gaps[:-1]], np.r_[gaps[1:], 0])
        if (gaps > _LONGEST_GAP * beside).any():
            raise InputError(
                f"The slices in {source} are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so more than two in a row "
                "are missing. Export the whole series."
            )
        count = round(depths[-1] / np.percentile(gaps, 25, method="lower")) + 1  # The spacing of its thin slices.
    tilted = np.linalg.norm(np.cross(span, first.axes[:, 2])) > _ROUNDING_MM  # As under a tilted gantry.
    axes[:, 2] = (span if tilted else first.axes[:, 2] * depths[-1]) / (count - 1)
    return homogeneous(axes, first.position), None if even else along * (count - 1), count


def _read_into(planes: list[np.ndarray], slices: Stack) -> None:
    """Fill each plane with its slice's scaled values. Each file is decoded once."""
    files = defaultdict(list)
    for plane, one in zip(planes, slices, strict=True):
        files[one.path].append((plane, one))
    for path, parts in files.items():
        frames = stored_frames(path, parts[0][1].load_pixels)
        for plane, one in parts:
            (row, column), (slope, intercept) = one.corner, one.scale
            if (one.frame or 0) >= len(frames):
                raise cut_short(path)
            plane[...] = frames[one.frame or 0, row : row + one.shape[0], column : column + one.shape[1]]
            if slope != 1:
                plane *= slope
            if intercept:
                plane += plane.dtype.type(intercept)


def _interpolate_into(volume: np.ndarray, planes: list[np.ndarray], places: np.ndarray) -> None:
    """Fill a volume linearly from planes that lie at `places` along its first axis."""
    for target, place in zip(volume, np.interp(range(len(volume)), places, range(len(planes))), strict=True):
        below = min(int(place), len(planes) - 2)
        weight = np.float32(round(place - below, 3))
        blend = planes[below] * (1 - weight) + planes[below + 1] * weight
        target[...] = blend if volume.dtype.kind == "f" else np.rint(blend)


def _caveats(source: Path, volumes: list[Stack], uneven: list[Stack], step: float) -> list[Reason]:
    first, caveats = volumes[0][0], []
    if stated := CAVEATS.get(first.caveat):
        caveats.append(Reason(stated.code, stated.format(*first.spacing or ())))
    if uneven:
        gaps = np.diff([one.depth for one in uneven[0]])
        text = (
            f"has slices {gaps.min():.3g} to {gaps.max():.3g} mm apart, so it is unevenly spaced or some are missing. "
            f"It was resampled to {step:.3g} mm. Load it with Slicer's DICOM module, which also puts each slice in "
            "its place; ITK does not."
        )
        caveats.append(Reason("file_caveat", text))
    if source == first.path and len(volumes) == len(volumes[0]) == 1 and first.series["Modality"] in ("CT", "MR", "PT"):
        caveats.append(Reason("file_caveat", "is one DICOM slice. For the whole volume, give its folder."))
    return caveats


def volumes_movie(source: Path, volumes: list[Stack], reading: Reading) -> Movie:
    """The time points of a series, in memory. They are written back as a .seq.nrrd, without any DICOM field."""
    volumes = [sorted(stack, key=lambda one: one.depth) for stack in volumes]
    first, notes = volumes[0][0], []
    if len(volumes) > 2 and len(volumes[-1]) < len(volumes[0]) == len(volumes[-2]):
        notes.append(f"The last time point has only {len(volumes.pop())} slices, and was left out.")
    matrices, places, counts = zip(*(_grid(source, stack) for stack in volumes), strict=True)
    if len(set(counts)) > 1:
        raise InputError(f"The time points in {source} differ in size, so some files may be missing. Export it again.")
    require_size(source, (*first.shape[::-1], counts[0]))
    slices = [one for stack in volumes for one in stack]
    dtype = np.result_type(*{one.dtype for one in slices})
    voxels = np.empty((len(volumes), counts[0], *first.shape), np.float32 if dtype.kind == "f" else dtype)
    planes = [
        list(volume if at is None else np.empty((len(at), *first.shape), voxels.dtype))
        for volume, at in zip(voxels, places, strict=True)
    ]
    _read_into([plane for stack in planes for plane in stack], slices)
    for volume, stack, at in zip(voxels, planes, places, strict=True):
        if at is not None:
            _interpolate_into(volume, stack, at)

    axes = "TZYXC"[: voxels.ndim]
    if len(volumes) == 1:
        voxels = voxels[0]
        axes, notes = reading.named_axes(axes[1:], voxels.shape, source)
    uneven = [stack for stack, at in zip(volumes, places, strict=True) if at is not None]
    movie = array_movie(
        voxels,
        axes,
        index_to_world=matrices[0],
        unit="mm" if first.spacing else "px",
        placed=True,
        times=frame_times(volumes),
        time_unit="ms",
        notes=notes,
        caveats=_caveats(source, volumes, uneven, float(np.linalg.norm(matrices[0][:3, 2]))),
        metadata={MODALITY_TAG: first.series["Modality"]},
    )
    names = "FrameOfReferenceUID", "StudyInstanceUID", "SeriesInstanceUID", "Modality"
    for number, (stack, matrix, at) in enumerate(zip(volumes, matrices, places, strict=True)):
        frame_of_reference, study, series, modality = (stack[0].series[name] for name in names)
        movie.dicom.append(DicomSource(frame_of_reference, study, series, modality, stack, at is not None))
        if number:
            movie.admit_frame_at(matrix, f"Time point {number + 1} of {source}")
    return as_slicer_sequence(movie)
