"""Verifies, then times, several ways of computing each problem."""

import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import jax

from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running import hardware, workload
from jaxgemm._profiler.running.contenders import Contender, ContenderError, Program
from jaxgemm._timer import timing
from jaxgemm._timer.compilation import compiling

_COMPILED_TOGETHER = 64  # problems; their rows are out before the next are compiled
_TRACED_TOGETHER = 25


class Disposition(enum.StrEnum):
    PASSED = "Passed"
    INCORRECT = "Incorrect"
    FAILED = "Failed"  # compiling or running it raised
    NOT_VERIFIED = "Not verified"
    NOT_SUPPORTED = "Not supported"

    @property
    def is_error(self) -> bool:
        return self in (Disposition.INCORRECT, Disposition.FAILED)


@dataclass(frozen=True)
class Settings:
    """Iterations count products, and are rounded up to whole calls.

    A count of 0 leaves it to the method, as None does for the warm-up.
    """

    verify: bool = True
    warmup_iterations: int | None = None
    profiling_iterations: int = 0
    set_count: int = 0
    seed: int = 0
    most_sets: int = 0  # a limit on the method's own count
    trace_turns: int = 0
    wall_clock_turns: int = timing.WALL_CLOCK_TURNS
    turn_seconds: float = 0
    only_traces: bool = False  # even large products, which then show short bursts
    compile_threads: int = 0

    def sets_for(self, problem: Problem) -> int:
        chosen = workload.choose_set_count(problem)
        return self.set_count or min(
            chosen, self.profiling_iterations or chosen, self.most_sets or chosen
        )

    def required_bytes(self, problem: Problem) -> int:
        return workload.required_bytes(problem, self.sets_for(problem), self.verify)

    def why_too_large(self, problem: Problem) -> str:
        needed = self.required_bytes(problem)
        available = hardware.memory_bytes()
        if needed <= available:
            return ""
        return (
            f"{problem.size} needs {needed / 2**30:,.1f} GiB, "
            f"but JAX has {available / 2**30:,.1f} GiB on the {hardware.device_name()}"
        )


@dataclass(frozen=True)
class Measurement:
    disposition: Disposition
    kernel: str = ""  # what the handler launched; "" if it was never called
    seconds: float | None = None  # for one product
    reason: str = ""


@dataclass(frozen=True)
class Contest:
    """Peers are allowed to round partial sums; ours are not."""

    problem: Problem
    ours: Mapping[str, Program]
    peers: Mapping[str, Program]
    # For a contender that runs on other operands, such as unquantized weights: its own problem.
    variants: Mapping[str, Problem] = field(default_factory=dict)

    def problem_of(self, name: str) -> Problem:
        return self.variants.get(name, self.problem)


def measure(contests: Iterable[Contest], settings: Settings) -> Iterator[dict[str, Measurement]]:
    """One result a contest, in order. Only what passes is timed, and never while XLA compiles."""
    remaining = iter(contests)
    while some := list(itertools.islice(remaining, _COMPILED_TOGETHER)):
        yield from prepare(some, settings)


def prepare(contests: Sequence[Contest], settings: Settings) -> Iterator[dict[str, Measurement]]:
    """Compiles them all now. Nothing runs on the device until a result is asked for."""
    with compiling(settings.compile_threads) as compile:
        start = workload.once_each(compile)
        return _run_all([_Heat(contest, settings, start) for contest in contests], settings)


def _run_all(ready: list["_Heat"], settings: Settings) -> Iterator[dict[str, Measurement]]:
    while ready:
        yield from _run(_take_together(ready), settings)


