"""Verifies compiled jobs, and times what is right. It has the GPU to itself."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import jax

from benchmarks.harness import details
from benchmarks.harness.compiler import Contestant, Heat, Ticket, prepared
from benchmarks.harness.trial import PLAIN
from benchmarks.results import Row, microseconds
from jaxgemm._compare.difference import difference
from jaxgemm._compare.sides import Runner
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Disposition, first_line
from jaxgemm._timer import timing
from jaxgemm._timer.programs import time_programs


class Timer:
    def __init__(self, details: Path | None) -> None:
        self._details = details

    def rows(self, tickets: Sequence[Ticket]) -> list[Row]:
        """Those that are timed by the trace share one. A fault on the GPU is raised."""
        heats = [self._heat(ticket) for ticket in tickets]
        traced = []
        for heat in (heat for heat in heats if heat.contestants):
            runners = _verified(heat)
            if len(runners) == 1 < len(heat.contestants):
                continue  # only the plain one is left
            if heat.by_trace and hardware.on_gpu():
                traced.append((heat, runners))
            else:
                self._time_alone(heat, runners)
            del runners  # before the next one's arrays are drawn
        spans = timing.in_one_trace([runners for _, runners in traced]) if traced else []
        for (heat, _), seconds in zip(traced, spans, strict=True):
            _record(heat, seconds, "trace")
            details.write(self._details, heat, {})
        return [heat.row for heat in heats]

    def _heat(self, ticket: Ticket) -> Heat:
        if ticket.whole_row is not None:
            return Heat(ticket.job.name, ticket.whole_row)
        if ticket.heat:
            try:
                return pickle.loads(ticket.heat)
            except jax.errors.JaxRuntimeError as error:  # a handler may register only when traced
                click.echo(f"  Compiling {ticket.job.name} again: {first_line(error)}")
        return prepared(ticket.job, self._details)

    def _time_alone(self, heat: Heat, runners: Mapping[str, Runner]) -> None:
        found = time_programs(runners, hardware.on_gpu())
        clock = "trace" if found.by_trace else "wall"
        _record(heat, {name: found.seconds(name) for name in runners}, clock)
        heat.row["host_bound"] = [name for name, x in found.each.items() if x.waits_for_host]
        details.write(self._details, heat, found.each)


def _verified(heat: Heat) -> dict[str, Runner]:
    assert heat.draw
    drawn, row, runners = heat.draw(), heat.row, {}
    for name, each in heat.contestants.items():
        try:
            runners[name] = Runner(each.program, each.feedback, [drawn[at] for at in each.places])
        except RuntimeError as error:
            raise RuntimeError(f"{name} raised {first_line(error)}") from None
    plain = _compared(heat.contestants[PLAIN], runners[PLAIN])
    for name in [name for name in runners if name != PLAIN]:
        apart = difference(_compared(heat.contestants[name], runners[name]), plain)
        if not apart.is_finite:
            row["errors"][PLAIN] = f"{Disposition.NOT_VERIFIED}: its results are not all finite"
        if apart.relative <= heat.tolerance:
            row["difference"] = max(row["difference"] or 0.0, round(apart.relative, 5))
        else:
            reason = f"{apart.result} is {apart.relative:.1%} from the plain one"
            row["errors"][name] = f"{Disposition.INCORRECT}: {reason}"
            del runners[name]
    return runners


def _compared(contestant: Contestant, runner: Runner) -> dict[str, list[Any]]:
    leaves = contestant.picker(*runner.results) if contestant.picker else runner.results
    return {name: [leaves[at] for at in places] for name, places in contestant.groups.items()}


def _record(heat: Heat, seconds: Mapping[str, float], clock: str) -> None:
    row = heat.row
    row["clock"] = clock
    row["microseconds"] = {name: microseconds(x / heat.products) for name, x in seconds.items()}
    for table in (row["microseconds"], row["peak_bytes"]):
        table |= {name: table[first] for name, first in row["same"].items() if first in table}
