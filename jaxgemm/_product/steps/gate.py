"""`sum * (a . up)`: a second branch, whose weight is stored as `b` is."""

import functools
from collections.abc import Collection
from typing import Any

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
