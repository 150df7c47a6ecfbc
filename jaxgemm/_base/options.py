"""`options`: settings that JAX keys its caches on, and that each product carries with it."""

import contextlib
import dataclasses
import enum
import fnmatch
import functools
from collections.abc import Iterator

import jax
import numpy as np

from jaxgemm._base import extension
from jaxgemm._base.devices import known_device
from jaxgemm._base.tracing import as_flag

MAX_SPLIT_K = 2**31 - 1


class Taking(enum.IntEnum):
    """Which products the kernels get, of those that they can run."""

    BY_GAIN = 0  # users' default
    TIED = 1  # as UNTIMED, for products that gain together, until a `vmap` changes their form
    UNTIMED = 2  # all but those where XLA is more exact, or the kernels have not been tried
    INSISTENT = 3  # all, as `where` may ask


@dataclasses.dataclass(frozen=True)
class Options:
    kernel: str | None = None
    split_k: int | None = None
    batch_invariant: bool = False
    device: str | None = None
    cpu_handlers: bool = False
    taking: Taking = Taking.BY_GAIN

    @property
    def prefers_kernels(self) -> bool:
        """To whatever XLA would run on purpose."""
        return self.taking == Taking.INSISTENT or self.demand_for_kernels() is not None

    @property
    def weighs_time(self) -> bool:
        return self.taking == Taking.BY_GAIN and not self.prefers_kernels

    def taking_at_least(self, taking: Taking) -> "Options":
        return dataclasses.replace(self, taking=max(self.taking, taking))

    def demand_for_kernels(self) -> str | None:
        """The setting, as a user writes it, that XLA's own product could not follow."""
        if self.kernel is not None:
            return f"kernel={self.kernel!r}"
        if self.batch_invariant:
            return "batch_invariant=True"
        return f"split_k={self.split_k}" if (self.split_k or 1) > 1 else None

    def has_handler(self, platform: str) -> bool:
        return platform == "cuda" or (platform == "cpu" and self.cpu_handlers)

    def admits(self, **traits: str) -> bool:
        """Whether `kernel` leaves the planner one with these attributes."""
        return self.kernel is None or any(
            fnmatch.fnmatchcase(kernel.name, self.kernel.partition("@")[0])
            for kernel in extension.native().kernels()
            if all(getattr(kernel, name) == value for name, value in traits.items())
        )


_context = jax.make_user_context(Options())


def current_options() -> Options:
    return _context.value


@contextlib.contextmanager
def options(
    *,
    kernel: str | None = None,
    split_k: int | None = None,
    batch_invariant: bool = False,
    device: str | None = None,
) -> Iterator[None]:
    """Sets how the products traced inside the `with` block choose their kernels.

    The settings are part of `jax.jit`'s cache key, reach the backward pass, and belong to the
    current thread. One left at its default keeps the enclosing block's value. Off the GPU they
    change nothing.

    Args:
      kernel: a kernel name, or a glob such as `"sm90_wgmma_*"`. If no match can run a product,
        lowering raises a ValueError that gives each one's reason.
      split_k: sum K in this many slices, or fewer if K is too short for them. 1 forbids a split.
      batch_invariant: make a row's bits independent of M, its position, the batch and alignment,
        and a column's of N. A product that no kernel takes raises a ValueError. An inner block
        cannot turn it off.
      device: the card to plan for when lowering away from it: "T4", "A100", "L4", "H100", "H200"
        or "B200".
    """
    for name, value in (("kernel", kernel), ("device", device)):
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be a string or None, got {value!r}.")
    if kernel == "":
        raise ValueError("kernel='' matches no kernel. Pass a name, a glob, or None.")
    if device is not None and extension.is_built():
        known_device(device)
    outer = current_options()
    inner = dataclasses.replace(
        outer,
        kernel=kernel or outer.kernel,
        split_k=outer.split_k if split_k is None else _as_slice_count(split_k),
        batch_invariant=as_flag("batch_invariant", batch_invariant) or outer.batch_invariant,
        device=device or outer.device,
    )
    with _context(inner):
        yield


def _as_slice_count(split_k: object) -> int:
    if isinstance(split_k, bool) or not isinstance(split_k, int | np.integer):
        raise TypeError(
            f"split_k must be a Python integer or None, got {split_k!r}. Under jax.jit, name it "
            "in static_argnames."
        )
    if not 1 <= int(split_k) <= MAX_SPLIT_K:
        raise ValueError(
            f"split_k must be from 1 to {MAX_SPLIT_K}, got {split_k}. Pass None to leave the "
            "choice to the planner."
        )
    return int(split_k)


@contextlib.contextmanager
def ignoring_time() -> Iterator[None]:
    """For what tests or times the kernels: no product goes to XLA for being faster there."""
    with _context(current_options().taking_at_least(Taking.UNTIMED)):
        yield


@functools.cache
def _register_cpu_handlers() -> None:
    for target, handler in extension.native().cpu_test_handlers().items():
        jax.ffi.register_ffi_target(target, handler, platform="cpu")


@contextlib.contextmanager
def cpu_test_handlers() -> Iterator[None]:
    """For tests: CPU devices take the CUDA lowering, and run the extension's C++ reference."""
    _register_cpu_handlers()
    with _context(dataclasses.replace(current_options(), cpu_handlers=True)):
        yield
