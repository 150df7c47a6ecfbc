"""The studies that time one way of calling jaxgemm against another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter

import jax

from benchmarks.benchmark import (
    Benchmark,
    Cells,
    Check,
    Run,
    Sections,
    costs,
    label,
    optional,
    ratio,
    ratios,
    row_of,
    time_of,
)
from benchmarks.peers import OURS
from benchmarks.results import Row, microseconds
from benchmarks.suites import dense, quantized
from benchmarks.suites.suite import problems
from jaxgemm._base.options import ignoring_time
from jaxgemm._profiler.problems.arrays import TYPES
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.contenders import jaxgemm_program
from jaxgemm._profiler.running.measure import Contest, measure
from jaxgemm._profiler.running.workload import Workload

_ZERO_POINT_COST = 0.05
_BATCH_INVARIANCE_COST = 0.10
_SELF_AGREEMENT_TOLERANCE = 0.02
_FIRST_CALL_SECONDS = 0.15


def _cost_cells(row: Row, headings: dict[str, str]) -> Cells:
    """`headings` has the contender without the feature, and then the one with it."""
    plain, costly = headings
    slowdown = ratio(row, [costly], plain)
    return {
        "MxNxK": label(row),
        **{f"{heading}, us": time_of(row, name) for name, heading in headings.items()},
        "cost": optional(slowdown and slowdown - 1, "{:+.1%}"),
        "kernel": row["kernel"],
    }


class ZeroPoints(quantized.QuantizedSuite):
    def contests(self, with_torch: bool) -> Iterator[Contest]:
        for problem in self.problems:
            pair = {"jaxgemm": OURS, "symmetric": OURS}
            yield Contest(_with_zero_points(problem), pair, {}, {"symmetric": problem})

    def cells(self, row: Row) -> Cells:
        return _cost_cells(row, {"symmetric": "without", "jaxgemm": "with"})

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        return costs(ratios(rows, ["jaxgemm"], "symmetric"), len(rows), None, _ZERO_POINT_COST)


def _with_zero_points(problem: GemmProblem) -> GemmProblem:
    """With unsigned codes, as GPTQ and AWQ checkpoints have."""
    assert problem.scaling is not None
    weights = replace(problem.b, element=TYPES["u4"])
    return replace(problem, b=weights, scaling=replace(problem.scaling, zero_points=True))


class BatchInvariance(Benchmark):
    def rows(self, run: Run) -> Iterator[Row]:
        pair = {"default": OURS, "invariant": jaxgemm_program(batch_invariant=True)}
        contests = [Contest(problem, pair, {}) for problem in self.problems]
        for problem, measured in zip(self.problems, measure(contests, run.settings), strict=True):
            yield row_of(problem, measured) | {"kernel": measured["invariant"].kernel}

    def cells(self, row: Row) -> Cells:
        return _cost_cells(row, {"default": "default", "invariant": "invariant"})

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        slowdowns = ratios(rows, ["invariant"], "default")
        return costs(slowdowns, len(rows), _BATCH_INVARIANCE_COST, None)


class SelfAgreement(Benchmark):
    def rows(self, run: Run) -> Iterator[Row]:
        twins = {"first": jaxgemm_program(), "second": jaxgemm_program()}
        contests = [Contest(problem, twins, {}) for problem in self.problems]
        return map(row_of, self.problems, measure(contests, run.settings))

    def cells(self, row: Row) -> Cells:
        times = {f"{name}, us": time_of(row, name) for name in ("first", "second")}
        return {"MxNxK": label(row), **times, "difference": optional(_gap(row), "{:.1%}")}

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        if not (gaps := [gap for row in rows if (gap := _gap(row)) is not None]):
            return []
        gap, limit = max(gaps), _SELF_AGREEMENT_TOLERANCE
        return [Check("largest difference", f"{gap:.1%}", f"{limit:.0%}", gap <= limit)]


def _gap(row: Row) -> float | None:
    times = row["microseconds"].values()
    return max(times) / min(times) - 1 if len(times) == 2 else None


class FirstCall(Benchmark):
    takes_turns = False

    def rows(self, run: Run) -> Iterator[Row]:
        for index, problem in enumerate(self.problems):
            inputs = jax.block_until_ready(Workload(problem, set_count=1, seed=0).inputs[0])
            times = {}
            ours = ignoring_time()(problem.with_jaxgemm)
            for name, product in [("jaxgemm", ours), ("xla", problem.with_xla)]:
                start = perf_counter()
                jax.jit(product)(*inputs).block_until_ready()
                times[name] = microseconds(perf_counter() - start)
            if index > 0:  # the first pays for what a process does once
                yield row_of(problem, {}) | {"microseconds": times}

    def cells(self, row: Row) -> Cells:
        times = {f"{side}, ms": time_of(row, side.lower(), 1e-3) for side in ("jaxgemm", "XLA")}
        return {"MxNxK": label(row), **times}

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        slowest = max(row["microseconds"]["jaxgemm"] for row in rows) / 1e6
        limit = _FIRST_CALL_SECONDS
        return [Check("slowest", f"{slowest:.3f} s", f"{limit} s", slowest <= limit)]


STUDIES = [
    ZeroPoints(
        "zero-points",
        "What zero points cost on the int4-decode shapes",
        quantized.INT4_DECODE.problems,
        notes="It times uint4 codes with them against int4 codes without.",
        is_charted=False,
    ),
    SelfAgreement(
        "self-agreement",
        "Two copies of the same code, timed against each other: the timer's noise",
        # Two for each clock: the trace, then the wall.
        problems("1024x1024x1024 16x14336x4096 8192x2304x768 4096x4096x4096"),
    ),
    FirstCall(
        "first-call",
        "Tracing, compiling and running a new shape, after the first of the process",
        # In no suite, so that nothing has compiled them.
        problems(
            "520x520x520 1544x2056x1032 24x5128x4104 4104x3080x2056 777x1555x999 6152x776x3080"
        ),
    ),
    BatchInvariance(
        "batch-invariant",
        "What `options(batch_invariant=True)` costs on the dense, mid and decode shapes",
        tuple(p for x in dense.SUITES if x.name in ("dense", "mid", "decode") for p in x.problems),
    ),
]
