"""Deals jobs out to processes, so that a crash, a hang or a fault costs only its own row.

Each process traces on one thread, since some libraries, such as NumPyro, allow no more.
"""

import functools
import os
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from benchmarks.benchmark import Run
from benchmarks.harness.compiler import Compiler, Ticket
from benchmarks.harness.timer import Timer
from benchmarks.harness.trial import Job, blank_row
from benchmarks.results import Row
from jaxgemm._profiler.running.measure import Disposition, first_line
from tools.workers import Worker, WorkerError

_TIMING_SECONDS = 400  # it may have to compile too
# An autotuner may need a third of the card for a moment, so it gets no share to keep.
_COMPILING = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
_TIMING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}


def measure(jobs: Sequence[Job], run: Run, wave: int, together: int = 1) -> Iterator[Row]:
    """A row a job, in order. A `wave` is compiled, and then timed while nothing else runs.

    `together` are given to the timer at once, and share a trace.
    """
    for some in _pieces(jobs, wave):
        timer = _Server(functools.partial(Timer, run.details), _TIMING, run)
        try:
            click.echo(f"  compiling {some[0].name} and {len(some) - 1} more")
            *batches, last = _pieces(_tickets(some, run), together)
            for batch in batches:
                yield from _rows(timer, batch)
            rows = _rows(timer, last)
        finally:
            timer.stop()
        yield from rows  # whoever takes the last one may want the GPU


def _pieces(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _tickets(jobs: Sequence[Job], run: Run) -> list[Ticket]:
    make = functools.partial(Compiler, run.details)
    servers = [_Server(make, _COMPILING, run) for _ in range(min(run.processes or 1, len(jobs)))]
    idle: queue.SimpleQueue[_Server] = queue.SimpleQueue()
    for server in servers:
        idle.put(server)

    def ticket(job: Job) -> Ticket:
        server = idle.get()
        try:
            return server.call("ticket", job, run.compile_seconds)
        except WorkerError as error:
            return Ticket(job, whole_row=_failed(job, "compiling", error))
        finally:
            idle.put(server)

    pool = ThreadPoolExecutor(len(servers))
    try:
        return list((pool.map if run.processes else map)(ticket, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for server in servers:
            server.stop()


def _rows(timer: "_Server", tickets: Sequence[Ticket]) -> list[Row]:
    if all(ticket.whole_row for ticket in tickets):
        return [ticket.whole_row for ticket in tickets if ticket.whole_row]
    try:
        return timer.call("rows", tickets, _TIMING_SECONDS)
    except WorkerError as error:
        if len(tickets) == 1:
            return [_failed(tickets[0].job, "running", error)]
    half = len(tickets) // 2
    return _rows(timer, tickets[:half]) + _rows(timer, tickets[half:])


def _failed(job: Job, part: str, error: WorkerError) -> Row:
    return blank_row(job) | {"errors": {part: f"{Disposition.FAILED}: {first_line(error)}"}}


class _Server:
    """A process that starts again after a failure, or with no processes, an object in this one."""

    def __init__(self, make: Callable[[], Any], environment: Mapping[str, str], run: Run) -> None:
        self._start = functools.partial(Worker, functools.partial(_in, environment, make), among=1)
        self._own = None if run.processes else make()
        self._worker = self._start() if run.processes else None

    def call(self, method: str, argument: Any, timeout: float) -> Any:
        if self._own:
            try:
                return getattr(self._own, method)(argument)
            except Exception as error:
                raise WorkerError(f"{type(error).__name__}: {error}") from error
        self._worker = self._worker or self._start()
        try:
            return self._worker.call(method, argument, timeout=timeout)
        except WorkerError:
            self._worker = None
            raise

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()


def _in(environment: Mapping[str, str], make: Callable[[], Any]) -> Any:
    """In a new process, before JAX starts its backend."""
    os.environ.update(environment)
    return make()
