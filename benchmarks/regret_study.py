"""What the regret study compares: its random problems, and the rivals of the planner's pick."""

import math
import random
import re

from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem

PROBLEM_COUNT = 200
LARGEST_DIMENSION = 16384
RIVAL_COUNT = 7
MOST_SETS = 16
TRACE_TURNS = 7
ALIGNMENT = 8  # elements of 16 bits
PLAUSIBLE_FACTOR = 2

DESCRIPTION = (
    "The planner's pick against our other kernels and XLA, on seeded random problems. M, N and K "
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
