"""What the commands show: a progress bar while they work, and the verdict at the end."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from regsure.progress import Progress
from regsure.report.record import Record
from regsure.verdict import Verdict

NOT_SUCCESSFUL = 3
_COLOURS: dict[str, str] = {Verdict.RELIABLE: "green", Verdict.CHECK: "yellow", Verdict.FAILED: "red"}


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Progress | None]:
    """A callback that draws a bar, where standard error is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn()
    message = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, message, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=text)


def show_result(record: Record, folder: Path) -> None:
    verdict = record.get("verdict") or "done"
    details = []
    if record.get("error_mm") is not None:
        details.append(f"estimated error {record['error_mm']:.2g} mm")
    if record.get("strategy"):
        details.append(record["strategy"])
    headline = click.style(verdict, fg=_COLOURS.get(verdict), bold=True)
    click.echo(f"{record['job']}: {headline}" + (f" ({', '.join(details)})" if details else ""))
    for reason in record.get("reasons") or ():
        click.echo(f"  {reason}")
    if record.get("modalities"):
        from regsure.report.pair_record import described_modalities

        click.echo(f"  Modalities: {described_modalities(record['modalities'], record.get('modality_sources'))}.")
    page = folder / "report.html"
    click.echo(f"  Report: {click.format_filename(page if page.exists() else page.with_suffix('.json'))}")


def exit_status(records: Iterable[Record]) -> int:
    return NOT_SUCCESSFUL if any(record.get("verdict") == Verdict.FAILED for record in records) else 0
