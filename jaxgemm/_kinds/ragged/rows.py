"""Moves tokens to the sorted rows of a ragged product, and back, with gathers alone.

The two directions are each other's transposes. JAX would transpose a gather into a scatter-add.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, on_auto_axes, varying_alike
from jaxgemm._base.tracing import devices_sharing

move_rows_p = Primitive("jaxgemm_move_rows")


class Rows(NamedTuple):
    """Each token has `repeats` rows. Leading axes of the indices are a batch, as of the values."""

    tokens: jax.Array  # [..., rows]: each row's token
    places: jax.Array  # [..., rows]: the first token's rows, then the second's, and so on
    repeats: int
    # Whether to scatter after all if XLA splits the program over devices, as it was written to.
    # Gathers might need other collectives.
    scatters_on_a_mesh: bool = False

    def spread(self, x: jax.Array) -> jax.Array:
        """`x[tokens]`."""
        return self.move(x, collects=False)

    def collect(self, rows: jax.Array) -> jax.Array:
        """The sum of each token's rows, found in at least f32."""
        return self.move(rows, collects=True)

    def move(self, x: jax.Array, collects: bool) -> jax.Array:
        return move_rows_p.bind(
            *varying_alike(x, self.tokens, self.places),
            collects=collects,
            repeats=self.repeats,
            scatters_on_a_mesh=self.scatters_on_a_mesh,
        )


def places_of(tokens: jax.Array) -> jax.Array:
    """For `Rows`. Of a permutation, that is its inverse."""
    return jnp.argsort(tokens)


def move_rows(
    x: jax.Array, tokens: jax.Array, places: jax.Array, *, collects: bool, repeats: int, **_: Any
) -> jax.Array:
    """The definition."""
    if tokens.ndim > 1:
        each = functools.partial(move_rows, collects=collects, repeats=repeats)
        return jax.vmap(each)(x, tokens, places)
    if not collects or repeats == 1:
        return _take(x, places if collects else tokens)
    wide = dtypes.FLOAT32 if dtypes.is_inexact(x.dtype) and x.dtype.itemsize < 4 else x.dtype
    by_token = _take(x, places.reshape(-1, repeats)).astype(wide)
    return lax.reduce_sum(by_token, (1,)).astype(x.dtype)


def _take(x: jax.Array, index: jax.Array) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(x: jax.Array, tokens: jax.Array, places: jax.Array, *, repeats: int) -> jax.Array:
    if tokens.ndim > 1:
        return jax.vmap(functools.partial(_scatter, repeats=repeats))(x, tokens, places)
    zeros = jnp.zeros((x.shape[0] // repeats, *x.shape[1:]), x.dtype)
    return zeros.at[tokens].add(x, mode="promise_in_bounds")


def _abstract_eval(
    x: ShapedArray, tokens: ShapedArray, places: Any, *, collects: bool, repeats: int, **_: Any
) -> ShapedArray:
    *batch, rows = tokens.shape
    return x.update(shape=(*batch, rows // repeats if collects else rows, *x.shape[tokens.ndim :]))


def _lower(ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
    fn: Any = functools.partial(move_rows, **params)
    if params["collects"] and params["scatters_on_a_mesh"] and devices_sharing(ctx) > 1:
        fn = functools.partial(_scatter, repeats=params["repeats"])
    result: Any = ctx.avals_out[0]
    if (sharding := explicit_sharding(result)) is not None:
        fn = on_auto_axes(fn, sharding.mesh, sharding)
    return mlir.lower_fun(fn, multiple_results=False)(ctx, *values)


def _tangent(x_dot: jax.Array, x: jax.Array, *indices: jax.Array, **params: Any) -> jax.Array:
    return move_rows_p.bind(x_dot, *indices, **params)


def _transpose(cotangent: Any, x: Any, *indices: Any, collects: bool, **params: Any) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None, None, None]
    return [move_rows_p.bind(cotangent, *indices, collects=not collects, **params), None, None]


def _batch(axis: Any, values: Any, dims: Any, **params: Any) -> tuple[jax.Array, int | None]:
    x, tokens, places = values
    if dims[1] is None and dims[2] is None:  # then the batch only makes each row longer
        dim = None if dims[0] is None else max(dims[0], tokens.ndim)
        x = x if dim is None else jnp.moveaxis(x, dims[0], dim)
        return move_rows_p.bind(x, tokens, places, **params), dim
    in_front = functools.partial(
        batching.bdim_at_front, size=axis.size, mesh_axis=axis.explicit_mesh_axis
    )
    return move_rows_p.bind(*varying_alike(*map(in_front, values, dims)), **params), 0


move_rows_p.def_impl(functools.partial(xla.apply_primitive, move_rows_p))
move_rows_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(move_rows_p, _lower)
ad.defjvp(move_rows_p, _tangent, None, None)
ad.primitive_transposes[move_rows_p] = _transpose
batching.fancy_primitive_batchers[move_rows_p] = _batch
