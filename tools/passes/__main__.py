"""`python -m tools.passes NAME...`: compiles programs for an H100, which need not be present."""

import collections
import fnmatch
import sys
from typing import Any

import click
import jax
from jax.experimental import topologies

import jaxgemm
from benchmarks.harness.trial import PLAIN, Job
from benchmarks.programs.definition import programs
from benchmarks.studies.einsums import EinsumJob
from benchmarks.studies.programs import ProgramJob
from jaxgemm._cli import preflight
from jaxgemm._cli.invoke import invoke
from tools.passes.hlo import Kernel, kernels_of

CARD = "H100"
_LAUNCH_MICROSECONDS, _BYTES_PER_MICROSECOND = 1.2, 3.0e6
_EINSUMS = 300
_TARGET = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0" runtime_version: "13.0.0"
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
"""


def _absent_gpu() -> Any:
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # which registers the plugin
    try:
        topology = topologies.get_topology_desc("", "cuda", target_config=_TARGET, topology="1x1x1")
    except (NotImplementedError, RuntimeError) as error:
        raise click.ClickException(
            f"JAX cannot compile for CUDA ({error}); install jax-cuda13-plugin=={jax.__version__}"
        ) from None
    return topology.devices[0]


def _pass_time(kernel: Kernel) -> float:
    moving = kernel.moved_bytes / _BYTES_PER_MICROSECOND
    return 0 if kernel.is_product else _LAUNCH_MICROSECONDS + moving


def _total(counts: collections.Counter[Kernel]) -> float:
    return sum(count * _pass_time(kernel) for kernel, count in counts.items())


def _report(job: Job, gpu: Any, shown: int) -> None:
    trial, on_gpu = job.trial(), jax.sharding.SingleDeviceSharding(gpu)
    lowered = {}
    for name, variant in trial.variants.items():
        if name == PLAIN or variant.explained:
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_gpu),
                trial.inputs.shapes[variant.inputs],
            )
            function = jax.jit(variant.fn, donate_argnums=trial.donate_argnums)
            lowered[name] = function.lower(*shapes)
    taking = [
        x for x in lowered if x not in (PLAIN, "taken") and "@jaxgemm" in lowered[x].as_text()
    ]
    if not taking:
        return click.echo(f"{job.name}: nothing is taken")
    plain = kernels_of(lowered[PLAIN].compile().as_text() or "")
    for name in taking:
        ours = kernels_of(lowered[name].compile().as_text() or "")
        entries = jaxgemm.explain(*trial.variants[name].explained, device=CARD)
        saved = sum((x.plain_microseconds - x.microseconds) * x.repeats for x in entries)
        before, after = (_total(counts) / trial.products for counts in (plain, ours))
        click.echo(
            f"{job.name}, {name}: passes {before:.0f} -> {after:.0f} us ({after - before:+.0f}); "
            f"routing predicts {-saved:+.0f} us in all"
        )
        for sign, counts in ("-", plain - ours), ("+", ours - plain):
            longest = sorted(counts, key=lambda x: -counts[x] * _pass_time(x))[:shown]
            for x in (x for x in longest if not x.is_product):
                click.echo(f"  {sign} {counts[x]} x {_pass_time(x):.1f} us  {x.text[:150]}")


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, required=True)
@click.option("--show", type=click.IntRange(0), default=0, help="Passes that go, and that come.")
def passes(names: tuple[str, ...], show: int) -> None:
    """Say how accelerate changes the kernels that XLA runs beside a program's products.

    NAMES are globs of benchmark programs, or of einsum-0 to einsum-299. The times are those of the
    passes' launches and bytes on an H100, and are not measured.
    """
    preflight.require_extension()
    jobs: list[Job] = [*map(ProgramJob, programs()), *map(EinsumJob.drawn, range(_EINSUMS))]
    for name in names:
        if not fnmatch.filter((job.name for job in jobs), name):
            raise click.UsageError(
                f"{name!r} matches no program; use one of {', '.join(programs())}"
            )
    gpu = _absent_gpu()
    with jaxgemm.options(device=CARD):
        for job in jobs:
            if any(fnmatch.fnmatch(job.name, name) for name in names):
                try:
                    _report(job, gpu, show)
                except RuntimeError as error:  # as where it has a callback, which needs a real GPU
                    click.echo(f"{job.name}: not compiled: {str(error).splitlines()[0]}")


if __name__ == "__main__":
    sys.exit(invoke(passes, None, "python -m tools.passes"))
