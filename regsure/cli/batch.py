"""`regsure batch`."""

from pathlib import Path

import click

from regsure.cli.terminal import NOT_SUCCESSFUL, progress_bar
from regsure.verdict import Verdict

_MOST_ERRORS_SHOWN = 10  # The summary lists them all.


@click.command("batch")
@click.argument("manifest")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the results.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, whose workers share the files.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Local processes. By default, what fits.")
@click.option("--refresh", is_flag=True, help="Repeat the finished rows that another release computed.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing but errors.")
def command(manifest: str, output: str, scheduler: str | None, workers: int | None, refresh: bool, quiet: bool) -> int:
    """Run a cohort, and list the results worst first.

    Writes a folder for each row, summary.csv and index.html. Run it again to resume: finished rows whose inputs and
    options are unchanged are skipped. The exit status is 3 if some row did not succeed.

    MANIFEST: A CSV or TSV file with the columns name, job (such as check or sequence; by default register),
    fixed, moving, input, and any option of those jobs. Paths are relative to it.
    """
    from regsure.jobs.batch import run_batch
    from regsure.report.batch_summary import ERROR, outdated_notice, tally

    with progress_bar(quiet) as progress:
        rows = run_batch(manifest, output, scheduler=scheduler, workers=workers, refresh=refresh, progress=progress)
    errors = [row for row in rows if row.status == ERROR]
    for row in errors[:_MOST_ERRORS_SHOWN]:
        click.echo(f"Error in {row.name!r}: {row.message}", err=True)
    if notice := outdated_notice(rows):
        click.echo(notice, err=True)
    if not quiet:
        counts = ", ".join(f"{count} {status}" for status, count in tally(rows).items())
        resumed = sum(row.resumed for row in rows)
        click.echo(f"batch: {counts}" + (f" ({resumed} finished earlier)" if resumed else ""))
        click.echo(f"  Summary: {click.format_filename(Path(output, 'index.html'))}")
    return NOT_SUCCESSFUL if any(row.status in (ERROR, Verdict.FAILED) for row in rows) else 0
