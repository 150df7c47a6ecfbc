"""Gathers the facts about an installation, and works out what is wrong with it."""

import os
import platform
import sys
from dataclasses import dataclass, field

import jax

import jaxgemm
from jaxgemm._base import devices, extension
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import first_line
from jaxgemm._profiler.running.versions import installed_version

_CUDA_PLUGINS = ("jax-cuda13-plugin", "jax-cuda12-plugin")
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
