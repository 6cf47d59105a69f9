"""The three jobs on generated inputs."""

from dataclasses import replace
from pathlib import Path

from regsure.jobs.job import job_class, run_job
from regsure.outputs import staged_folder
from regsure.progress import Progress, portion
from regsure.report.record import Record

DEMO_JOBS = ("register", "sequence", "landmarks")


def run_demo_job(name: str, output: Path, progress: Progress | None = None) -> Record:
    """Generate a job's inputs in `output/inputs/name` and run it into `output/name`."""
    portion(progress)(0.0, "Simulating the inputs")
    inputs = output / "inputs" / name
    with staged_folder(inputs) as scratch:
        job = job_class(name).sample(scratch)
    moved = {key: inputs / value.relative_to(scratch) for key, value in vars(job).items() if isinstance(value, Path)}
    return run_job(replace(job, **moved), output / name, portion(progress, 0.2, 1.0))
