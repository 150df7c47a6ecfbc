"""The machine under test: its device, its packages, and the time that no kernel can beat on it."""

import os
import subprocess
from importlib import metadata

import jax

from jaxgemm._profiler.problems.base import Problem

# Sustained 16-bit FLOP/s at the power limit, and bytes/s of a device-to-device copy.
_CEILINGS = {
    "NVIDIA H100 80GB HBM3": (690e12, 3.0e12),
    "NVIDIA H200": (690e12, 4.3e12),
}


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def device_name() -> str:
    return str(jax.local_devices()[0].device_kind) if on_gpu() else "CPU"


def memory_bytes() -> int:
    """What JAX may allocate: its share of the GPU, or the host's memory."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def floor_seconds(problem: Problem, device: str) -> float | None:
    """The larger of the times for the arithmetic and for the traffic. None on other cards."""
    if device not in _CEILINGS:
        return None
    flops_per_second, bytes_per_second = _CEILINGS[device]
    return max(
        problem.flops / (flops_per_second * problem.gemm.math_rate),
        problem.bytes / bytes_per_second,
    )


def ask_driver(field: str) -> str:
    """A field of `nvidia-smi --query-gpu` for the first GPU; "" if there is no driver or GPU."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return ""
    return answer.stdout.partition("\n")[0].strip()


def installed_version(distribution: str) -> str:
    """Read without importing it, or "" if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""
