"""The planner's pick against its likeliest rivals and XLA, on random problems."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from benchmarks.benchmark import (
    MISSING,
    Benchmark,
    Cells,
    Check,
    Run,
    Sections,
    at_least,
    cost_at_most,
    label,
    optional,
    ratio,
    row_of,
    time_of,
)
from benchmarks.peers import OURS
from benchmarks.results import Row
from jaxgemm._base.options import ignoring_time
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.contenders import XLA_PROGRAM, jaxgemm_program
from jaxgemm._profiler.running.measure import Contest, measure

PROBLEM_COUNT = 200
LARGEST_DIMENSION = 16384
RIVAL_COUNT = 7
MOST_SETS = 16
TRACE_TURNS = 7
ALIGNMENT = 8  # elements of 16 bits
PLAUSIBLE_FACTOR = 2
TOLERANCE = 0.05
WORST_AGAINST_XLA = 0.85
DURATIONS = {"under 3 us": (0, 3), "3 to 10 us": (3, 10), "over 10 us": (10, math.inf)}
_WORST_SHOWN = 8

_NOTES = (
    "Regret is how much longer the pick takes than the best kernel. M, N and K "
    "are log-uniform from 1 to `--regret-max`, and `a` and `b` take all four layouts. Every other "
    f"problem has its rows rounded up to multiples of {ALIGNMENT} elements; the rest have a "
    "misaligned operand. Not every kernel is timed, so the regret is a lower bound. The pick meets "
    "`--regret-rivals` others: the best by estimate of each schedule and remedy, if that is within "
    f"{PLAUSIBLE_FACTOR}x of the pick's, then the next best by estimate. Padded and realigned "
    "kernels take part only where an operand is misaligned, and each kernel splits K as the "
    f"planner would have it. A call holds at most {MOST_SETS} input sets, so small problems are "
    f"read from L2, and a trace has {TRACE_TURNS} turns. The table shows the problems with the "
    "most regret and the lowest ratios to XLA; benchmarks/results.json has them all."
)


@dataclass(frozen=True, kw_only=True)
class Regret(Benchmark):
    rival_count: int

    def rows(self, run: Run) -> Iterator[Row]:
        contests, notes = [], []
        for problem in self.problems:
            with ignoring_time():
                plan = kernels.plan(problem)
            rivals = choose_rivals(plan, self.rival_count)
            ours = {plan.pick: OURS} | {x: jaxgemm_program(kernel=x) for x in rivals}
            contests.append(Contest(problem, ours, {"xla": XLA_PROGRAM}))
            estimates = {x: round(plan.estimates[x], 3) for x in ours if x in plan.estimates}
            notes.append({"kernel": plan.pick, "estimates": estimates})
        timed = measure(
            contests, replace(run.settings, most_sets=MOST_SETS, trace_turns=TRACE_TURNS)
        )
        for problem, note, measured in zip(self.problems, notes, timed, strict=True):
            yield row_of(problem, measured) | note

    def cells(self, row: Row) -> Cells:
        best = min(_kernels(row), key=row["microseconds"].get, default=MISSING)
        slowdown = _slowdown(row)
        return {
            "MxNxK": label(row),
            "a, b": ", ".join(row["problem"][x].partition(":")[2][:3] for x in "AB"),
            "pick, us": time_of(row, row["kernel"]),
            "best, us": time_of(row, best),
            "regret": optional(slowdown and slowdown - 1, "{:.1%}"),
            "vs XLA": optional(_against_xla(row), "{:.3f}x"),
            "pick": row["kernel"],
            "best": "the pick" if best == row["kernel"] else best,
        }

    def shown_rows(self, rows: list[Row]) -> list[Row]:
        most_regret = sorted(rows, key=lambda row: -(_slowdown(row) or 1))[:_WORST_SHOWN]
        slowest = sorted(rows, key=lambda row: _against_xla(row) or 0)[:_WORST_SHOWN]
        return most_regret + [row for row in slowest if row not in most_regret]

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        found = []
        if slowdowns := [value for row in rows if (value := _slowdown(row))]:
            typical, is_whole = geometric_mean(slowdowns), len(slowdowns) == len(rows)
            found.append(cost_at_most("geomean regret", typical, TOLERANCE, is_whole))
            found.append(cost_at_most("worst regret", max(slowdowns), None))
        if ratios := [value for row in rows if (value := _against_xla(row))]:
            is_whole = len(ratios) == len(rows)
            found.append(at_least("geomean against XLA", geometric_mean(ratios), None))
            found.append(at_least("worst against XLA", min(ratios), WORST_AGAINST_XLA, is_whole))
        # Fixed costs decide the shortest products, which one geomean would hide.
        for duration in DURATIONS:
            if ratios := ratios_where_xla_takes(duration, rows):
                slow = sum(value < WORST_AGAINST_XLA for value in ratios)
                share = f"{slow} of {len(ratios)} under {WORST_AGAINST_XLA}x"
                summary = f"{geometric_mean(ratios):.2f}x ({share})"
                found.append(Check(f"where XLA takes {duration}", summary))
        return found


def study(
    count: int = PROBLEM_COUNT,
    seed: int = 0,
    largest: int = LARGEST_DIMENSION,
    rival_count: int = RIVAL_COUNT,
) -> Regret:
    return Regret(
        "regret",
        "The planner's pick against our other kernels and XLA, on seeded random problems",
        tuple(random_problems(count, seed, largest)),
        notes=_NOTES,
        flags=f"--regret-count={count} --regret-seed={seed} --regret-max={largest} "
        f"--regret-rivals={rival_count}",
        rival_count=rival_count,
    )


def ratios_where_xla_takes(duration: str, rows: Sequence[Row]) -> list[float]:
    least, most = DURATIONS[duration]
    alike = [row for row in rows if least <= row["microseconds"].get("xla", -1) < most]
    return [value for row in alike if (value := _against_xla(row))]


def _kernels(row: Row) -> list[str]:
    return [name for name in row["microseconds"] if name != "xla"]


def _slowdown(row: Row) -> float | None:
    """The pick's time over the best kernel's."""
    share = ratio(row, _kernels(row), row["kernel"])
    return share and 1 / share


def _against_xla(row: Row) -> float | None:
    return ratio(row, ["xla"], row["kernel"])


def random_problems(count: int, seed: int, largest: int) -> list[GemmProblem]:
    """Aligned and unaligned in turn. A smaller count gives the first of the same problems."""
    generator = random.Random(seed)
    return [_draw(generator, largest, aligned=index % 2 == 0) for index in range(count)]


def _draw(generator: random.Random, largest: int, aligned: bool) -> GemmProblem:
    a, b = (Tensor(TYPES["bf16"], generator.choice(["row", "column"])) for _ in "ab")
    row_axes = {"m" if a.is_column_major else "k", "k" if b.is_column_major else "n"}
    while True:
        sizes = {x: round(math.exp(generator.uniform(0, math.log(largest)))) for x in "mnk"}
        if aligned:
            for axis in row_axes | {"n"}:
                steps = min(math.ceil(sizes[axis] / ALIGNMENT), largest // ALIGNMENT)
                sizes[axis] = ALIGNMENT * steps
        if aligned or any(sizes[axis] % ALIGNMENT for axis in row_axes):
            return GemmProblem(sizes["m"], sizes["n"], sizes["k"], a, b)


def choose_rivals(plan: kernels.Plan, count: int) -> list[str]:
    """Each kind's best comes first, since near twins of the pick would hide a wrong model."""
    generation = plan.pick.partition("_")[0]  # older ones rank below it whatever their estimates
    estimates = {name: time for name, time in plan.estimates.items() if name.startswith(generation)}
    is_aligned = any(name.endswith(f"_align{ALIGNMENT}") for name in estimates)
    ranked = [
        name
        for name in sorted(estimates, key=estimates.__getitem__)
        if not kernels.is_reference(name)
        and not (is_aligned and re.search("_padded_|_realigned_", name))
    ]
    best_of_kind: dict[str, str] = {}
    for name in ranked:
        if estimates[name] <= PLAUSIBLE_FACTOR * estimates[ranked[0]]:
            best_of_kind.setdefault(_kind(name), name)
    rivals = dict.fromkeys([*best_of_kind.values(), *ranked])
    return [name for name in rivals if name != plan.pick][:count]


def _kind(kernel: str) -> str:
    """The name without its tile, cluster and layout."""
    return re.sub(r"_(\d+(x\d+)+|[km][kn])(?=_)", "", kernel)
