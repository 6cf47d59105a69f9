"""`regsure history`."""

from collections import Counter, defaultdict
from statistics import median
from typing import TYPE_CHECKING

import click

from regsure.verdict import Verdict

if TYPE_CHECKING:
    from regsure.selection.runs import Run

_MOST_WINNERS = 3


def _winner(run: "Run") -> str:
    """A strategy is named measure+optimizer. The consensus is none, so its best member stands for it."""
    members = [one for one in run.candidates if "+" in one.strategy and not one.note]
    return run.strategy if "+" in run.strategy or not members else min(members, key=lambda one: one.rank).strategy


@click.command("history")
@click.option("--history", metavar="TEXT", help="The run database: a file or a URL. By default the one in use.")
def command(history: str | None) -> None:
    """Show which strategies win for which kind of pair.

    A strategy wins a run that did not fail when its result is kept, or ranks first in a consensus that is kept.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from regsure.selection.database import read_runs

    kinds = defaultdict(list)
    for run in read_runs(history):
        kinds[f"{run.moving_modality} onto {run.fixed_modality}\n{run.dimension}D {run.model}"].append(run)
    if not kinds:
        click.echo("No runs are logged yet. Each 'regsure register' adds one.")
        return
    numbers = (Column(heading, justify="right") for heading in ("Runs", "Reliable", "Median s"))
    table = Table("Kind of pair", *numbers, Column("Wins, of the runs it was in", no_wrap=True), box=box.SIMPLE_HEAD)
    for kind, runs in sorted(kinds.items(), key=lambda item: -len(item[1])):
        wins = Counter(_winner(run) for run in runs if run.verdict != Verdict.FAILED)
        tries = Counter(name for run in runs for name in {run.strategy, *(one.strategy for one in run.candidates)})
        table.add_row(
            kind,
            str(len(runs)),
            f"{sum(run.verdict == Verdict.RELIABLE for run in runs) / len(runs):.0%}",
            f"{median(run.seconds for run in runs):.2f}",
            "\n".join(f"{name}  {count} of {tries[name]}" for name, count in wins.most_common(_MOST_WINNERS)),
        )
    Console(markup=False, highlight=False).print(table)
