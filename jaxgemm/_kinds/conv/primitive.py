"""The convolution primitive that users' programs hold. Bind it through `convolve`.

Its `out_sharding` is given wherever the mesh has Explicit axes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, xla
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import mesh_axes_of, partitions, varying_alike
from jaxgemm._base.tracing import Arrays, register_lowering
from jaxgemm._kinds.conv.fallback import LAX_P, Fallback
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._kinds.conv.xla_ops import oriented
from jaxgemm._primitives import remat
from jaxgemm._primitives.lowering import lower
from jaxgemm._route.reasons import Lack

conv_p = Primitive("jaxgemm_conv")
conv_p.multiple_results = True


def convolve(
    product: Convolution, x: jax.Array, w: jax.Array, out_sharding: NamedSharding | None
) -> jax.Array:
    return conv_p.bind(*varying_alike(x, w), product=product, out_sharding=out_sharding)[0]


def _abstract_eval(
    x: ShapedArray, w: ShapedArray, *, product: Convolution, out_sharding: NamedSharding | None
) -> list[ShapedArray]:
    placed = w if x.sharding.mesh.empty else x
    result = x.update(
        shape=product.result_shape(product.named((x, w))),
        dtype=product.dtype,
        weak_type=x.weak_type and w.weak_type,
        sharding=out_sharding or placed.sharding.update(spec=jax.P()),
    )
    return [result]


def _batch(
    axis_data: Any,
    values: Arrays,
    mapped_axes: Sequence[int | None],
    *,
    product: Convolution,
    out_sharding: NamedSharding | None,
) -> tuple[Arrays, list[int | None]]:
    (x, w), (x_axis, w_axis) = values, mapped_axes
    if w_axis is not None:
        return (_map_filters(product, values, mapped_axes, out_sharding),), [0]
    if x_axis is None:
        return (convolve(product, x, w, out_sharding),), [None]
    result, axis = _fold_into_batch(product, jnp.moveaxis(x, x_axis, 0), w, out_sharding)
    return (result,), [axis]


def _map_filters(
    product: Convolution, values: Arrays, mapped_axes: Sequence[int | None], out_sharding: Any
) -> jax.Array:
    def one_filter(x: jax.Array, w: jax.Array) -> jax.Array:
        if product.is_empty(operands := product.named((x, w))):
            shape = product.result_shape(operands)
            return lax.full_like(x, 0, product.dtype, shape, sharding=out_sharding)
        fallback = Fallback(Lack.CONV_MAPPED_FILTER(), product.options)
        params = product.lax_params(operands, out_sharding)
        return fallback.convolve(x, oriented(w, product.flips), params)

    return jax.vmap(one_filter, tuple(mapped_axes))(*values)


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
    y = convolve(product, folded, w, sharded(both if is_free else None, *entries[1:]))
    entries.insert(axis, mapped)
    return lax.reshape(y, (*x.shape[:2], *y.shape[1:]), out_sharding=sharded(*entries)), axis


def _verdict(policy: Callable[..., Any], eqn: JaxprEqn) -> Any:
    product, avals = eqn.params["product"], [atom.aval for atom in eqn.invars]
    params = product.lax_params(product.named(avals), eqn.params["out_sharding"])
    return policy(LAX_P, *avals, **params)


conv_p.def_abstract_eval(_abstract_eval)
conv_p.def_impl(functools.partial(xla.apply_primitive, conv_p))
batching.fancy_primitive_batchers[conv_p] = _batch
remat.register(conv_p, _verdict)
register_lowering(conv_p, lower)
