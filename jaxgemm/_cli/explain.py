"""`jaxgemm explain`: which kernel the planner picks, and why not the others."""

from collections.abc import Iterator

import click

from jaxgemm._base import devices, extension
from jaxgemm._cli import flags, preflight
from jaxgemm._explain.report import XLA, reason_lines
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.spaces import ProblemSpace
from jaxgemm._profiler.running import hardware

_RUNNERS_UP = 3


@click.command()
@flags.problem_options
@click.option("--device", help="A card to plan for, such as T4 or H100. It need not be present.")
@flags.switch("--batch-invariant", False, "Plan as under options(batch_invariant=True).")
@flags.switch("--verbose", False, "Give the reason for every kernel.")
def explain(space: ProblemSpace, device: str | None, batch_invariant: bool, verbose: bool) -> None:
    """Say which kernel would run a problem, and why. Nothing is run."""
    preflight.require_extension()
    preflight.require_backend()
    cards = [card.name for card in extension.native().known_devices()]
    if device is not None and device.upper() not in cards:
        raise click.UsageError(f"--device={device!r} is not known; use one of {', '.join(cards)}")
    if device is None and not hardware.on_gpu():
        device = devices.DEFAULT_DEVICE
        click.echo("No GPU: here every product runs on XLA's own ops. --device names another card.")
    click.echo(f"Planning for the {devices.planning_device(device).name}")
    for case in space.cases(kernels=None):
        click.echo(f"\n{case.problem.size} {case.problem.variant}")
        for line in _describe(case.problem, device, batch_invariant, verbose):
            click.echo(f"  {line}")


def _describe(
    problem: Problem, device: str | None, batch_invariant: bool, verbose: bool
) -> Iterator[str]:
    try:
        plan = kernels.plan(problem, device, batch_invariant)
    except kernels.Unsupported as error:
        yield f"not supported: {error}"
        return
    yield f"kernel: {plan.pick}"
    for index, line in enumerate(reason_lines(plan.reason, plan.workspace_bytes)):
        yield f"{'' if index else 'reason:':<8}{line}"
    if plan.if_forced:
        yield f"with options(kernel='*'): {plan.if_forced}"
    table = kernels.table(type(problem))
    names = {kernel.name for kernel in table}
    shown = names if verbose else kernels.widest(type(problem), names, plan)
    families: dict[str, list[kernels.KernelInfo]] = {}
    for kernel in table:
        if kernel.name in shown and kernel.name != plan.pick:
            families.setdefault(kernel.family, []).append(kernel)
    for family, members in families.items():
        yield f"rejected, {family}:"
        members.sort(key=lambda kernel: plan.estimates.get(kernel.name, float("inf")))
        if verbose:
            yield from (f"  {kernel.name}: {_why_not(kernel, plan)}" for kernel in members)
        else:
            yield from (f"  {line}" for line in _summarize(members, problem, plan))


def _summarize(
    members: list[kernels.KernelInfo], problem: Problem, plan: kernels.Plan
) -> Iterator[str]:
    able = [kernel for kernel in members if kernel.name in plan.estimates]
    for kernel in able[:_RUNNERS_UP]:
        yield f"{kernel.name}: {_why_not(kernel, plan)}"
    names_by_reason = {"estimated to be slower still": [k.name for k in able[_RUNNERS_UP:]]}
    unable = [kernel for kernel in members if kernel not in able]
    for kernel in sorted(unable, key=lambda kernel: not kernel.is_built_for(problem.gemm)):
        is_near = kernel.is_built_for(problem.gemm) or not plan.rejected
        reason = _why_not(kernel, plan) if is_near else "built for another type or layout"
        names_by_reason.setdefault(reason, []).append(kernel.name)
    for reason, names in names_by_reason.items():
        if names:
            yield f"{names[0] if len(names) == 1 else f'{len(names)} kernels'}: {reason}"


def _why_not(kernel: kernels.KernelInfo, plan: kernels.Plan) -> str:
    if kernel.name in plan.estimates and (plan.pick == XLA or kernel.name not in plan.rejected):
        return "can run it, if forced with options(kernel=...)"
    return plan.why_not(kernel.name)
