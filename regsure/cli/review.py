"""`regsure review`."""

from pathlib import Path

import click

from regsure.jobs.reviewing import review
from regsure.report.review import ACCEPTED, LEVELS, REJECTED, REVIEW

_LEVELS = "; ".join(f"{number} {meaning.lower()}" for number, meaning in enumerate(LEVELS))


@click.command("review")
@click.argument("result")
@click.argument("decision", type=click.Choice([ACCEPTED, REJECTED], case_sensitive=False))
@click.option("--level", type=int, metavar="N", help=f"The accuracy: {_LEVELS}.")
@click.option("--note", default="", help="What was looked at, and any limit on the result's use.")
@click.option("--reviewer", default="", help="Who decided.")
@click.option("--identity", is_flag=True, help="Add the patient and the series, from a pair's DICOM files.")
def command(result: str, decision: str, level: int | None, note: str, reviewer: str, identity: bool) -> None:
    """Record that a result is accepted or rejected.

    Adds to review.json in the folder RESULT, and shows the decision in its report.html.
    """
    review(result, decision, level=level, note=note, reviewer=reviewer, identity=identity)
    click.echo(f"review: {decision}\n  Record: {click.format_filename(Path(result, REVIEW))}")
