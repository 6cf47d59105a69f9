"""DICOM series from a folder."""

from pathlib import Path

import SimpleITK as sitk


def read_series(folder: Path, series: str | None = None) -> sitk.Image:
    """The image of one series."""
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), series or ""))
