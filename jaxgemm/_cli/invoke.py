"""Runs a click command, so that every error is one line and every outcome an exit status."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click
import jax

from jaxgemm._profiler.csv_report import NotAReport
from jaxgemm._timer.trace import TraceError

INTERRUPTED = 130
_GRACE_SECONDS = 2.0
_RETRY_SECONDS = 0.05

# Held while a file is written, so that the process does not end halfway through it.
writing = threading.Lock()


def invoke(command: click.Command, arguments: Sequence[str] | None, name: str) -> int:
    """Without arguments it takes the process's own, and Ctrl-C ends the process."""
    if arguments is None:
        return _guarded(lambda: _run(command, None, name))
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
        return INTERRUPTED


def _fail(message: str, status: int) -> int:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    return status


def _guarded(command: Callable[[], int]) -> int:
    """The command's exit status. Ctrl-C ends the process, without Python's shutdown.

    JAX abandons a compilation or a computation that is interrupted, and XLA's thread carries on. If
    it then asks for the GIL of an interpreter that is shutting down, the process aborts.
    For the main thread only.
    """
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    pressed, dropped = threading.Event(), threading.Event()
    report_unraisable = sys.unraisablehook

    def note_unraisable(unraisable: Any) -> None:
        """JAX has a callback in the garbage collector, out of which nothing can be raised."""
        if unraisable.exc_type is KeyboardInterrupt:
            dropped.set()
        else:
            report_unraisable(unraisable)

    sys.unraisablehook = note_unraisable
    threading.Thread(target=_watch, args=(signals, pressed, dropped), daemon=True).start()
    signal.set_wakeup_fd(wakeup.detach())
    try:
        status = command()
        if status != INTERRUPTED and not pressed.is_set():
            return status
    except KeyboardInterrupt:
        pass
    _leave()


def _watch(signals: socket.socket, pressed: threading.Event, dropped: threading.Event) -> None:
    """Repeats an interrupt that was dropped, and does not wait long for native code to return."""
    while signal.SIGINT not in signals.recv(16):
        pass
    pressed.set()
    while dropped.wait(_GRACE_SECONDS):
        time.sleep(_RETRY_SECONDS)
        dropped.clear()
        os.kill(os.getpid(), signal.SIGINT)
    with writing:
        _leave()


def _leave() -> NoReturn:
    # Nothing is left to flush: click and rich do that after each line.
    with contextlib.suppress(OSError):
        os.write(2, b"interrupted\n")
    os._exit(INTERRUPTED)
