"""Runs a click command, so that every error is one line and every outcome an exit status."""

from collections.abc import Sequence

import click
import jax

from jaxgemm._profiler.trace import TraceError

INTERRUPTED = 130


def invoke(command: click.Command, arguments: Sequence[str] | None, name: str) -> int:
    try:
        return command.main(arguments, name, standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except (OSError, TraceError, jax.errors.JaxRuntimeError) as error:
        return _fail(str(error), 1)
    except click.Abort:
        click.echo("interrupted", err=True)
        return INTERRUPTED


def _fail(message: str, status: int) -> int:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    return status
