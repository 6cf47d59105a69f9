"""Judging the transform that another tool found for a pair."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import regsure
from regsure.jobs.pair import Images, JudgedPairJob
from regsure.jobs.settings import argument, convention_option, option
from regsure.progress import Progress, portion
from regsure.report.record import Record

if TYPE_CHECKING:
    from regsure.pairs.result import CheckedTransform


@dataclass(frozen=True, kw_only=True)
class CheckJob(JudgedPairJob["CheckedTransform"]):
    """Judge and measure a transform of a pair, from any tool.

    Writes error_map.nrrd, report.json and report.html.
    """

    name: ClassVar[str] = "check"

    transform: tuple[Path, ...] = argument("A transform file or a result's folder. Give a warp before its affine one.")
    convention: tuple[str, ...] | None = convention_option()
    reverse: tuple[Path, ...] | None = option(
        None, "The tool's registration with the images swapped, for the inverse consistency."
    )
    page: bool = option(True, "Write report.html.")

    def compute(self, progress: Progress | None = None, images: Images | None = None) -> "CheckedTransform":
        """Check, and write nothing."""
        images = images or self.read(progress)
        frames = self.frames(images)
        transform = regsure.read_transform(self.transform, *frames, convention=self.convention)
        reverse = self.reverse and regsure.read_transform(self.reverse, *frames[::-1], convention=self.convention)
        names = "fixed_labels moving_labels fixed_target moving_target fixed_mask moving_mask modalities tolerance_mm"
        options = {name: getattr(self, name) for name in names.split()}
        options |= {"reverse": reverse or None, "landmarks": self.drawings().landmarks}
        result: CheckedTransform = regsure.check(*images, transform, progress=progress, **options)
        return result

    def write(
        self, result: "CheckedTransform", folder: Path, progress: Progress | None = None, images: Images | None = None
    ) -> Record:
        """Write everything but report.json, whose content is returned."""
        from regsure.report.pair_record import registration_values, write_error_map

        record = self.record(**registration_values(result))
        write_error_map(result, folder)
        if self.page:
            from regsure.report.pairs.page import write_registration_page

            portion(progress)(0.2, "Writing the report")
            write_registration_page(folder, record, result, *(images or self.read(progress)), self.drawings())
        return record
