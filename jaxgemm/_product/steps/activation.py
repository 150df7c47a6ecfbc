"""`activation(sum)`, and the one table of activations.

An entry gives its values and derivatives, and how `accelerate` knows it. The kernels get its name.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base.tracing import Arrays
from jaxgemm._product.steps import Applier, Curve, Tangents

Elementwise = Callable[[jax.Array], jax.Array]
Rounding = Callable[[float], float]  # to the type in which a program writes its constants
Argument = dict[int, float]  # a polynomial in x: the factor of each power

_SATURATED = 1024.0  # from here on each curve is 0 or 1, even in float64
_ROOT, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _times_curve(curve: Elementwise) -> Elementwise:
    """`x * curve(x)`, with no `inf * 0` in its value or in any derivative."""

    def activation(x: jax.Array) -> jax.Array:
        limit = lax.full_like(x, _SATURATED)  # of x's shape, as jet's rule for a minimum needs
        bounded = lax.min(limit, lax.max(-limit, x))
        return lax.select(x >= _SATURATED, x, bounded * curve(bounded))

    return activation


def _tanh_curve(x: jax.Array) -> jax.Array:
    # Equal to (1 + tanh(u)) / 2, which would cancel for negative x.
    return lax.logistic(2 * _ROOT * x * (1 + _CUBIC * x * x))


def _normal_curve(x: jax.Array) -> jax.Array:
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


def _where_positive(result: jax.Array, tangent: jax.Array) -> jax.Array:
    """A select, so that an infinite tangent stays out elsewhere."""
    return lax.select(result > 0, tangent, jnp.zeros_like(result))


def _x_times(factor: float) -> Callable[[Rounding], list[Argument]]:
    return lambda rounded: [{1: factor}]


def _tanh_arguments(rounded: Rounding) -> list[Argument]:
    outer, inner = rounded(_ROOT), rounded(_CUBIC)
    return [
        {1: outer, 3: outer * inner},
        {1: outer, 3: rounded(_ROOT * _CUBIC)},
        {1: _ROOT, 3: _ROOT * inner},  # NumPy's float64 scalars promote
    ]


def _normal_arguments(rounded: Rounding) -> list[Argument]:
    return [{1: rounded(math.sqrt(0.5))}, {1: 1 / rounded(math.sqrt(2))}]


class Spelling(NamedTuple):
    """`x**power * (offset + gain * curve(argument))`, in any order and with any of `arguments`."""

    curve: str  # "tanh", "erf", or "logistic", which programs may also write with exp
    arguments: Callable[[Rounding], list[Argument]] = _x_times(1)
    power: int = 0
    offset: float = 0
    gain: float = 1


class Definition(NamedTuple):
    function: Elementwise
    spellings: Sequence[Spelling] = ()
    # The tangent, if the result tells it as well as the argument does. Otherwise JAX derives it.
    tangent: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    takes_integers: bool = False
    in_cublas: Collection[str] = ()  # the types in which XLA knows it, and has cuBLAS apply it


ACTIVATIONS = {
    "relu": Definition(
        jax.nn.relu,
        tangent=_where_positive,
        takes_integers=True,
        in_cublas=("float16", "bfloat16", "float32"),
    ),
    "gelu": Definition(
        _times_curve(_tanh_curve),
        [Spelling("tanh", _tanh_arguments, power=1, offset=0.5, gain=0.5)],
        in_cublas=("float32",),
    ),
    "gelu_exact": Definition(
        _times_curve(_normal_curve),
        [Spelling("erf", _normal_arguments, power=1, offset=0.5, gain=0.5)],
    ),
    "silu": Definition(_times_curve(lax.logistic), [Spelling("logistic", power=1)]),
    "tanh": Definition(
        lax.tanh, [Spelling("tanh"), Spelling("logistic", _x_times(2), offset=-1, gain=2)]
    ),
    "sigmoid": Definition(
        lax.logistic, [Spelling("logistic"), Spelling("tanh", _x_times(0.5), offset=0.5, gain=0.5)]
    ),
}


@dataclasses.dataclass(frozen=True)
class Activation(Curve):
    """Of the first branch."""

    order = 50

    function: str  # its name in the table
    is_wide: bool = False  # whether the program has its argument in f32

    @property
    def name(self) -> str:
        return self.function

    @property
    def reads_result(self) -> bool:
        return ACTIVATIONS[self.function].tangent is not None

    @property
    def needs_wide_argument(self) -> bool:
        return self.is_wide

    def applier(self, roles: Collection[str], dtype: np.dtype, has_tangent: bool) -> Applier:
        definition = ACTIVATIONS[self.function]
        if dtype.name in definition.in_cublas:  # JAX's derivatives of those read the argument
            return Applier.PASS if has_tangent else Applier.CUBLAS
        return Applier.PASS if any(x.power for x in definition.spellings) else Applier.TRITON

    def attributes(self) -> dict[str, Any]:
        return {"activation": self.function}

    def apply(self, sums: Arrays, held_as: np.dtype | None) -> Arrays:
        return (ACTIVATIONS[self.function].function(sums[0]), *sums[1:])

    def tangent(self, sums: Arrays, tangents: Tangents) -> Tangents:
        definition, z, (z_dot, *others) = ACTIVATIONS[self.function], sums[0], tangents
        if z_dot is None:
            return tangents
        if definition.tangent:
            return (definition.tangent(z, z_dot), *others)
        _, slope = jax.jvp(definition.function, (z,), (jnp.ones_like(z),))
        return (slope * z_dot, *others)
