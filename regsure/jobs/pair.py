"""What the jobs on an image pair share."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from regsure.errors import InputError
from regsure.jobs.job import Job
from regsure.jobs.settings import argument, option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.selection.options import MODALITIES
from regsure.threads import map_threads

if TYPE_CHECKING:
    import SimpleITK as sitk

    from regsure.pairs.checking.measuring import Drawings
    from regsure.transforms.formats.frames import ImageFrame

Result = TypeVar("Result")
Images = tuple["sitk.Image", "sitk.Image"]
_BYTES_PER_VALUE = 24  # The inputs, their pyramids and the resampled image.


@dataclass(frozen=True, kw_only=True)
class PairJob(Job, Generic[Result]):
    fixed: Path = argument("The image that stays: a file, or a folder of DICOM files or of slices.")
    moving: Path = argument("The image to align with it.")
    fixed_series: str | None = option(
        None, "Which series of a fixed DICOM folder (number, modality or description), or time point of a 4D file."
    )
    moving_series: str | None = option(None, "The same for the moving image.")
    fixed_spacing: tuple[float, ...] | None = option(None, "Of its voxels along x, y and z in mm, if not the file's.")
    moving_spacing: tuple[float, ...] | None = option(None, "The same for the moving image.")
    fixed_mask: Path | None = option(
        None, "An image that is not zero where the fixed image counts, or a structure, as in rs.dcm#GTV."
    )
    moving_mask: Path | None = option(None, "The same for the moving image.")
    modalities: tuple[str, str] | None = option(None, "Of fixed and moving; guessed if not given.", choices=MODALITIES)

    def memory_bytes(self) -> int:
        from regsure.imaging.files import count_values

        return _BYTES_PER_VALUE * (count_values(self.fixed) + count_values(self.moving))

    def read(self, progress: Progress | None = None) -> Images:
        from regsure.imaging.files import read_image
        from regsure.imaging.time_points import still_image

        portion(progress)(0.0, "Reading the images")

        def read_one(side: str) -> "sitk.Image":
            path, series, spacing = (getattr(self, side + part) for part in ("", "_series", "_spacing"))
            return still_image(read_image(path, series=series, spacing=spacing), str(path))

        fixed, moving = map_threads(read_one, ("fixed", "moving"))
        return fixed, moving

    def frames(self, images: Images) -> tuple["ImageFrame", "ImageFrame"]:
        """The two images as other tools' transform files refer to them."""
        from regsure.transforms.formats.frames import ImageFrame

        return ImageFrame.of(images[0], self.fixed), ImageFrame.of(images[1], self.moving)

    @abstractmethod
    def compute(self, progress: Progress | None = None, images: Images | None = None) -> Result: ...

    @abstractmethod
    def write(
        self, result: Result, folder: Path, progress: Progress | None = None, images: Images | None = None
    ) -> Record: ...

    def run(self, folder: Path, progress: Progress) -> Record:
        images = self.read(progress)
        result = self.compute(portion(progress, 0.1, 0.8), images)
        return self.write(result, folder, portion(progress, 0.8, 1.0), images)


@dataclass(frozen=True, kw_only=True)
class JudgedPairJob(PairJob[Result]):
    """A job that ends in a verdict on one transform."""

    tolerance_mm: float | None = option(
        None, "The largest error that counts as reliable. By default the largest voxel side, from 2 to 5 mm."
    )
    fixed_target: Path | None = option(
        None, "What matters in the fixed image: a mask, a structure as in rs.dcm#GTV, or a point file."
    )
    moving_target: Path | None = option(None, "Or in the moving image. The verdict is about the target.")
    fixed_landmarks: Path | None = option(None, "A point file of the fixed image: it guides 'register', and measures.")
    moving_landmarks: Path | None = option(None, "Their partners in the moving image, by label or else by order.")
    fixed_labels: Path | None = option(None, "Structures of the fixed image: they guide a deformation, and measure.")
    moving_labels: Path | None = option(None, "The same structures on the moving image, with the same numbers.")

    def check(self) -> None:
        super().check()
        if self.tolerance_mm is not None and self.tolerance_mm <= 0:
            raise InputError(f"'tolerance_mm' must be more than 0, not {self.tolerance_mm:g}.")
        if self.fixed_target and self.moving_target:
            raise InputError("Give the target on one image: 'fixed_target' or 'moving_target', not both.")
        if bool(self.fixed_landmarks) != bool(self.moving_landmarks):
            raise InputError("Landmarks come in pairs. Give 'fixed_landmarks' and 'moving_landmarks'.")

    def drawings(self) -> "Drawings":
        from regsure.pairs.checking.measuring import Drawings

        return Drawings(
            fixed_labels=self.fixed_labels,
            moving_labels=self.moving_labels,
            fixed_target=self.fixed_target,
            moving_target=self.moving_target,
            landmarks=(self.fixed_landmarks, self.moving_landmarks) if self.fixed_landmarks else None,
        )
