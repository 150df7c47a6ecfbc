"""`beta * c` for XLA: zero where `beta` is zero, whatever `c` holds.

It is a primitive because `where(beta == 0, 0, beta * c)` has the wrong derivative: a `beta` that
starts at zero would never learn.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

# Both operands have one shape, type and sharding.
scale_p = Primitive("jaxgemm_scale")


def on_xla(beta: jax.Array, c: jax.Array) -> jax.Array:
    return jnp.where(beta == 0, jnp.zeros_like(c), beta * c)


def _abstract_eval(beta: ShapedArray, c: ShapedArray) -> ShapedArray:
    return c


def _beta_tangent(beta_dot: jax.Array, beta: jax.Array, c: jax.Array) -> jax.Array:
    unread = (beta == 0) & ~jnp.isfinite(c)
    return beta_dot * jnp.where(unread, jnp.zeros_like(c), c)


def _c_tangent(c_dot: jax.Array, beta: jax.Array, c: jax.Array) -> jax.Array:
    return scale_p.bind(beta, c_dot)


def _transpose(cotangent: Any, beta: Any, c: Any) -> list[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    if ad.is_undefined_primal(beta):
        return [cotangent * c, None]
    return [None, scale_p.bind(beta, cotangent)]


def _batch(
    axis_data: Any, operands: Sequence[jax.Array], mapped: Sequence[int | None]
) -> tuple[jax.Array, int | None]:
    if all(axis is None for axis in mapped):
        return scale_p.bind(*operands), None
    stack = jax.vmap(lambda beta, c: (beta, c), in_axes=tuple(mapped))
    return scale_p.bind(*stack(*operands)), 0


scale_p.def_abstract_eval(_abstract_eval)
scale_p.def_impl(functools.partial(xla.apply_primitive, scale_p))
mlir.register_lowering(scale_p, mlir.lower_fun(on_xla, multiple_results=False))
ad.defjvp(scale_p, _beta_tangent, _c_tangent)
ad.primitive_transposes[scale_p] = _transpose
batching.fancy_primitive_batchers[scale_p] = _batch
