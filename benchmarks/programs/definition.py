"""How a program is stated, and the registry of them all."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]
PLAIN_JIT = "plain jit"


@dataclass(frozen=True)
class Setup:
    """`fn(*args)` in plain JAX, or `around(fn)(*args)` if it trains.

    The leaves of `args` and of the result are arrays. Plain `jit` gets any `QuantizedArray`
    dequantized beforehand.
    """

    fn: Function
    args: tuple[Any, ...]
    # Makes the step from a loss: `jax.value_and_grad`, perhaps with an optimizer's update.
    # `accelerate` is timed both inside it and around it.
    around: Callable[[Function], Function] | None = None
    donate_argnums: tuple[int, ...] = ()  # each call's results take their place in the next
    # What plain `jit` runs, where `fn` or `args` would not show it at its best.
    plain_fn: Function | None = None
    plain_args: tuple[Any, ...] | None = None
    compared: Function | None = None  # picks from the result what must agree, if not all of it


@dataclass(frozen=True)
class Program:
    """`build(small)` is traced, so that its arrays need not exist while programs compile.

    It therefore reads no array's value, and `fn` closes over none that it made. With `small` the
    sizes suit a test on a CPU.
    """

    name: str
    summary: str  # short enough for a table's cell
    build: Callable[[bool], Setup]
    held_out: bool = False  # from the fitting of the routing estimate; a third are
    needs: tuple[str, ...] = ()  # packages, which `build` imports itself
    tolerance: float = 0.1  # by norm. Roundings come to a few percent, and a fault to about 1.
    target: float = 0.97  # plain `jit`'s time over ours
    memory_growth: float | None = None  # the most that is allowed, as a fraction
    baseline: str = ""  # what the plain side is, if it has another function or other arguments
    notes: str = ""


_REGISTRY: dict[str, Program] = {}


def program(name: str, summary: str, **fields: Any) -> Callable[[Function], Function]:
    """Registers the decorated `build`. `fields` are those of `Program`."""

    def register(build: Function) -> Function:
        if name in _REGISTRY:
            raise ValueError(f"two programs are named {name}")
        _REGISTRY[name] = Program(name, summary, build, **fields)
        return build

    return register


@functools.cache
def programs() -> Mapping[str, Program]:
    """Those of every module in this folder, by name."""
    package = importlib.import_module(__package__)
    for module in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        importlib.import_module(module.name)
    return dict(sorted(_REGISTRY.items()))
