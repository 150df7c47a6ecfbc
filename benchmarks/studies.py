"""The measurements. Each yields rows for the results file, as they come."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import jax

import jaxgemm
from benchmarks import (
    conv_suites,
    peers,
    precision_suites,
    quantized_study,
    ragged_suites,
    regret_study,
)
from benchmarks.results import Row, microseconds
from benchmarks.suite import K_MAJOR, PLAIN_BF16, UNQUANTIZED, Suite
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import GroupedProblem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.contenders import XLA_PROGRAM, Program, jaxgemm_program
from jaxgemm._profiler.running.measure import Contest, Measurement, Settings, measure
from jaxgemm._profiler.running.timing import is_sustained
from jaxgemm._profiler.running.workload import Workload

Measured = Mapping[str, Measurement]


def against_peers(suites: Iterable[Suite], settings: Settings, with_torch: bool) -> Iterator[Row]:
    """Every suite's rows in turn, so that their programs are compiled together."""
    ours = jaxgemm_program()
    contests = [_contest(x, problem, ours, with_torch) for x in suites for problem in x.problems]
    return _suite_rows(contests, settings)


def quantized(sections: Mapping[str, Sequence[GemmProblem]], settings: Settings) -> Iterator[Row]:
    """Likewise for sections with quantized weights, which share those too."""
    contests = [
        contest
        for name, problems in sections.items()
        for contest in quantized_study.contests(name, problems)
    ]
    return _suite_rows(contests, settings)


def forced(suites: Iterable[Suite], settings: Settings) -> Iterator[Row]:
    """Likewise for suites that name their kernels."""
    contests = [
        _contest(suite, problem, jaxgemm_program(kernel=glob), with_torch=False)
        for suite in suites
        for problem, glob in zip(suite.problems, suite.kernels, strict=True)
    ]
    return _suite_rows(contests, settings)


def precisions(suites: Iterable[Suite], settings: Settings, with_torch: bool) -> Iterator[Row]:
    """Likewise for suites whose rows differ in their operands' types, layouts and scales."""
    ours = peers.PEERS[K_MAJOR]  # the same object, so that a K-major product is compiled once
    contests = [_contest(x, problem, ours, with_torch) for x in suites for problem in x.problems]
    for contest, measured in zip(contests, measure(contests, settings), strict=True):
        problem = contest.problem.gemm
        operands = precision_suites.describe_operands(problem)
        yield _suite_row(problem, measured) | {"operands": operands, "bytes": problem.bytes}


def ragged(suites: Iterable[Suite], settings: Settings, with_torch: bool) -> Iterator[Row]:
    """Likewise for suites of grouped products."""
    cases = [(suite, problem) for suite in suites for problem in suite.problems]
    contests = [_ragged_contest(*case, with_torch) for case in cases]
    settings = replace(settings, most_sets=ragged_suites.MOST_SETS)
    for (_, problem), measured in zip(cases, measure(contests, settings), strict=True):
        (entry,) = jaxgemm.explain(problem.with_jaxgemm, *problem.input_shapes)
        yield _suite_row(problem, measured) | {
            "operands": ragged_suites.describe(problem),
            "bytes": problem.bytes,
            "workspace_bytes": entry.workspace_bytes,
        }


def convolutions(suites: Iterable[Suite], settings: Settings) -> Iterator[Row]:
    """Likewise for convolutions. A layer that is in two suites is measured once."""
    problems = [problem for suite in suites for problem in suite.problems]
    # Small ones share a trace only if they follow each other.
    in_turn = sorted(dict.fromkeys(problems), key=lambda x: is_sustained(x.flops))
    ours = {"jaxgemm": jaxgemm_program()}
    contests = [Contest(problem, ours, {"xla": XLA_PROGRAM}) for problem in in_turn]
    settings = replace(
        settings, most_sets=conv_suites.MOST_SETS, trace_turns=conv_suites.TRACE_TURNS
    )
    coming = zip(in_turn, measure(contests, settings), strict=True)
    measured: dict[Problem, Measured] = {}
    for problem in problems:
        while problem not in measured:
            measured.update([next(coming)])
        yield _suite_row(problem, measured[problem]) | {
            "operands": conv_suites.describe(problem),
            "bytes": problem.bytes,
        }


