"""`sum * (a . up)`: a second branch, whose weight is stored as `b` is, or is a half of `b`."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from jaxgemm._base.tracing import Arrays
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.steps import Curve, Tangents


class Gate(Curve):
    """Of a product with no factor or addend."""

    order, name, roles = 60, "gate", tuple(TWINS)

    def is_left_with(self, roles: Collection[str]) -> bool:
        return "up" in roles

    def attributes(self) -> dict[str, Any]:
        return {"gated": True}

    def apply(self, sums: Arrays, held_as: np.dtype | None) -> Arrays:
        gate, up = sums
        return ((gate if held_as is None else gate.astype(held_as).astype(gate.dtype)) * up,)

    def tangent(self, sums: Arrays, tangents: Tangents) -> Tangents:
        (gate, up), (gate_dot, up_dot) = sums, tangents
        terms = [] if gate_dot is None else [gate_dot * up]
        terms += [] if up_dot is None else [gate * up_dot]
        return (functools.reduce(lax.add, terms),)


@dataclasses.dataclass(frozen=True)
class HalvedGate(Gate):
    """The branches are the halves of one sum, and each result is as long as a half.

    Without this step the product is the whole sum, so each gradient is one wide product.
    """

    label: int  # of the result and of `b`, not of `a`
    gate_is_second: bool = False

    def is_left_with(self, roles: Collection[str]) -> bool:
        return True

    def attributes(self) -> dict[str, Any]:
        own = {"halved_label": self.label, "gate_is_second": self.gate_is_second}
        return super().attributes() | own

    def renumbered(self, number: Mapping[int, int]) -> Self:
        return dataclasses.replace(self, label=number[self.label])

    def branches(self, whole: jax.Array) -> list[jax.Array]:
        halves = list(lax.split(whole, [whole.shape[self.label] // 2] * 2, self.label))
        return halves[::-1] if self.gate_is_second else halves
