"""The entry point: finds the command and turns its end into an exit status."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module

import click

import regsure
from regsure.cli.job_command import job_command
from regsure.errors import Cancelled, InputError, reporting_lack_of_memory
from regsure.interrupts import remember_interrupts, stop_if_interrupted
from regsure.jobs.job import JOB_NAMES, job_class

BAD_INPUT, INTERRUPTED = 2, 130
# Commands that are not one job. Each is the `command` of its own module.
_OTHERS = ("demo", "batch", "review", "history")


class _Commands(click.Group):
    """Imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [_OTHERS[0], *JOB_NAMES, *_OTHERS[1:]]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _OTHERS:
            command: click.Command = import_module(f"regsure.cli.{cmd_name}").command
            return command
        return job_command(job_class(cmd_name)) if cmd_name in JOB_NAMES else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(regsure.__version__, prog_name="RegSure")
def commands() -> None:
    """Image registration that chooses its own method and says how far the result can be trusted.

    Start with 'regsure demo'. Exit status: 0 done, 2 bad input, 3 done but the verdict is 'failed'.
    """


def _run(arguments: Sequence[str] | None) -> int:
    try:
        with reporting_lack_of_memory():
            return int(commands.main(arguments, prog_name="regsure", standalone_mode=False) or 0)
    except click.Abort as stop:
        if isinstance(stop.__cause__, EOFError):  # click takes it for the end of the keyboard's input.
            raise InputError(f"A file ends too early ({stop.__cause__}). Check that each input is complete.") from stop
        raise
    except Exception:
        stop_if_interrupted()
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    try:
        return _run(arguments)
    except click.ClickException as error:
        error.show()
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
    except OSError as error:
        place = f" {error.filename}" if error.filename else " a file"
        click.echo(
            f"Error: Cannot use{place}: {error.strerror or error}. Check the permissions and the disk.", err=True
        )
    except (click.Abort, Cancelled, KeyboardInterrupt):
        click.echo("Stopped.", err=True)
        return INTERRUPTED
    return BAD_INPUT


def launch() -> None:
    """Run as a program."""
    remember_interrupts()
    atexit.register(gc.freeze)  # Collecting the libraries' objects at exit takes a sixth of a short command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that cannot be printed is no reason to fail.
    sys.exit(main())
