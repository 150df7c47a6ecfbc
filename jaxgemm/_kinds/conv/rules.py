"""The vmap rule of a convolution, and its transposes: ours for its input, XLA's for its filter."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, mesh_axes_of, partitions
from jaxgemm._base.options import Options
from jaxgemm._base.precision import cotangent_type
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._kinds.conv.reference import Fallback, oriented
from jaxgemm._primitives.autodiff import matrix_cotangent
from jaxgemm._primitives.batching import Batched, batch
from jaxgemm._primitives.primitive import multiply
from jaxgemm._route.reasons import Choice, Lack

# No option can apply to it, so none refuses it.
FILTER_GRADIENT = Fallback(Choice.FILTER_GRADIENT(), Options())


@batch.register
def _batch(
    product: Convolution,
    operands: dict[str, jax.Array],
    mapped: dict[str, int | None],
    axis_data: Any,
    out_sharding: NamedSharding | None,
) -> Batched:
    def one_filter(operands: Mapping[str, jax.Array]) -> jax.Array:
        x, w = operands["a"], operands["b"]
        if product.is_empty(operands):
            shape = product.result_shape(operands)
            return lax.full_like(x, 0, product.dtype, shape, sharding=out_sharding)
        fallback = Fallback(Lack.CONV_MAPPED_FILTER(), product.options)
        params = product.lax_params(operands, out_sharding)
        return fallback.convolve(x, oriented(w, product.flips), params)

    if mapped["a"] is None or mapped["b"] is not None:
        return (jax.vmap(one_filter, (mapped,))(operands),), [0]
    x = jnp.moveaxis(operands["a"], mapped["a"], 0)
    result, axis = _fold_into_batch(product, x, operands["b"], out_sharding)
    return (result,), [axis]


def _fold_into_batch(
    product: Convolution, x: jax.Array, w: jax.Array, out_sharding: NamedSharding | None
) -> tuple[jax.Array, int]:
    """The result for an `x` that is mapped along its first axis, and its own mapped axis."""

    def sharded(*entries: Any) -> NamedSharding | None:
        return out_sharding and out_sharding.update(spec=jax.P(*entries))

    mapped, batch, *x_rest = partitions(jax.typeof(x).sharding.spec, 5)
    axis = int(batch is not None and mapped is None)  # shards stay put if the split axis leads
    x = jnp.moveaxis(x, 0, axis)
    both = (*mesh_axes_of(mapped), *mesh_axes_of(batch)) or None
    shape = (x.shape[0] * x.shape[1], *x.shape[2:])
    folded = lax.reshape(x, shape, out_sharding=sharded(both, *x_rest))

    entries = list(partitions(out_sharding.spec if out_sharding else jax.P(), 4))
    is_free = {*mesh_axes_of(both)}.isdisjoint(y for x in entries[1:] for y in mesh_axes_of(x))
    y = multiply(product, {"a": folded, "b": w}, sharded(both if is_free else None, *entries[1:]))
    entries.insert(axis, mapped)
    return lax.reshape(y, (*x.shape[:2], *y.shape[1:]), out_sharding=sharded(*entries)), axis


@matrix_cotangent.register
def _cotangent(
    product: Convolution, operands: Mapping[str, Any], role: str, dy: jax.Array
) -> jax.Array | None:
    target = operands[role].aval
    known = {**operands, role: target}
    if role == "a":
        backward, dy, w = _in_one_type(product.transposed(known), dy, known["b"])
        return multiply(backward, {"a": dy, "b": w}, explicit_sharding(target)).astype(target.dtype)
    if product.is_empty(known):
        return None
    product, dy, x = _in_one_type(product, dy, known["a"])
    if product.flips:  # its transpose has the same filter gradient, with nothing to reverse
        product, x, dy = product.transposed(known), dy, x
    params = _filter_gradient_params(product, {"a": x, "b": target})
    return FILTER_GRADIENT.convolve(x, dy, params).astype(target.dtype)


def _in_one_type(
    product: Convolution, dy: jax.Array, other: jax.Array
) -> tuple[Convolution, jax.Array, jax.Array]:
    own = other.dtype
    is_own = cotangent_type(own, own, dy.dtype, product.precision) == own
    dtype = own if is_own else dtypes.epilogue_type(own, own, dy.dtype)
    return product.writing(dtype=dtype), dy.astype(dtype), other.astype(dtype)


def _filter_gradient_params(product: Convolution, operands: Mapping[str, Any]) -> dict[str, Any]:
    """The cotangent acts as the filter, and the batch as the channels."""
    forward = product.lax_params(operands, explicit_sharding(operands["b"]))
    x, w, y = ((second, first, *rest) for first, second, *rest in forward["dimension_numbers"])
    return forward | {
        "window_strides": forward["rhs_dilation"],
        "rhs_dilation": forward["window_strides"],
        "padding": tuple(
            (axis.padding, axis.least_padding_after(*rest))
            for axis, *rest in product.along_axes(operands)
        ),
        "dimension_numbers": lax.ConvDimensionNumbers(x, y, w),
    }
