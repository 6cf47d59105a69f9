"""A job's description as a command."""

import inspect
from pathlib import Path
from typing import Any

import click

from regsure.cli.terminal import exit_status, progress_bar, show_result
from regsure.jobs.claims import claimed
from regsure.jobs.job import Job, run_job
from regsure.jobs.settings import Setting, settings_of

_MOST_CHOICES_INLINE = 5
_GIGABYTE = 2**30


def _option(setting: Setting) -> click.Option:
    flag = setting.name.replace("_", "-")
    if setting.kind is bool:
        flags = f"--{flag}/--no-{flag}" if setting.default is not False else f"--{flag}"
        return click.Option(
            [flags], is_flag=True, default=setting.default, help=setting.help, show_default=bool(setting.default)
        )
    help = setting.help
    metavar = {Path: "PATH", int: "N", float: "NUMBER"}.get(setting.kind, "TEXT")
    if len(setting.choices) > _MOST_CHOICES_INLINE or (setting.choices and setting.count != 1):
        help = f"{help} One of: {', '.join(setting.choices)}."
        metavar = "NAME"
    elif setting.choices:
        choices = (*setting.choices, "FILE") if setting.or_file else setting.choices
        metavar = f"[{'|'.join(choices)}]"
    if setting.count is None:
        help += " May be repeated." if setting.kind is Path else " Repeat it, or put commas between the values."
    if setting.default not in (None, ()):
        help += f"  [default: {setting.default}]"
    count = setting.count or 1
    return click.Option(
        [f"--{flag}"], nargs=count, multiple=setting.count is None, metavar=" ".join([metavar] * count), help=help
    )


def _value(setting: Setting, given: Any) -> Any:
    """What the job takes. The job converts and checks it, so every interface gives the same messages."""
    if setting.count is None and setting.kind is not Path and len(given) == 1:
        return given[0]
    return given


def _warn_of_little_memory(job: Job) -> None:
    """Beforehand, since a process that the system kills cannot say why."""
    job.check()
    if (needed := job.memory_bytes()) < _GIGABYTE:
        return
    from regsure.jobs.batching.pools import available_memory

    if needed > (free := available_memory()):
        click.echo(
            f"These inputs may need up to {needed / _GIGABYTE:.1f} GB, and {free / _GIGABYTE:.1f} GB are free. If the "
            "system kills this command, there was not enough memory: crop or downsample them.",
            err=True,
        )


def job_command(kind: type[Job]) -> click.Command:
    settings = settings_of(kind)
    required = [setting for setting in settings.values() if setting.required]

    def run(output: str, quiet: bool, **given: Any) -> int:
        job = kind(**{name: _value(settings[name], value) for name, value in given.items()})
        _warn_of_little_memory(job)
        with claimed(output), progress_bar(quiet) as progress:
            record = run_job(job, output, progress)
        if not quiet:
            show_result(record, Path(output))
        return exit_status([record])

    parameters: list[click.Parameter] = [
        *(click.Argument([setting.name], nargs=setting.count or -1, required=True) for setting in required),
        click.Option(["-o", "--output"], required=True, metavar="DIR", help="The folder for the results."),
        *(_option(setting) for setting in settings.values() if not setting.required),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print nothing but errors."),
    ]
    arguments = "".join(f"\n\n{setting.name.upper()}: {setting.help}" for setting in required)
    return click.Command(kind.name, callback=run, params=parameters, help=f"{inspect.getdoc(kind)}{arguments}")