def _ragged_contest(suite: Suite, problem: GroupedProblem, with_torch: bool) -> Contest:
    theirs = peers.of_suite(suite, with_torch)
    if not ragged_suites.is_cheap_for_xla(problem):
        theirs.pop("xla", None)
    ours = {"jaxgemm": peers.PEERS[PLAIN_BF16]}  # the same object, so it is compiled once
    return Contest(problem, ours, theirs, {PLAIN_BF16: ragged_suites.plain_bf16(problem)})


def _contest(suite: Suite, problem: GemmProblem, ours: Program, with_torch: bool) -> Contest:
    variants = {UNQUANTIZED: problem.unquantized, K_MAJOR: precision_suites.laid_out(problem)}
    return Contest(problem, {"jaxgemm": ours}, peers.of_suite(suite, with_torch), variants)


def against_itself(problems: Sequence[GemmProblem], settings: Settings) -> Iterator[Row]:
    """How far apart the timer puts two copies of the same code."""
    twins = {"first": jaxgemm_program(), "second": jaxgemm_program()}
    for problem, measured in _measure(problems, twins, settings):
        yield _row(problem, measured)


def batch_invariance(problems: Sequence[GemmProblem], settings: Settings) -> Iterator[Row]:
    pair = {"default": jaxgemm_program(), "invariant": jaxgemm_program(batch_invariant=True)}
    for problem, measured in _measure(problems, pair, settings):
        yield _row(problem, measured) | {"kernel": measured["invariant"].kernel}


def first_calls(problems: Iterable[GemmProblem]) -> Iterator[Row]:
    """Tracing, compiling and running once. The first problem only warms up the process."""
    for index, problem in enumerate(problems):
        inputs = jax.block_until_ready(Workload(problem, set_count=1, seed=0).inputs[0])
        times = {}
        for name, product in [("jaxgemm", problem.with_jaxgemm), ("xla", problem.with_xla)]:
            start = perf_counter()
            jax.jit(product)(*inputs).block_until_ready()
            times[name] = microseconds(perf_counter() - start)
        if index > 0:
            yield _row(problem, {}) | {"microseconds": times}


def regret(problems: Sequence[GemmProblem], rival_count: int, settings: Settings) -> Iterator[Row]:
    """The planner's pick beside its likeliest rivals, their estimates, and XLA."""
    contests, notes = [], []
    for problem in problems:
        plan = kernels.plan(problem)
        rivals = regret_study.choose_rivals(plan, rival_count)
        ours = {plan.pick: jaxgemm_program()} | {x: jaxgemm_program(kernel=x) for x in rivals}
        contests.append(Contest(problem, ours, {"xla": XLA_PROGRAM}))
        estimates = {x: round(plan.estimates[x], 3) for x in ours if x in plan.estimates}
        notes.append({"kernel": plan.pick, "estimates": estimates})
    settings = replace(
        settings, most_sets=regret_study.MOST_SETS, trace_turns=regret_study.TRACE_TURNS
    )
    for problem, note, measured in zip(problems, notes, measure(contests, settings), strict=True):
        yield _row(problem, measured) | note


def _measure(
    problems: Sequence[GemmProblem], ours: Mapping[str, Program], settings: Settings
) -> Iterator[tuple[GemmProblem, Measured]]:
    contests = [Contest(problem, ours, {}) for problem in problems]
    return zip(problems, measure(contests, settings), strict=True)


def _suite_rows(contests: Sequence[Contest], settings: Settings) -> Iterator[Row]:
    for contest, measured in zip(contests, measure(contests, settings), strict=True):
        problem = contest.problem.gemm
        row = _suite_row(problem, measured)
        if problem.is_mixed:
            row |= {"weights": quantized_study.describe_weights(problem), "bytes": problem.bytes}
        yield row


def _suite_row(problem: Problem, measured: Measured) -> Row:
    floor = hardware.floor_seconds(problem, hardware.device_name())
    epilogue = problem.gemm.epilogue
    return _row(problem, measured) | {
        "kernel": measured["jaxgemm"].kernel or "xla",
        "floor_microseconds": floor and microseconds(floor),
        **({"epilogue": str(epilogue)} if epilogue else {}),
    }


def _row(problem: Problem, measured: Measured) -> Row:
    return {
        "size": problem.size,
        "problem": {name: value for name, value in problem.arguments().items() if value != ""},
        "flops": problem.flops,
        "microseconds": {
            name: microseconds(each.seconds) for name, each in measured.items() if each.seconds
        },
        "errors": {
            name: f"{each.disposition}: {each.reason}"
            for name, each in measured.items()
            if not each.seconds
        },
    }