class _Heat:
    """A contest on its way from compiled programs to measurements."""

    def __init__(self, contest: Contest, settings: Settings, start: workload.Start) -> None:
        self.set_count = settings.sets_for(contest.problem)
        is_sustained = timing.is_sustained(contest.problem.flops) and not settings.only_traces
        self.uses_trace = hardware.on_gpu() and not is_sustained
        self.measurements: dict[str, Measurement] = {}
        self.passed: dict[str, Contender] = {}
        self.workloads: dict[Problem, workload.Workload] = {}
        self._contest, self._settings = contest, settings
        # Peers start first, since they autotune. Equal programs stay apart, for self-agreement.
        builders = {
            name: start(program.prepare, contest.problem_of(name), self.set_count)
            for name, program in {**contest.peers, **contest.ours}.items()
        }
        self._builders = {name: builders[name] for name in (*contest.ours, *contest.peers)}
        problems = dict.fromkeys(map(contest.problem_of, self._builders))
        self._helpers = {x: workload.Helpers(x, start, settings.verify) for x in problems}
        self.required_bytes = sum(
            workload.required_bytes(problem, self.set_count, settings.verify)
            for problem in problems
        )

    def verify(self) -> None:
        for name, build in self._builders.items():
            try:
                arrays = self._workload(self._contest.problem_of(name))
                arrays.poison_results()
                contender, is_ours = build(arrays), name in self._contest.ours
                found = _first_call(contender, arrays, self._settings.verify, is_ours)
            except (jax.errors.JaxRuntimeError, ContenderError) as error:
                found = Measurement(Disposition.FAILED, reason=first_line(error))
            self.measurements[name] = found
            if not found.disposition.is_error:
                self.passed[name] = contender

    def _workload(self, problem: Problem) -> workload.Workload:
        if problem not in self.workloads:
            self.workloads[problem] = workload.Workload(
                problem, self.set_count, self._settings.seed, self._helpers[problem]
            )
        return self.workloads[problem]


def _take_together(ready: list[_Heat]) -> list[_Heat]:
    """Removes the first heat, and those after it that can share its trace and the memory."""
    heats = [ready.pop(0)]
    room = hardware.memory_bytes() // 2 - heats[0].required_bytes
    while ready and heats[0].uses_trace and ready[0].uses_trace and len(heats) < _TRACED_TOGETHER:
        room -= ready[0].required_bytes
        if room < 0:
            break
        heats.append(ready.pop(0))
    return heats


def _run(heats: Sequence[_Heat], settings: Settings) -> list[dict[str, Measurement]]:
    for heat in heats:
        heat.verify()
    try:
        times = _time(heats, settings)
    except jax.errors.JaxRuntimeError as error:
        # A CUDA fault is permanent. The rows so far are kept, since they show who caused it.
        failure = Measurement(Disposition.FAILED, reason=f"while timing: {first_line(error)}")
        return [heat.measurements | dict.fromkeys(heat.passed, failure) for heat in heats]
    return [
        heat.measurements
        | {
            name: replace(heat.measurements[name], seconds=seconds / heat.set_count)
            for name, seconds in calls.items()
        }
        for heat, calls in zip(heats, times, strict=True)
    ]


def _time(heats: Sequence[_Heat], settings: Settings) -> list[dict[str, float]]:
    for heat in heats:
        for arrays in heat.workloads.values():
            arrays.poison_results()  # a failed call leaves them donated
    fewest_sets = min(heat.set_count for heat in heats)
    warmup = settings.warmup_iterations
    warmup_calls = None if warmup is None else math.ceil(warmup / fewest_sets)
    timed_calls = math.ceil(settings.profiling_iterations / fewest_sets)
    fields = [heat.passed for heat in heats]
    if heats[0].uses_trace:
        turns = timed_calls or settings.trace_turns
        return timing.in_one_trace(fields, warmup_calls=warmup_calls or 1, timed_calls=turns)
    seconds = settings.turn_seconds or timing.turn_seconds(hardware.on_gpu())
    return [
        timing.on_wall_clock(
            contenders,
            warmup_calls=warmup_calls,
            timed_calls=timed_calls,
            timed_seconds=seconds,
            turns=settings.wall_clock_turns,
        )
        for contenders in fields
    ]


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _first_call(
    contender: Contender, arrays: workload.Workload, verify: bool, strict: bool
) -> Measurement:
    jax.block_until_ready(arrays.inputs)  # drawing them may launch kernels too
    before = kernels.launch_counts()
    contender.launch()
    contender.wait()
    kernel = "+".join(sorted(kernels.launch_counts() - before))
    if not verify:
        return Measurement(Disposition.NOT_VERIFIED, kernel)
    result = contender.last_result()
    # The CPU's test handlers name a kernel, but run the reference.
    on_gpu = any(device.platform != "cpu" for device in result.devices())
    postscaled = on_gpu and kernels.is_postscaled(kernel)
    gemm = arrays.problem.gemm
    rounds_gate = gemm.epilogue.gated and kernels.is_portable(kernel)
    if gemm.is_fp8 or gemm.is_scaled_pair:
        strict = strict and kernels.multiplies_codes(kernel)
    errors = arrays.describe_errors(
        result, strict=strict, postscaled=postscaled, rounds_gate=rounds_gate
    )
    disposition = Disposition.INCORRECT if errors else Disposition.PASSED
    return Measurement(disposition, kernel, reason=errors)
