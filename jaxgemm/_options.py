"""`options`: settings that JAX keys its caches on, and that each product carries with it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import jax

from jaxgemm import _extension
from jaxgemm._devices import known_device


@dataclasses.dataclass(frozen=True)
class Options:
    kernel: str | None = None
    device: str | None = None
    cpu_handlers: bool = False


_context = jax.make_user_context(Options())


def current_options() -> Options:
    return _context.value


@contextlib.contextmanager
def options(*, kernel: str | None = None, device: str | None = None) -> Iterator[None]:
    """Sets how the products traced inside the `with` block choose their kernels.

    The settings are part of `jax.jit`'s cache key, reach the backward pass, and belong to the
    current thread. One left at None keeps the enclosing block's value. Off the GPU they change
    nothing.

    Args:
      kernel: a kernel name, or a glob such as `"sm90_wgmma_*"`. If no match can run a product,
        lowering raises a ValueError that gives each one's reason.
      device: the card to plan for when lowering away from it: "H100", "H200" or "A100".
    """
    given = {"kernel": kernel, "device": device}
    for name, value in given.items():
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be a string or None, got {value!r}.")
    if kernel == "":
        raise ValueError("kernel='' matches no kernel. Pass a name, a glob, or None.")
    if device is not None and _extension.is_built():
        known_device(device)
    outer = current_options()
    inner = dataclasses.replace(outer, kernel=kernel or outer.kernel, device=device or outer.device)
    with _context(inner):
        yield


@functools.cache
def _register_cpu_handlers() -> None:
    for target, handler in _extension.native().cpu_test_handlers().items():
        jax.ffi.register_ffi_target(target, handler, platform="cpu")


@contextlib.contextmanager
def cpu_test_handlers() -> Iterator[None]:
    """For tests: CPU devices take the CUDA lowering, and run the extension's C++ reference."""
    _register_cpu_handlers()
    outer = current_options()
    inner = dataclasses.replace(outer, cpu_handlers=True)
    with _context(inner):
        yield
