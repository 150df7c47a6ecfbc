"""The measurements. Each yields rows for the results file, as they come."""

import functools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from time import perf_counter

import jax

from benchmarks.results import Row
from jaxgemm._profiler import hardware, kernels
from jaxgemm._profiler.contenders import jaxgemm_contender
from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.measure import Builder, Measurement, Settings, measure
from jaxgemm._profiler.workload import draw_inputs

_ALIGNMENT = 8  # elements of 16 bits


def against_peers(problems: Iterable[GemmProblem], peers: Mapping[str, Builder]) -> Iterator[Row]:
    for problem in problems:
        measured = measure(problem, {"jaxgemm": jaxgemm_contender}, peers, Settings())
        floor = hardware.floor_seconds(problem, hardware.device_name())
        yield _row(problem, measured) | {
            "kernel": measured["jaxgemm"].kernel or "xla",
            "floor_microseconds": floor and _microseconds(floor),
        }


def against_itself(problems: Iterable[GemmProblem]) -> Iterator[Row]:
    """How far apart the timer puts two copies of the same code."""
    twins: dict[str, Builder] = {"first": jaxgemm_contender, "second": jaxgemm_contender}
    for problem in problems:
        yield _row(problem, measure(problem, twins, {}, Settings()))


def first_calls(problems: Iterable[GemmProblem]) -> Iterator[Row]:
    """Tracing, compiling and running once. The first problem only warms up the process."""
    for index, problem in enumerate(problems):
        inputs = jax.block_until_ready(draw_inputs(problem, 0, 0))
        times = {}
        for name, product in [("jaxgemm", problem.with_jaxgemm), ("xla", problem.with_xla)]:
            start = perf_counter()
            jax.jit(product)(*inputs).block_until_ready()
            times[name] = _microseconds(perf_counter() - start)
        if index > 0:
            yield _row(problem, {}) | {"microseconds": times}


def random_problems(
    count: int, seed: int, smallest: int, largest: int, aligned: bool
) -> list[GemmProblem]:
    """Sizes are uniform in their logarithm. Raises ValueError if the range holds none."""
    step = _ALIGNMENT if aligned else 1
    low, high = math.ceil(smallest / step), largest // step
    if low > high:
        raise ValueError(
            f"no {'multiple of 8' if aligned else 'size'} lies between --regret-min={smallest} "
            f"and --regret-max={largest}; widen the range"
        )
    generator = random.Random(seed)

    def size() -> int:
        return step * round(math.exp(generator.uniform(math.log(low), math.log(high))))

    return [GemmProblem(size(), size(), size()) for _ in range(count)]


def regret(problems: Iterable[GemmProblem]) -> Iterator[Row]:
    """Every kernel that can run each problem, beside the planner's pick and its estimates."""
    for problem in problems:
        plan = kernels.plan(problem)
        rivals = [name for name in plan.estimates if not kernels.is_reference(name)]
        builders: dict[str, Builder] = {
            name: functools.partial(jaxgemm_contender, kernel=name) for name in rivals
        }
        builders[plan.pick] = jaxgemm_contender
        yield _row(problem, measure(problem, builders, {}, Settings())) | {
            "kernel": plan.pick,
            "estimates": {name: round(plan.estimates[name], 3) for name in rivals},
        }


def _row(problem: GemmProblem, measured: Mapping[str, Measurement]) -> Row:
    return {
        "size": problem.size,
        "problem": problem.arguments(),
        "flops": problem.flops,
        "microseconds": {
            name: _microseconds(each.seconds) for name, each in measured.items() if each.seconds
        },
        "errors": {
            name: f"{each.disposition}: {each.reason}"
            for name, each in measured.items()
            if not each.seconds
        },
    }


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)
