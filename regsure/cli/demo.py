"""`regsure demo`."""

from pathlib import Path

import click

from regsure.cli.terminal import exit_status, progress_bar, show_result
from regsure.jobs.claims import claimed
from regsure.jobs.demo import DEMO_JOBS, run_demo_job


@click.command("demo")
@click.option("-o", "--output", default="regsure-demo", show_default=True, metavar="DIR", help="The folder to fill.")
def command(output: str) -> int:
    """Run all three jobs on simulated sample data.

    Registers a pair, aligns a sequence and fits landmarks. The generated inputs are kept in DIR/inputs.
    """
    records = []
    for name in DEMO_JOBS:
        with claimed(output), progress_bar() as progress:
            records.append(run_demo_job(name, Path(output), progress))
        show_result(records[-1], Path(output) / name)
    return exit_status(records)
