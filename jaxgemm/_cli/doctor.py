"""`jaxgemm doctor`: reports on the installation, runs one product and says what to fix."""

import os
import platform
import sys
from dataclasses import dataclass, field

import click
import jax

import jaxgemm
from jaxgemm._base import devices, extension
from jaxgemm._base.devices import AMPERE
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.spaces import Case
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.hardware import installed_version
from jaxgemm._profiler.running.measure import Settings, first_line
from jaxgemm._profiler.sweep import profile_case

_CUDA_PLUGINS = ("jax-cuda13-plugin", "jax-cuda12-plugin")
_GPU_SIZE, _CPU_SIZE = 4096, 512
_OLDEST_COMPUTE_CAPABILITY = 75
_INSTALL_PLUGIN = 'pip install --upgrade "jax[cuda13]"'


@dataclass(frozen=True)
class Facts:
    """A string is empty where the thing is absent."""

    versions: dict[str, str]
    is_linux: bool
    extension_error: str = ""
    extension_cuda: str = ""
    architectures: tuple[str, ...] = ()
    kernel_count: int = 0
    driver: str = ""
    driver_cuda: str = ""
    gpu: str = ""  # as the driver reports it, whether or not JAX uses it
    compute_capability: int = 0
    backend: str = ""
    backend_error: str = ""
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    what: str
    fix: str


def gather() -> Facts:
    versions = {"python": platform.python_version(), "jaxgemm": jaxgemm.__version__} | {
        name: version
        for name in ("jax", "jaxlib", *_CUDA_PLUGINS)
        if (version := installed_version(name))
    }
    native, extension_error = None, ""
    try:
        native = extension.native()
    except ImportError as error:
        extension_error = str(error)
    backend, backend_error = "", ""
    try:
        backend = jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        backend_error = first_line(error)

    gpu, capability = hardware.ask_driver("name"), hardware.ask_driver("compute_cap")
    if backend == "gpu":
        device = jax.local_devices()[0]
        gpu, capability = device.device_kind, getattr(device, "compute_capability", capability)
    digits = str(capability).replace(".", "")
    tables = (native.kernels(), native.grouped_kernels(), native.conv_kernels()) if native else ()
    return Facts(
        versions,
        is_linux=sys.platform == "linux",
        extension_error=extension_error,
        extension_cuda=native.CUDA_VERSION if native else "",
        architectures=tuple(native.ARCHITECTURES) if native else (),
        kernel_count=sum(map(len, tables)),
        driver=hardware.ask_driver("driver_version"),
        driver_cuda=native.driver_version() if native else "",
        gpu=gpu,
        compute_capability=int(digits) if digits.isdigit() else 0,
        backend=backend,
        backend_error=backend_error,
        variables={
            name: os.environ[name]
            for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "XLA_FLAGS")
            if name in os.environ
        },
    )


def find_faults(facts: Facts) -> list[Fault]:
    faults = []
    if facts.extension_error and facts.is_linux:
        faults.append(Fault("The compiled extension did not load.", facts.extension_error))
    if facts.driver_cuda and _major(facts.driver_cuda) < _major(facts.extension_cuda):
        faults.append(
            Fault(
                f"The driver runs CUDA {facts.driver_cuda}, but the kernels were built with "
                f"CUDA {facts.extension_cuda}.",
                f"Install an NVIDIA driver for CUDA {_major(facts.extension_cuda)} or later.",
            )
        )
    if 0 < facts.compute_capability < _OLDEST_COMPUTE_CAPABILITY:
        faults.append(
            Fault(
                f"The {facts.gpu} is sm_{facts.compute_capability}, and the oldest supported is "
                f"sm_{_OLDEST_COMPUTE_CAPABILITY}.",
                "Use a newer GPU, or set JAX_PLATFORMS=cpu.",
            )
        )
    if facts.backend_error:
        faults.append(Fault(f"JAX cannot start: {facts.backend_error}", _how_to_reach_gpu(facts)))
    elif facts.gpu and facts.backend != "gpu":
        what = f"There is an {facts.gpu}, but JAX runs on the {facts.backend.upper()}."
        faults.append(Fault(what, _how_to_reach_gpu(facts)))
    return faults


def find_remark(facts: Facts) -> str:
    """What a sound installation's owner should still know, or ""."""
    if not facts.gpu:
        return (
            "No NVIDIA GPU was found, so products run on XLA's own ops. If there is one, install "
            "its driver; in a container, pass --gpus=all."
        )
    capability = facts.compute_capability
    if capability in (0, devices.HOPPER):
        return ""
    remarks = [
        f"The {facts.gpu} is not a Hopper GPU, so dense products stay with XLA unless options sets "
        "kernel, split_k or batch_invariant.",
        "Narrow and quantized operands run on the sm80 kernels."
        if capability >= devices.AMPERE
        else "Narrow and quantized operands run on the sm75 kernels against f16. Against bf16, "
        "which its tensor cores lack, they stay with XLA.",
        "Ragged products run on the portable kernels, and convolutions stay with XLA.",
    ]
    if capability > devices.HOPPER:
        remarks.append("The driver compiles them for this card on first use, and caches them.")
    return " ".join(remarks)


def _how_to_reach_gpu(facts: Facts) -> str:
    platforms = facts.variables.get("JAX_PLATFORMS")
    if platforms and not (facts.gpu and platforms.startswith(("cuda", "gpu"))):
        return f"Unset JAX_PLATFORMS, which is {platforms!r}."
    if facts.variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "Unset CUDA_VISIBLE_DEVICES, which hides every GPU."
    plugins = {name: facts.versions[name] for name in _CUDA_PLUGINS if name in facts.versions}
    if not plugins:
        return f"Install JAX's CUDA plugin: {_INSTALL_PLUGIN}"
    if len(plugins) > 1:
        return "Two CUDA plugins are installed: pip uninstall jax-cuda12-plugin jax-cuda12-pjrt"
    ((name, version),) = plugins.items()
    if version != facts.versions.get("jaxlib"):
        return f"{name} {version} does not match jaxlib: {_INSTALL_PLUGIN}"
    return (
        "Run JAX_PLATFORMS=cuda python -c 'import jax; jax.devices()' to see why. A CUDA library "
        "on LD_LIBRARY_PATH often hides the one that pip installed."
    )


def _major(version: str) -> int:
    return int(version.partition(".")[0])


@click.command()
def doctor() -> int:
    """Check the installation, and run one product. The exit status is 1 if something is wrong."""
    facts = gather()
    for name, text in _report(facts).items():
        _echo(name, text)
    faults = find_faults(facts)
    if facts.backend and not (facts.backend == "gpu" and faults):
        faults += _run_product(facts)

    click.echo()
    for fault in faults:
        click.echo(f"{click.style('Problem:', fg='red')} {fault.what}\n    Fix: {fault.fix}")
    if not faults:
        click.echo(f"{click.style('All is well.', fg='green')} {find_remark(facts)}".strip())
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
