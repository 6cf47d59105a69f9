"""The two images of a transform file, and the coordinates that other tools give to their points."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import ImageSource, read_image
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.geometry import FLIP, translations
from regsure.imaging.resampling import Grid
from regsure.transforms.chains.stages import corners_of, grid_at, grid_to_world
from regsure.transforms.conventions import CONVENTIONS
from regsure.transforms.itk import to_transform

NIFTI_ENDINGS = (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz")


def is_nifti(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).name.casefold().endswith(NIFTI_ENDINGS)


def spatial_grid(image: sitk.Image) -> Grid:
    """The grid of an image, or of one time point of a 4D image."""
    if image.GetDimension() <= 3:
        return Grid.of(image)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    return Grid(image.GetSize()[:3], image.GetOrigin()[:3], image.GetSpacing()[:3], tuple(direction.ravel().tolist()))


@dataclass(frozen=True, eq=False)
class ImageFrame:
    """Where an image lies. Each `to_` matrix is 4x4, and leads from LPS millimetres to a tool's coordinates."""

    grid: Grid
    header: Any = None  # Of its NIfTI file. Other tools follow the sform even where ITK does not.
    frame_of_reference: str | None = None  # DICOM's UID.
    instances: frozenset[str] = frozenset()  # The UIDs of its DICOM files.

    @classmethod
    def of(cls, source: "FrameSource", path: Path | None = None) -> "ImageFrame":
        """`path` names the file of an image that has been read already."""
        if isinstance(source, ImageFrame):
            return source
        image = read_image(source)
        file = path if isinstance(source, sitk.Image) else source
        header = None
        if file is not None and is_nifti(file):
            from regsure.imaging.formats.nifti import read_header

            stated = read_header(Path(file))
            header = stated if bytes(stated["magic"]).startswith(b"n") else None  # Analyze has no such matrices.
        if (series := dicom_source(image)) is None:
            return cls(spatial_grid(image), header)
        instances = frozenset(one.sop_instance_uid for one in series.slices)
        return cls(spatial_grid(image), None, series.frame_of_reference or None, instances)

    @classmethod
    def placed(cls, size: Any, index_to_ras: np.ndarray) -> "ImageFrame":
        return cls(grid_at(size, FLIP @ index_to_ras))

    @property
    def size(self) -> np.ndarray:
        return np.array([*self.grid.size, 1][:3])

    @property
    def voxel_sizes(self) -> np.ndarray:
        return np.array([*self.grid.spacing, 1.0][:3] if self.header is None else self.header["pixdim"][1:4], float)

    @cached_property
    def to_index(self) -> np.ndarray:
        return np.linalg.inv(grid_to_world(self.grid))

    @property
    def _has_orientation(self) -> bool:
        return self.header is None or bool(self.header["sform_code"] or self.header["qform_code"])

    @property
    def to_scanner(self) -> np.ndarray:
        """RAS as NiftyReg and FreeSurfer take it from the header."""
        if self.header is None:
            return FLIP
        index_to_ras = self.header.get_best_affine() if self._has_orientation else np.diag([*self.voxel_sizes, 1.0])
        return index_to_ras @ self.to_index

    @property
    def is_neurological(self) -> bool:
        """Whether the voxel axes are right-handed, so that FSL turns the first one round."""
        return self._has_orientation and np.linalg.det(self.to_scanner) * np.linalg.det(self.to_index) > 0

    @property
    def to_fsl(self) -> np.ndarray:
        """Voxel indices times voxel sizes, with the first axis running to the patient's left."""
        mirror = np.eye(4)
        if self.is_neurological:
            mirror[0, 0], mirror[0, 3] = -1, self.size[0] - 1
        return np.diag([*self.voxel_sizes, 1.0]) @ mirror @ self.to_index

    @property
    def to_tkregister(self) -> np.ndarray:
        """FreeSurfer's RAS about the middle of the volume, whose axes it takes to run left, down and forward."""
        axes = np.array([[-1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
        return axes @ np.diag([*self.voxel_sizes, 1.0]) @ translations(-self.size / 2) @ self.to_index


FrameSource: TypeAlias = ImageSource | ImageFrame


@dataclass
class Sides:
    """What is known beside a transform file. The images are read only if its format needs them."""

    fixed_source: FrameSource | None = None
    moving_source: FrameSource | None = None
    convention: str | None = None
    points: np.ndarray | None = None  # (n, 3) fixed points that the transform will be asked about.

    @cached_property
    def fixed(self) -> ImageFrame | None:
        return None if self.fixed_source is None else ImageFrame.of(self.fixed_source)

    @cached_property
    def moving(self) -> ImageFrame | None:
        return None if self.moving_source is None else ImageFrame.of(self.moving_source)

    def by_voxels(self, path: Path, tool: str) -> tuple[ImageFrame, ImageFrame]:
        """Both images, for a tool whose coordinates are counted along the voxel axes."""
        if self.fixed is None or self.moving is None:
            raise InputError(
                f"{path} is in {tool}'s coordinates, which depend on the two images. Give the fixed and the moving one."
            )
        if self.fixed.instances or self.moving.instances:
            raise InputError(
                f"{path} is in {tool}'s coordinates, which follow the voxel order of the files that {tool} read. "
                "Converters from DICOM change that order. Give those files in place of the DICOM series."
            )
        return self.fixed, self.moving

    def to_scanner(self) -> tuple[np.ndarray, np.ndarray]:
        """For the fixed and the moving side."""
        first, second = (FLIP if frame is None else frame.to_scanner for frame in (self.fixed, self.moving))
        return first, second

    def fixed_points(self) -> np.ndarray:
        """Points whose bounding box holds all that the transform will be asked about; none if that is not known."""
        known = [np.zeros((0, 3)) if self.points is None else self.points]
        return np.concatenate(known if self.fixed is None else [*known, corners_of(self.fixed.grid)])

    def linear(self, matrix: np.ndarray, to_fixed: np.ndarray, to_moving: np.ndarray) -> sitk.Transform:
        """The ITK transform of a matrix that leads from a tool's fixed coordinates to its moving ones."""
        dimension = 3 if self.fixed is None else len(self.fixed.grid.size)
        return to_transform(np.linalg.solve(to_moving, matrix @ to_fixed), dimension)


def unstated_convention(path: Path, what: str, choices: tuple[str, ...]) -> InputError:
    listed = "; ".join(f"{name} ({CONVENTIONS[name]})" for name in choices)
    return InputError(
        f"{path} {what}. Say which convention it follows, with --convention or, in Python, with "
        f"regsure.read_transform(path, fixed, moving, convention=...): {listed}."
    )
