"""Applying a result to other files."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from regsure.imaging.points.options import COORDINATES, DECIMAL_MARKS
from regsure.jobs.handover.job import HandoverJob
from regsure.jobs.handover.options import AS_INPUT, IMAGE_FORMATS, INTERPOLATIONS
from regsure.jobs.settings import argument, option
from regsure.progress import Progress
from regsure.report.record import Record


@dataclass(frozen=True, kw_only=True)
class ApplyJob(HandoverJob):
    """Bring what lies on the moving image onto the fixed one, or back.

    Writes each input under its own name and in its own format, and report.json.
    """

    name: ClassVar[str] = "apply"

    input: tuple[Path, ...] = argument(
        "Images, 4D series, label maps, segmentations, point files, DICOM series, RT structure sets, SEG or dose."
    )
    series: str | None = option(None, "Which series of an input that is a DICOM folder.")
    interpolation: str = option("auto", "'auto' takes the nearest voxel for label maps.", choices=INTERPOLATIONS)
    reference: Path | None = option(None, "An image whose grid the outputs get, in place of the fixed image's.")
    keep_spacing: bool = option(False, "Give each output its input's voxel size, which keeps a long series small.")
    fill: float | None = option(None, "The value beyond an image. By default air for CT, and else 0.")
    format: str = option(AS_INPUT, "Of the images that are written.", choices=IMAGE_FORMATS)
    coordinates: str = option("auto", "Of a point file that does not state them.", choices=COORDINATES)
    decimal_mark: str = option("auto", "Of a point file whose numbers leave it unclear.", choices=DECIMAL_MARKS)

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.jobs.handover.applying import Handling, chosen_resampling, move_files

        progress(0.0, "Reading the transform")
        route = self.route()
        resampling = chosen_resampling(self.interpolation, self.reference, self.keep_spacing, self.fill)
        handling = Handling(resampling, self.format, self.series, self.coordinates, self.decimal_mark)
        return self.report(route, move_files(self.input, folder, route, handling, progress))
