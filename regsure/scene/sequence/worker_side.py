"""The steps of the sequence job that MSTSequence runs one at a time. This runs where there is no Slicer."""

from pathlib import Path
from typing import Any

from regsure.jobs.job import job_from_request
from regsure.jobs.sequence import TRANSFORMS, SequenceJob
from regsure.outputs import staged_folder
from regsure.progress import Progress, portion
from regsure.report.record import write_record


def _job(request: dict[str, Any]) -> SequenceJob:
    job = job_from_request(request)
    assert isinstance(job, SequenceJob)
    return job


def align(request: dict[str, Any], frames: str, stored: str, progress: Progress) -> str:
    """Write the alignment into the folder `stored` and the aligned frames into `frames`, and return their file."""
    job = _job(request)
    alignment = job.compute(portion(progress, 0, 0.8))
    with staged_folder(stored) as folder:
        alignment.save(folder / TRANSFORMS)
    with staged_folder(frames) as folder:
        return str(Path(frames, job.write_frames(alignment, folder, portion(progress, 0.8, 1)).name))


def report(request: dict[str, Any], output: str, progress: Progress) -> None:
    job = _job(request)
    with staged_folder(output, inputs=job.inputs()) as folder:
        write_record(folder, job.write_report(job.compute(), folder, progress))
