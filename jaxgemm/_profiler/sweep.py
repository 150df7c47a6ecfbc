"""Profiles one case, giving a row for each kernel."""

from dataclasses import dataclass

from jaxgemm._explain.report import XLA
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.spaces import Case
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.contenders import ROUTED_PROGRAM, XLA_PROGRAM, jaxgemm_program
from jaxgemm._profiler.running.measure import Contest, Disposition, Measurement, Settings, measure

_PEER = "XLA's own product"  # a key that no kernel has


@dataclass(frozen=True)
class Row:
    problem: Problem
    kernel: str
    disposition: Disposition
    reason: str = ""
    is_pick: bool = False
    seconds: float | None = None
    best_seconds: float | None = None  # among the kernels compared on this problem
    xla_seconds: float | None = None
    floor_seconds: float | None = None
    estimated_seconds: float | None = None  # by the planner's cost model

    @property
    def flops_per_second(self) -> float | None:
        return self._over_time(self.problem.flops)

    @property
    def bytes_per_second(self) -> float | None:
        return self._over_time(self.problem.bytes)

    @property
    def floor_fraction(self) -> float | None:
        return self._over_time(self.floor_seconds)

    @property
    def speedup_over_xla(self) -> float | None:
        return self._over_time(self.xla_seconds)

    @property
    def loss_to_best(self) -> float | None:
        """How much longer it takes than the best kernel, as a fraction."""
        return self.seconds / self.best_seconds - 1 if self.seconds and self.best_seconds else None

    def _over_time(self, amount: float | None) -> float | None:
        return amount / self.seconds if amount and self.seconds else None


def profile_case(case: Case, settings: Settings, compare_xla: bool) -> list[Row]:
    """Fastest first, then the kernels that were wrong or cannot run."""
    problem = case.problem
    try:
        plan = kernels.plan(problem)
    except kernels.Unsupported as error:
        names = _worth_a_row(case, kernels.Plan(XLA, str(error))) or [""]
        return [Row(problem, name, Disposition.NOT_SUPPORTED, str(error)) for name in names]

    asked = _worth_a_row(case, plan)
    programs = {name: jaxgemm_program(kernel=name) for name in asked if name in plan.estimates}
    if case.kernels is None or plan.pick in (XLA, *asked):
        programs[plan.pick] = ROUTED_PROGRAM
    if case.kernels is None and plan.if_untimed:
        programs[plan.if_untimed] = jaxgemm_program()
    refused = [
        Row(problem, name, Disposition.NOT_SUPPORTED, plan.why_not(name))
        for name in asked
        if name not in programs
    ]
    if not programs:
        return refused

    contest = Contest(problem, programs, {_PEER: XLA_PROGRAM} if compare_xla else {})
    (measured,) = measure([contest], settings)
    xla_seconds = measured.pop(_PEER).seconds if compare_xla else None
    times = [each.seconds for each in measured.values() if each.seconds]
    rows = [
        Row(
            problem,
            kernel=_kernel_that_ran(name, each),
            disposition=each.disposition,
            reason=each.reason or (plan.reason if name == XLA and hardware.on_gpu() else ""),
            is_pick=name == plan.pick,
            seconds=each.seconds,
            best_seconds=min(times) if len(times) > 1 else None,
            xla_seconds=xla_seconds,
            floor_seconds=hardware.floor_seconds(problem, hardware.device_name()),
            estimated_seconds=plan.estimates[name] / 1e6 if name in plan.estimates else None,
        )
        for name, each in measured.items()
    ]
    return sorted(rows, key=lambda row: row.seconds or float("inf")) + refused


def _worth_a_row(case: Case, plan: kernels.Plan) -> list[str]:
    """Narrower loads give the same bits more slowly, so they run only on request."""
    if not case.kernels:
        return []
    kept = kernels.widest(type(case.problem), case.kernels, plan) | case.at_any_width
    return [name for name in case.kernels if name in kept]


def _kernel_that_ran(asked: str, measurement: Measurement) -> str:
    if measurement.disposition == Disposition.FAILED:
        return asked
    return measurement.kernel or XLA
