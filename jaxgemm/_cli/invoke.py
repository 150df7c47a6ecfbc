"""Runs a click command, so that every error is one line and every outcome an exit status."""

from collections.abc import Sequence

import click
import jax

from jaxgemm._cli import interrupts
from jaxgemm._profiler.csv_file import NotAReport
from jaxgemm._profiler.running.trace import TraceError


def invoke(command: click.Command, arguments: Sequence[str] | None, name: str) -> int:
    """Without arguments it takes the process's own, and Ctrl-C ends the process."""
    if arguments is None:
        return interrupts.guarded(lambda: _run(command, None, name))
    return _run(command, arguments, name)


def _run(command: click.Command, arguments: Sequence[str] | None, name: str) -> int:
    try:
        return command.main(arguments, name, standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except NotAReport as error:
        return _fail(str(error), click.UsageError.exit_code)
    except (OSError, TraceError, jax.errors.JaxRuntimeError) as error:
        return _fail(str(error), 1)
    except click.Abort:
        return interrupts.INTERRUPTED


def _fail(message: str, status: int) -> int:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    return status
