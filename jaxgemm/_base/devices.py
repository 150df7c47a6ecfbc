"""Finds where a call runs, and the GPU that lowering and `explain` plan for."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax

from jaxgemm._base.extension import native

if TYPE_CHECKING:
    from jaxgemm._native import Device

DEFAULT_DEVICE = "H100"
HOPPER = 90  # compute capability
AMPERE = 80  # the first with bf16 and tf32 on its tensor cores


def known_device(name: str) -> Device:
    devices = native().known_devices()
    for device in devices:
        if device.name.lower() == name.lower():
            return device
    raise ValueError(
        f"device={name!r} is not a card that jaxgemm can plan for. Use one of "
        f"{', '.join(repr(device.name) for device in devices)}, or None for this machine's GPU."
    )


@functools.cache
def first_gpu() -> Device | None:
    try:
        gpu = jax.local_devices(backend="cuda")[0]
    except RuntimeError:  # JAX has no CUDA backend here
        return None
    return native().query_device(gpu.local_hardware_id)


def planning_device(name: str | None) -> Device:
    """The named card, else the backend's first GPU, else an H100."""
    if name is not None:
        return known_device(name)
    return first_gpu() or known_device(DEFAULT_DEVICE)


def platform_of_call(arrays: Iterable[Any]) -> str:
    """Where JAX would run a call: with its committed arguments, else on the default device."""
    device = next(filter(None, map(_committed_device, arrays)), jax.config.jax_default_device)
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return "cuda" if device.platform == "gpu" and first_gpu() else device.platform


def _committed_device(array: Any) -> Any:
    concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    if not (isinstance(array, jax.ShapeDtypeStruct) or (concrete and array.committed)):
        return None
    sharding = array.sharding
    if sharding is None or isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        return None
    return next(iter(sharding.device_set))
