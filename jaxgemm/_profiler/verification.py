"""What counts as a correct result: every element lies between two bounds worked out in f64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgemm._profiler.tensors import ElementType

_EPILOGUE_ERROR = 2.0**-21  # a few f32 roundings: of alpha and beta, their products and the sum


class Bounds(NamedTuple):
    lower: jax.Array
    upper: jax.Array


def accumulation_error(a: ElementType, b: ElementType, k: int) -> float:
    """How far a sum of `k` products may drift, relative to the size of its partial sums.

    Tensor cores truncate at each step, so the drift grows with K and not with its root.
    """
    if a.is_integer and b.is_integer:
        return 0.0
    if a.bits == b.bits == 8 and not (a.is_integer or b.is_integer):
        return 2.0**-14 * (k / 16 + 64)  # Hopper's fp8 instructions keep 14 bits of the sum
    return 2.0**-24 * (k / 4 + 64)


def partial_sum_error(result: ElementType) -> float:
    """The extra drift allowed to peers: cuBLAS may round the parts of a split K to 16 bits."""
    return 4 * float(jnp.finfo(result.dtype).eps)


def rounded_bounds(terms: Sequence[jax.Array], slack: jax.Array, dtype: Any) -> Bounds:
    """The values that the sum of `terms`, give or take `slack`, can round to.

    Rounding is monotonic, so it needs no allowance of its own: most elements of a 16-bit result
    are left exactly one correct value.
    """
    exact = sum(terms)
    slack += _EPILOGUE_ERROR * sum(jnp.abs(term) for term in terms)
    lower, upper = (exact - slack).astype(jnp.float32), (exact + slack).astype(jnp.float32)
    return Bounds(lower.astype(dtype), upper.astype(dtype))


def find_wrong(result: jax.Array, bounds: Bounds) -> jax.Array:
    """Written as "not inside" so that NaN is wrong."""
    return ~((bounds.lower <= result) & (result <= bounds.upper))
