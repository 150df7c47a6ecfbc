"""Verifies, then times, several ways of computing one problem."""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax

from jaxgemm._profiler import hardware, kernels, timing, workload
from jaxgemm._profiler.contenders import Contender
from jaxgemm._profiler.gemm_problem import GemmProblem

Builder = Callable[[workload.Workload], Contender]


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

    def sets_for(self, problem: GemmProblem) -> int:
        chosen = workload.choose_set_count(problem)
        return self.set_count or min(chosen, self.profiling_iterations or chosen)

    def why_too_large(self, problem: GemmProblem) -> str:
        needed = workload.required_bytes(problem, self.sets_for(problem), self.verify)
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


def measure(
    problem: GemmProblem,
    ours: Mapping[str, Builder],
    peers: Mapping[str, Builder],
    settings: Settings,
) -> dict[str, Measurement]:
    """Only what passes is timed. Peers are allowed to round partial sums; ours are not."""
    set_count = settings.sets_for(problem)
    arrays = workload.Workload(problem, set_count, settings.seed)
    measurements, contenders = {}, {}
    for name, build in {**ours, **peers}.items():
        try:
            arrays.poison_results()
            contender = build(arrays)
            measurements[name] = _first_call(contender, arrays, settings.verify, name in ours)
        except jax.errors.JaxRuntimeError as error:
            measurements[name] = Measurement(Disposition.FAILED, reason=first_line(error))
            continue
        if measurements[name].disposition != Disposition.INCORRECT:
            contenders[name] = contender

    try:
        arrays.poison_results()  # a failed call leaves them donated
        seconds = timing.time_calls(
            contenders,
            use_trace=hardware.on_gpu() and problem.flops < timing.WALL_CLOCK_FLOPS,
            warmup_calls=math.ceil(settings.warmup_iterations / set_count),
            timed_calls=math.ceil(settings.profiling_iterations / set_count),
        )
    except jax.errors.JaxRuntimeError as error:
        # A CUDA fault is permanent. The rows so far are kept, since they show who caused it.
        failure = Measurement(Disposition.FAILED, reason=f"while timing: {first_line(error)}")
        return measurements | dict.fromkeys(contenders, failure)
    for name in seconds:
        measurements[name] = replace(measurements[name], seconds=seconds[name] / set_count)
    return measurements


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
