"""`python -m tools.sweep FILE`: times the planner's candidates, for `tools.fit`."""

import functools
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import click

from jaxgemm._base.devices import HOPPER
from jaxgemm._cli import preflight
from jaxgemm._cli.invoke import invoke
from jaxgemm._profiler.running import hardware
from tools.costs import timings
from tools.costs.families import FAMILIES, LARGEST
from tools.costs.sweeper import CORES, Sweeper
from tools.workers import Worker, WorkerError, affordable

_BATCH = 9  # problems that share a trace
_START_SECONDS = 120
_SECONDS_FOR_A_PLAN = {False: 0.5, True: 2.0}  # by `sustained`; past that a kernel has hung
_MOST_CRASHES = 2  # for each worker


@dataclass
class _Sweep:
    """Its workers compile at the same time, and take turns on the GPU."""

    path: Path
    conditions: timings.Conditions
    plans: int
    against_xla: bool
    deadline: float
    queue: Iterator[tuple[str, int]]
    worker_count: int
    rows: list[timings.Row] = field(default_factory=list)
    crashes: int = 0
    _gpu: threading.Lock = field(default_factory=threading.Lock)
    _taking: threading.Lock = field(default_factory=threading.Lock)

    def drive(self, worker: Worker) -> None:
        for _ in range(_MOST_CRASHES + 1):
            try:
                while batch := self._take():
                    self._run(worker, batch)
            except WorkerError as error:
                if monotonic() < self.deadline:
                    self.crashes += 1
                    click.echo(f"A worker failed on {batch}: {error}", err=True)
                    worker = _start(self.conditions.on_cpu, self.worker_count)
                    continue
            break
        worker.stop()

    def _take(self) -> list[tuple[str, int]]:
        count = 1 if self.conditions.sustained else _BATCH
        with self._taking:
            return list(itertools.islice(self.queue, count if monotonic() < self.deadline else 0))

    def _run(self, worker: Worker, batch: list[tuple[str, int]]) -> None:
        arguments = batch, self.conditions, self.plans, self.against_xla
        worker.call("prepare", *arguments, timeout=self.deadline - monotonic())
        with self._gpu:
            if (start := monotonic()) > self.deadline:
                return
            patience = (
                len(batch) * (self.plans + 2) * _SECONDS_FOR_A_PLAN[self.conditions.sustained]
            )
            rows = worker.call("time", timeout=30 + patience)
            timings.append(self.path, rows)
            self.rows += rows
            plans = sum(len(row.microseconds) for row in self.rows)
            click.echo(
                f"{len(self.rows)} problems, {plans} plans; the last {len(rows)} had the GPU for "
                f"{monotonic() - start:.1f} s"
            )
            for row in rows:
                for name, why in row.failures.items():
                    click.echo(f"{name} failed on {row.flags}: {why}", err=True)


def _start(on_cpu: bool, among: int) -> Worker:
    return Worker(functools.partial(Sweeper, on_cpu), among)


def _runnable(asked: tuple[str, ...], card: dict[str, Any], sustained: bool) -> list[str]:
    is_hopper = card["compute_capability"] == HOPPER
    able = [name for name, family in FAMILIES.items() if is_hopper or not family.needs_hopper]
    if unable := [name for name in asked if name not in able]:
        raise click.UsageError(
            f"--family={unable[0]} needs a Hopper GPU; the {card['name']} runs {', '.join(able)}"
        )
    names = [x for x in dict.fromkeys(asked or able) if FAMILIES[x].sustains or not sustained]
    if not names or len(names) < len(set(asked)):
        large = ", ".join(name for name, family in FAMILIES.items() if family.sustains)
        raise click.UsageError(f"--sustained needs a Hopper GPU, and families among {large}")
    return names


def _require_the_same(path: Path, earlier: timings.Conditions, now: timings.Conditions) -> None:
    for name, was, value in zip(now._fields, earlier, now, strict=True):
        if was != value:
            raise click.UsageError(f"{path} has {name}={was}, not {value}; name another file")


@click.command(context_settings={"show_default": True})
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--seconds", type=click.IntRange(1, 10**6), default=600, help="No timing starts after this."
)
@click.option(
    "--family",
    "families",
    type=click.Choice(list(FAMILIES)),
    multiple=True,
    help="Repeat it for several. [default: all that the card runs]",
)
@click.option(
    "--problems", type=click.IntRange(1), default=10_000, help="At most so many of a family."
)
@click.option("--plans", type=click.IntRange(1, 1000), default=12, help="Timed of each problem.")
@click.option("--seed", type=int, default=0, help="Of the problems.")
@click.option("--largest", type=click.IntRange(1, LARGEST), default=LARGEST, help="M, N and K.")
@click.option(
    "--sustained", is_flag=True, help="Only large products, at the power limit: 0.25 s a plan."
)
@click.option(
    "--against-xla",
    is_flag=True,
    help="Time XLA too, for tools.fit --routing.",
)
@click.option("--workers", type=click.IntRange(1, 64), help="[default: by cores and memory]")
@click.option("--on-cpu", is_flag=True, help="Rehearse without a GPU. The times mean nothing.")
def sweep(
    file: Path,
    seconds: int,
    families: tuple[str, ...],
    problems: int,
    plans: int,
    seed: int,
    largest: int,
    sustained: bool,
    against_xla: bool,
    workers: int | None,
    on_cpu: bool,
) -> int:
    """Time the candidate plans of seeded problems, and write them to FILE or continue it.

    The families take turns, so a short run covers them all. The exit status is 1 if a plan failed.
    """
    if sustained and largest < LARGEST:
        raise click.UsageError(f"--sustained needs --largest={LARGEST}, not {largest}")
    deadline = monotonic() + seconds
    preflight.require_extension()
    preflight.require_writable("FILE", file)
    earlier, done = timings.read(file) if file.exists() and file.stat().st_size else (None, [])
    count = workers or affordable(CORES, hardware.ask_driver("memory.total"))
    team = [_start(on_cpu, count) for _ in range(count)]
    try:
        if (card := team[0].call("card", timeout=_START_SECONDS)) is None:
            raise click.ClickException("JAX sees no NVIDIA GPU; run `jaxgemm doctor`")
        names = _runnable(families, card, sustained)
        conditions = timings.Conditions(card, seed, largest, sustained, on_cpu)
        if earlier:
            _require_the_same(file, earlier, conditions)
            timings.drop_unfinished_line(file)
        else:
            timings.start(file, conditions, team[0].call("versions", timeout=_START_SECONDS))
        known = {(row.family, row.number) for row in done}
        in_turn = ((name, number) for number in range(problems) for name in names)
        queue = (problem for problem in in_turn if problem not in known)
        run = _Sweep(file, conditions, plans, against_xla, deadline, queue, count)
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(run.drive, team))
    except WorkerError as error:
        raise click.ClickException(f"a worker could not start: {error}") from None
    finally:
        for worker in team:
            worker.stop()
    timed = Counter(row.family for row in [*done, *run.rows] if row.microseconds)
    click.echo(f"Problems in {file}: {', '.join(f'{timed[name]} {name}' for name in names)}")
    return int(run.crashes > 0 or any(row.failures for row in run.rows))


if __name__ == "__main__":
    sys.exit(invoke(sweep, None, "python -m tools.sweep"))
