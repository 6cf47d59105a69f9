"""Exporting a result for another program."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from regsure.errors import InputError
from regsure.jobs.handover.job import HandoverJob
from regsure.jobs.handover.options import EXPORT_FORMATS
from regsure.jobs.settings import option
from regsure.progress import Progress
from regsure.report.record import Record


@dataclass(frozen=True, kw_only=True)
class ExportJob(HandoverJob):
    """Write a result for another program.

    dicom: registration.dcm. fsl: transform.mat or warp.nii.gz. freesurfer: transform.lta. niftyreg: transform.txt or
    deformation.nii.gz. field: field.nii.gz and jacobian.nii.gz. Each comes with report.json.
    """

    name: ClassVar[str] = "export"

    to: str | None = option(None, "The format. It must be given.", choices=EXPORT_FORMATS)

    def check(self) -> None:
        super().check()
        if self.to is None:
            raise InputError(f"'to' is missing. Choose one of: {', '.join(EXPORT_FORMATS)}.")

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.jobs.handover.exporting import write_export

        progress(0.0, "Exporting")
        route = self.route()
        return self.report(route, write_export(route, str(self.to), folder))
