"""Where an image came from, for writing DICOM that refers to it. Needs only what Slicer bundles."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

MODALITY_TAG = "0008|0060"


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane of a DICOM file: its only one, a frame, or a tile."""

    path: Path
    load_pixels: Callable[[], Any]  # A pydicom dataset with the file's pixels and their description.
    frame: int | None
    sop_class_uid: str
    sop_instance_uid: str
    series: dict[str, str]  # By keyword, what the slices of a series share.
    position: np.ndarray  # LPS millimetres.
    axes: np.ndarray  # Columns: along a row, down a column, and their cross product.
    shape: tuple[int, ...]  # Rows, columns and any colours.
    spacing: tuple[float, ...] | None  # (x, y)
    thickness: float | None
    scale: tuple[float, float]  # Slope and intercept.
    dtype: np.dtype  # Holds the scaled values.
    contrast: tuple[object, ...]  # Tells apart echoes, or magnitude and phase.
    times: dict[str, float]  # Each tag that may state its time, surest first; 0 where absent.
    corner: tuple[int, int] = (0, 0)  # The row and column at which a tile starts.
    caveat: str = ""  # A key of `volumes.CAVEATS`.

    @property
    def depth(self) -> float:
        return float(self.axes[:, 2] @ self.position)


@dataclass(frozen=True)
class DicomSource:
    frame_of_reference: str
    study_uid: str
    series_uid: str
    modality: str
    slices: list[Slice]  # In the order of the image's third axis.
    resampled: bool  # The slices were unevenly spaced, so the image has others.

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(one.path for one in self.slices))


def dicom_source(image: sitk.Image) -> DicomSource | None:
    """Of an image that `read_image` returned. It is an attribute and no metadata, so no file or copy carries it."""
    return getattr(image, "dicom_source", None)
