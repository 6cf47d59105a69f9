"""Overruling the choice among a registration's candidates."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from regsure.errors import InputError
from regsure.jobs.job import Job, job_from_request
from regsure.jobs.register import RegisterJob
from regsure.jobs.settings import argument, settings_of
from regsure.progress import Progress
from regsure.report.locations import located_settings
from regsure.report.record import Record, read_record


@dataclass(frozen=True, kw_only=True)
class AcceptJob(Job):
    """Make another candidate of a registration its result.

    Writes what 'register' writes, into a new folder, without registering again.
    """

    name: ClassVar[str] = "accept"
    result_of: ClassVar[str | None] = RegisterJob.name

    result: Path = argument("The folder that 'register' wrote. Its images must still be where they were.")
    candidate: str = argument("The candidate's rank in the report's table, or its name.")

    def original(self) -> RegisterJob:
        record = read_record(self.result)
        if record["job"] != RegisterJob.name:
            raise InputError(f"{self.result} holds the result of '{record['job']}'. Choose one of 'register'.")
        known = settings_of(RegisterJob)
        settings = {name: value for name, value in located_settings(record, self.result).items() if name in known}
        job = job_from_request(settings | {"job": RegisterJob.name, "transform_only": False, "inverse_file": True})
        assert isinstance(job, RegisterJob)
        return job

    def inputs(self) -> list[Path]:
        job = self.original()
        return [self.result, job.fixed, job.moving]

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.report.pair_record import accept, load_registration

        result = load_registration(self.result)
        labels = [(str(candidate.rank), candidate.name.casefold()) for candidate in result.candidates]
        matches = [index for index, (rank, name) in enumerate(labels) if self.candidate.casefold() in (rank, name)]
        if len(matches) != 1:
            listing = ", ".join(f"{rank} ({name})" for rank, name in labels)
            raise InputError(f"{self.candidate!r} does not name one candidate. Give one of: {listing}.")
        job = self.original()
        images = job.read(progress)
        if images[0].GetSize() != result.fixed_grid.size:
            raise InputError(f"{job.fixed} is no longer the image that was registered. Register the pair again.")
        record = job.write(accept(result, matches[0]), folder, progress, images)
        # An export must still see it if the images are no longer those that were registered.
        return record | {"checksums": read_record(self.result).get("checksums", record["checksums"])}
