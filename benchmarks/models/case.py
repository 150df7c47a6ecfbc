"""What a whole-model case is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax


class Arguments(NamedTuple):
    state: Any  # donated, and replaced by each step
    inputs: Any


@dataclass(frozen=True)
class Step:
    run: Callable[[Any, Any], tuple[Any, jax.Array]]  # `Arguments` to the new state and an output
    draw: Callable[[jax.Array], Mapping[str, Arguments]]  # a key to those of "xla" and "jaxgemm"
    compared: Callable[[Any, jax.Array], Any]  # the arrays of a first step that must agree


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    step: Step
    target: float | None
    baseline: str = "plain jit"
    memory_growth: float | None = None  # the most that is allowed, as a fraction


def unstacked(stacked: Any) -> list[Any]:
    """A list of layers. Drawing them together takes XLA far less compiling than one by one."""
    stacked = jax.lax.optimization_barrier(stacked)
    count = len(jax.tree.leaves(stacked)[0])
    return [jax.tree.map(lambda x, i=index: x[i], stacked) for index in range(count)]
