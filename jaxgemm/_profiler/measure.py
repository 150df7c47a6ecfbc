"""Verifies, then times, several ways of computing each problem."""

import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import jax

from jaxgemm._profiler import hardware, kernels, timing, workload
from jaxgemm._profiler.compilation import Compile, compiling
from jaxgemm._profiler.contenders import Contender, Program
from jaxgemm._profiler.gemm_problem import GemmProblem

_COMPILED_TOGETHER = 50  # problems; their rows are out before the next are compiled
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
    """Iterations count products, and are rounded up to whole calls. 0 leaves it to the method."""

    verify: bool = True
    warmup_iterations: int = 10
    profiling_iterations: int = 0
    set_count: int = 0
    seed: int = 0
    most_sets: int = 0  # a limit on the method's own count
    trace_turns: int = 0
    compile_threads: int = 0

    def sets_for(self, problem: GemmProblem) -> int:
        chosen = workload.choose_set_count(problem)
        return self.set_count or min(
            chosen, self.profiling_iterations or chosen, self.most_sets or chosen
        )

    def required_bytes(self, problem: GemmProblem) -> int:
        return workload.required_bytes(problem, self.sets_for(problem), self.verify)

    def why_too_large(self, problem: GemmProblem) -> str:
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

    problem: GemmProblem
    ours: Mapping[str, Program]
    peers: Mapping[str, Program]


def measure(contests: Iterable[Contest], settings: Settings) -> Iterator[dict[str, Measurement]]:
    """One result a contest, in order. Only what passes is timed, and never while XLA compiles."""
    remaining = iter(contests)
    while True:
        with compiling(settings.compile_threads) as compile:
            ready = [
                _Heat(contest, settings, compile)
                for contest in itertools.islice(remaining, _COMPILED_TOGETHER)
            ]
        if not ready:
            return
        while ready:
            yield from _run(_take_together(ready, settings), settings)


class _Heat:
    """A contest on its way from compiled programs to measurements."""

    def __init__(self, contest: Contest, settings: Settings, compile: Compile) -> None:
        self.problem = problem = contest.problem
        self.set_count = settings.sets_for(problem)
        self.uses_trace = hardware.on_gpu() and problem.flops < timing.WALL_CLOCK_FLOPS
        self.measurements: dict[str, Measurement] = {}
        self.passed: dict[str, Contender] = {}
        self._ours, self._settings = contest.ours, settings
        # Peers start first, since they autotune.
        builders = {
            name: program.prepare(problem, self.set_count, compile)
            for name, program in {**contest.peers, **contest.ours}.items()
        }
        self._builders = {name: builders[name] for name in (*contest.ours, *contest.peers)}
        self._helpers = workload.Helpers(problem, compile, settings.verify)

    def verify(self) -> None:
        settings = self._settings
        self.arrays = workload.Workload(self.problem, self.set_count, settings.seed, self._helpers)
        for name, build in self._builders.items():
            try:
                self.arrays.poison_results()
                contender = build(self.arrays)
                found = _first_call(contender, self.arrays, settings.verify, name in self._ours)
            except jax.errors.JaxRuntimeError as error:
                found = Measurement(Disposition.FAILED, reason=first_line(error))
            self.measurements[name] = found
            if not found.disposition.is_error:
                self.passed[name] = contender


def _take_together(ready: list[_Heat], settings: Settings) -> list[_Heat]:
    """Removes the first heat, and those after it that can share its trace and the memory."""
    heats = [ready.pop(0)]
    room = hardware.memory_bytes() // 2 - settings.required_bytes(heats[0].problem)
    while ready and heats[0].uses_trace and ready[0].uses_trace and len(heats) < _TRACED_TOGETHER:
        room -= settings.required_bytes(ready[0].problem)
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
        heat.arrays.poison_results()  # a failed call leaves them donated
    fewest_sets = min(heat.set_count for heat in heats)
    warmup_calls = math.ceil(settings.warmup_iterations / fewest_sets)
    timed_calls = math.ceil(settings.profiling_iterations / fewest_sets)
    fields = [heat.passed for heat in heats]
    if heats[0].uses_trace:
        turns = timed_calls or settings.trace_turns
        return timing.in_one_trace(fields, warmup_calls=warmup_calls, timed_calls=turns)
    return [
        timing.on_wall_clock(field, warmup_calls=warmup_calls, timed_calls=timed_calls)
        for field in fields
    ]


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _first_call(
    contender: Contender, arrays: workload.Workload, verify: bool, strict: bool
) -> Measurement:
    before = kernels.launch_counts()
    contender.launch()
    contender.wait()
    kernel = "+".join(sorted(kernels.launch_counts() - before))
    if not verify:
        return Measurement(Disposition.NOT_VERIFIED, kernel)
    errors = arrays.describe_errors(contender.last_result(), strict=strict)
    disposition = Disposition.INCORRECT if errors else Disposition.PASSED
    return Measurement(disposition, kernel, reason=errors)
