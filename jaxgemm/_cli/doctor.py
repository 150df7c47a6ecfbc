"""`jaxgemm doctor`: reports on the installation, runs one product and says what to fix."""

import click

from jaxgemm._base.devices import AMPERE
from jaxgemm._cli import diagnosis
from jaxgemm._cli.diagnosis import Facts, Fault
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.spaces import Case
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Settings, first_line
from jaxgemm._profiler.sweep import profile_case

_GPU_SIZE, _CPU_SIZE = 4096, 512


@click.command()
def doctor() -> int:
    """Check the installation, and run one product. The exit status is 1 if something is wrong."""
    facts = diagnosis.gather()
    for name, text in _report(facts).items():
        _echo(name, text)
    faults = diagnosis.find_faults(facts)
    if facts.backend and not (facts.backend == "gpu" and faults):
        faults += _run_product(facts)

    click.echo()
    for fault in faults:
        click.echo(f"{click.style('Problem:', fg='red')} {fault.what}\n    Fix: {fault.fix}")
    if not faults:
        click.echo(
            f"{click.style('All is well.', fg='green')} {diagnosis.find_remark(facts)}".strip()
        )
    return int(bool(faults))


def _report(facts: Facts) -> dict[str, str]:
    extension = (
        f"{facts.kernel_count} kernels, built with CUDA {facts.extension_cuda} "
        f"for {', '.join(facts.architectures)}"
    )
    driver = [facts.driver, facts.driver_cuda and f"CUDA {facts.driver_cuda}"]
    gpu = [facts.gpu, f"sm_{facts.compute_capability}" if facts.compute_capability else ""]
    return {
        **facts.versions,
        "extension": "not loaded" if facts.extension_error else extension,
        "driver": ", ".join(filter(None, driver)) or "none",
        "GPU": ", ".join(filter(None, gpu)) or "none",
        "JAX backend": facts.backend or "failed to start",
        **{name: repr(value) for name, value in facts.variables.items()},
    }


def _run_product(facts: Facts) -> list[Fault]:
    """Where it would stay with XLA, a kernel is forced too, to show that this card can run one."""
    size = _GPU_SIZE if hardware.on_gpu() else _CPU_SIZE
    tensor = Tensor(TYPES["f16" if 0 < facts.compute_capability < AMPERE else "bf16"])
    problem = GemmProblem(size, size, size, tensor, tensor, tensor)
    try:
        forced = kernels.plan(problem).if_forced
        case = Case(problem, kernels=(forced,) if forced else None)
        rows = profile_case(case, Settings(), compare_xla=False)
    except RuntimeError as error:
        return [_product_fault(first_line(error))]
    for row in rows:
        speed = f", {row.flops_per_second / 1e12:.3g} TFLOP/s" if row.flops_per_second else ""
        what = f"{problem.size} {tensor.element.name} on {row.kernel}"
        _echo("product", f"{what}: {row.disposition}{speed}")
    return [_product_fault(row.reason) for row in rows if row.disposition.is_error]


def _product_fault(reason: str) -> Fault:
    if "RESOURCE_EXHAUSTED" in reason or "out of memory" in reason.lower():
        fix = "See what else uses the GPU (nvidia-smi), or set XLA_PYTHON_CLIENT_PREALLOCATE=false."
    else:
        fix = "Reinstall jaxgemm. If that does not help, report a bug with this output."
    return Fault(f"The product went wrong: {reason}", fix)


def _echo(name: str, text: str) -> None:
    click.echo(f"{name:<20} {text}")
