"""A worker of the sweep: it chooses the plans of some problems, and has the profiler time them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

import jax

import jaxgemm
from jaxgemm._base import devices, extension
from jaxgemm._base.options import cpu_test_handlers
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running import hardware, measure
from jaxgemm._profiler.running.contenders import XLA_PROGRAM, jaxgemm_program
from tools.costs.families import candidates_of, draw_flags, problem_of
from tools.costs.timings import CARD_FACTS, OURS, XLA, Conditions, Row

CORES = 3  # of a worker
_MOST_SETS = 24
_TRACE_TURNS = 3
# Every plan runs at the power limit, and so has little to borrow from the one before it.
_SUSTAINED_TURNS, _SUSTAINED_SECONDS = 1, 0.1
_HOPELESS = {False: 2.5, True: 1.3}  # times the pick's estimate, by `sustained`
_SHUFFLING = 0.3  # of the estimates' logarithms


def choose_plans(
    estimates: Mapping[str, float], count: int, rng: Random, sustained: bool = False
) -> list[str]:
    """The pick, its nearest rivals, and others at random: near twins would hide a wrong model."""
    instances = {kernel.name: kernel.instance for kernel in kernels.table()}
    distinct: dict[str, float] = {}
    seen: set[object] = set()
    for name in sorted(estimates, key=estimates.__getitem__):
        kernel, _, label = name.partition("@")
        # Narrower loads only do the same more slowly, and a remedy with nothing to do is no other.
        traits = {(label, instances.get(kernel, kernel)), (label, round(estimates[name], 2))}
        if seen.isdisjoint(traits):
            distinct[name] = estimates[name]
        seen |= traits
    limit = _HOPELESS[sustained] * min(distinct.values(), default=0)
    ranked = [name for name in distinct if distinct[name] <= limit]
    nearest, others = ranked[: 1 + count // 4], ranked[1 + count // 4 :]
    others.sort(key=lambda name: distinct[name] * rng.lognormvariate(0, _SHUFFLING))
    return (nearest + others)[:count]


class Sweeper:
    def __init__(self, on_cpu: bool) -> None:
        if on_cpu:
            jax.config.update("jax_platforms", "cpu")
        self._handlers = cpu_test_handlers if on_cpu else contextlib.nullcontext
        self._device = devices.known_device("H100") if on_cpu else devices.first_gpu()
        self._rows: list[Row] = []
        self._measured: Iterator[dict[str, measure.Measurement]] = iter(())

    def card(self) -> dict[str, Any] | None:
        return {x: getattr(self._device, x) for x in CARD_FACTS} if self._device else None

    def versions(self) -> dict[str, str]:
        driver = hardware.ask_driver("driver_version")
        return {"jaxgemm": jaxgemm.__version__, "jax": jax.__version__, "driver": driver}

    def prepare(
        self, batch: Sequence[tuple[str, int]], conditions: Conditions, count: int, with_xla: bool
    ) -> None:
        """Compiles, and leaves the GPU alone."""
        settings = measure.Settings(
            verify=False,
            most_sets=_MOST_SETS,
            trace_turns=_TRACE_TURNS,
            wall_clock_turns=_SUSTAINED_TURNS,
            turn_seconds=_SUSTAINED_SECONDS,
            compile_threads=CORES,
            only_traces=not conditions.sustained,
        )
        native, self._rows, contests = extension.native(), [], []
        values = list(native.fitted_constants().values())
        with self._handlers():
            for family, number in batch:
                flags = draw_flags(
                    family, conditions.seed, number, conditions.largest, conditions.sustained
                )
                self._rows.append(Row(family, number, flags, {}, {}, {}))
                problem = problem_of(flags)
                able = candidates_of(family, problem, conditions.device)
                if settings.why_too_large(problem):
                    able = []
                estimates = zip((x.name for x in able), native.estimates(able, values), strict=True)
                plans = choose_plans(dict(estimates), count, Random(flags), conditions.sustained)
                programs = {name: jaxgemm_program(kernel=name) for name in plans}
                peers = {XLA: XLA_PROGRAM} if with_xla and plans and family != "portable" else {}
                programs |= {OURS: jaxgemm_program()} if peers else {}
                contests.append(measure.Contest(problem, programs, peers))
            self._measured = measure.prepare(contests, settings)

    def time(self) -> list[Row]:
        for row, measured in zip(self._rows, self._measured, strict=True):
            for name, each in measured.items():
                if name in (OURS, XLA):
                    if each.seconds and (name == XLA or each.kernel):
                        row.versus[name] = round(each.seconds * 1e6, 3)
                elif each.seconds and each.kernel == name.partition("@")[0]:
                    row.microseconds[name] = round(each.seconds * 1e6, 3)
                else:
                    row.failures[name] = each.reason or f"it ran {each.kernel or 'no kernel'}"
        return self._rows
