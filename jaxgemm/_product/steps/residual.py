"""`sum + beta * c`, where a `beta` of zero adds zero, whatever `c` holds.

On XLA that term is a primitive, because `where(beta == 0, 0, beta * c)` has the wrong derivative: a
`beta` that starts at zero would never learn.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgemm._base.meshes import varying_alike
from jaxgemm._product.steps import Addend, Inputs, real_attribute


@dataclasses.dataclass(frozen=True)
class Residual(Addend):
    order, name, arrays, scalars = 30, "c", ("c",), ("beta",)

    beta: complex = 1  # used if there is no such operand

    def is_as_written(self, roles: Collection[str], dtype: np.dtype) -> bool:
        """Any other `beta` may be a factor that came after the addition."""
        return "beta" not in roles and self.beta in (1, -1)

    def attributes(self) -> dict[str, Any]:
        return {"beta": real_attribute("beta", self.beta)}

    def term(self, inputs: Inputs) -> jax.Array:
        c = inputs.spread("c")
        if "beta" not in inputs.operands and self.beta == 1:
            return c
        return times_beta_p.bind(*varying_alike(inputs.spread("beta", self.beta), c))

    def tangent(self, moving: Mapping[str, jax.Array], inputs: Inputs) -> jax.Array:
        # Recomputed, so that the backward pass keeps c and beta, not f32 copies of the full shape.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def term(changed: dict[str, jax.Array]) -> jax.Array:
            return self.term(inputs.with_operands(changed))

        return jax.jvp(term, ({role: inputs.operands[role] for role in moving},), (moving,))[1]

    def cotangent(self, role: str, cotangent: jax.Array, inputs: Inputs) -> jax.Array:
        if role == "beta":
            return cotangent * inputs.spread("c")
        axes = {**inputs.axes, "c": tuple(range(cotangent.ndim))}
        return self.term(Inputs({**inputs.operands, "c": cotangent}, axes, inputs.wide))


# Both operands have one shape, type and sharding.
times_beta_p = Primitive("jaxgemm_times_beta")


def times_beta(beta: jax.Array, c: jax.Array) -> jax.Array:
    return jnp.where(beta == 0, jnp.zeros_like(c), beta * c)


def _beta_tangent(beta_dot: jax.Array, beta: jax.Array, c: jax.Array) -> jax.Array:
    unread = (beta == 0) & ~jnp.isfinite(c)
    return beta_dot * jnp.where(unread, jnp.zeros_like(c), c)


def _transpose(cotangent: Any, beta: Any, c: Any) -> list[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    if ad.is_undefined_primal(beta):
        return [cotangent * c, None]
    return [None, times_beta_p.bind(beta, cotangent)]


def _batch(
    axis_data: Any, operands: Sequence[jax.Array], mapped: Sequence[int | None]
) -> tuple[jax.Array, int | None]:
    if all(axis is None for axis in mapped):
        return times_beta_p.bind(*operands), None
    stack = jax.vmap(lambda beta, c: (beta, c), in_axes=tuple(mapped))
    return times_beta_p.bind(*stack(*operands)), 0


times_beta_p.def_abstract_eval(lambda beta, c: c)
times_beta_p.def_impl(functools.partial(xla.apply_primitive, times_beta_p))
mlir.register_lowering(times_beta_p, mlir.lower_fun(times_beta, multiple_results=False))
ad.defjvp(times_beta_p, _beta_tangent, lambda c_dot, beta, c: times_beta_p.bind(beta, c_dot))
ad.primitive_transposes[times_beta_p] = _transpose
batching.fancy_primitive_batchers[times_beta_p] = _batch
