"""What counts as a correct result: every element lies between two bounds worked out in f64.

The arrays are JAX's or NumPy's.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxgemm._profiler.problems.arrays import TYPES, ElementType, are_fp8
from jaxgemm._profiler.problems.base import ACTIVATIONS

_EPILOGUE_ERROR = 2.0**-21  # a few f32 roundings: of alpha and beta, their products and the sum
_STEEPEST_SLOPE = 1.13  # of any activation: GELU's, at the root of 2
_ACTIVATION_ERROR = 2.0**-18  # of argument or value: for f32's approximate exp, tanh and division
SCALING_ERROR = 2.0**-19  # of scaling exact sums, perhaps slice by slice, in f32
_PROMOTION_INTERVAL = 128  # of K: how often fp8 sums leave the short accumulator for f32


class Estimate(NamedTuple):
    """A true value, and how far from it a correct one may lie."""

    exact: Any
    slack: Any


class Bounds(NamedTuple):
    lower: Any
    upper: Any


def accumulation_error(a: ElementType, b: ElementType, sums: ElementType, k: int) -> float:
    """How far a sum of `k` products may drift, relative to the size of its partial sums.

    Tensor cores truncate f32 sums at each step, so the drift grows with K. They round f16 sums to
    nearest, and those drift with its root.
    """
    if sums.is_integer:
        return 0.0
    if sums == TYPES["f16"]:
        return 2.0**-11 * (math.sqrt(k) + 8)
    in_f32 = 2.0**-24 * (k / 4 + 64)
    if not are_fp8(a, b):
        return in_f32
    return in_f32 + short_sum_error(k if sums == TYPES["fast"] else min(k, _PROMOTION_INTERVAL))


def short_sum_error(k: int) -> float:
    """Hopper cuts each fp8 product, towards zero, to 13 bits after the sum's leading one.

    The products have either sign, so their errors add up with the root of their number.
    """
    return 2.0**-12 * math.sqrt(k)


def partial_sum_error(result: ElementType) -> float:
    """The extra drift allowed to peers: cuBLAS may round the parts of a split K to 16 bits."""
    return 4 * float(jnp.finfo(result.dtype).eps)


def added(product: Estimate, terms: Sequence[Any], error: Any) -> Estimate:
    """`error` is what each term may lose, relative to its size, beyond f32's roundings."""
    size = sum(abs(term) for term in (product.exact, *terms))
    return Estimate(sum(terms, product.exact), product.slack + (_EPILOGUE_ERROR + error) * size)


def activated(x: Estimate, activation: str) -> Estimate:
    error = 0.0 if activation == "relu" else _ACTIVATION_ERROR
    exact = ACTIVATIONS[activation](x.exact)
    size = jnp.maximum(abs(x.exact), abs(exact))
    return Estimate(exact, _STEEPEST_SLOPE * x.slack + error * size)


def rounded(x: Estimate, dtype: Any, where: Any) -> Estimate:
    """On the way to the result; `rounded_bounds` is for the last rounding."""
    limits = jnp.finfo(dtype)
    size = abs(x.exact) + x.slack + float(limits.tiny)
    return Estimate(x.exact, x.slack + where * size * float(limits.eps) / 2)


def multiplied(x: Estimate, y: Estimate) -> Estimate:
    slack = x.slack * abs(y.exact) + y.slack * (abs(x.exact) + x.slack)
    return Estimate(x.exact * y.exact, slack)


def rounded_bounds(estimate: Estimate, dtype: Any) -> Bounds:
    """The values that the estimate can round to.

    Rounding is monotonic, so it needs no allowance of its own: most elements of a 16-bit result
    are left exactly one correct value.
    """
    exact, slack = estimate
    lower, upper = (exact - slack).astype(jnp.float32), (exact + slack).astype(jnp.float32)
    return Bounds(lower.astype(dtype), upper.astype(dtype))


def find_wrong(result: Any, bounds: Bounds) -> Any:
    """Written as "not inside" so that NaN is wrong."""
    return ~((bounds.lower <= result) & (result <= bounds.upper))
