"""A worker for each build, and the cases that both have compiled."""

import contextlib
import functools
import random
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any

import click

from jaxgemm._timer import compilation, trace
from tools.versus.report import Finding
from tools.versus.runner import Runner
from tools.workers import Worker, WorkerError

_CHUNK = 8  # cases that compile while others run
_CALLS = 4  # in a turn. The first is not counted, as the GPU has just changed process.
_SLOW_SECONDS = 90  # for a process to start, or for a trace to be read
_HUNG_SECONDS = 30


class Pair:
    def __init__(self, folders: Sequence[Path], among: int) -> None:
        self._folders, self._among = folders, among
        self.held: list[Finding] = []
        self.has_failed = False
        self._turns: list[Finding] = []
        self._start()

    def _start(self) -> None:
        options = compilation.UNTUNED | compilation.graph_options()
        servers = (
            functools.partial(Runner, x, Path(trace.__file__), options) for x in self._folders
        )
        self._workers = [Worker(server, 2 * self._among) for server in servers]

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()
        self.held, self._turns = [], []

    def ask_both(self, method: str, *arguments: Any, timeout: float = _SLOW_SECONDS) -> list[Any]:
        for worker in self._workers:
            worker.send(method, *arguments)
        answers = []
        for build, worker in zip(("OLD", "NEW"), self._workers, strict=True):
            try:
                answers.append(worker.receive(timeout))
            except WorkerError as error:
                raise WorkerError(f"{build} failed: {error}") from None
        return answers

    def compare_bits(self, queue: deque[Finding], deadline: float) -> None:
        """Takes cases from a queue that other pairs share, and holds those that can be timed."""
        waiting: list[Finding] = []
        while (chunk := _take(queue, _CHUNK if monotonic() < deadline else 0)) or waiting:
            due, waiting = waiting, chunk
            try:
                self.ask_both("prepare", [x.case for x in chunk])
                while due:
                    self._run(due.pop(0))
            except WorkerError as error:
                click.echo(f"Starting two workers again. {error}", err=True)
                self.has_failed = True
                queue.extend([*due, *waiting, *self.held])
                waiting = []
                self.stop()
                self._start()

    def _run(self, finding: Finding) -> None:
        try:
            finding.results = tuple(self.ask_both("run", finding.case.name, timeout=_HUNG_SECONDS))
        except WorkerError as error:
            finding.crash = str(error).partition("\n")[0]
            raise
        if finding.ran:
            self.held.append(finding)

    def take_turns(self, finding: Finding) -> None:
        """Nothing else may use the GPU meanwhile."""
        for worker in random.sample(self._workers, 2):
            worker.call("take_turn", finding.case.name, _CALLS, timeout=_HUNG_SECONDS)
        self._turns.append(finding)

    def finish_timing(self) -> None:
        old, new = self.ask_both("finish_timing")
        for i, finding in enumerate(self._turns):
            counted = slice(i * _CALLS + 1, (i + 1) * _CALLS)
            finding.rounds.append(
                (statistics.median(old[counted]), statistics.median(new[counted]))
            )
        self._turns = []


def _take(queue: deque[Finding], count: int) -> list[Finding]:
    taken: list[Finding] = []
    with contextlib.suppress(IndexError):
        while len(taken) < count:
            taken.append(queue.popleft())
    return taken


def time_rounds(pairs: Sequence[Pair], rounds: int, deadline: float) -> None:
    """In one trace of each worker, the cases that are in doubt take so many turns."""
    one_round = [(pair, x) for pair in pairs for x in pair.held if x.is_in_doubt]
    busy = {pair for pair, _ in one_round}

    def attempt(pair: Pair, step: Callable[..., object], *arguments: Any) -> None:
        try:
            if pair.held:
                step(pair, *arguments)
        except WorkerError as error:
            click.echo(f"The times of {len(pair.held)} cases end here. {error}", err=True)
            pair.has_failed = True
            pair.stop()

    with ThreadPoolExecutor(len(pairs)) as threads:
        list(threads.map(lambda pair: attempt(pair, Pair.ask_both, "start_timing"), busy))
        for pair, finding in rounds * one_round:
            if monotonic() < deadline:
                attempt(pair, Pair.take_turns, finding)
        list(threads.map(lambda pair: attempt(pair, Pair.finish_timing), busy))
