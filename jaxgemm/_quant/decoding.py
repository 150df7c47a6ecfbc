"""From codes to values, on XLA's own ops: the meaning of a `Storage`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._base.meshes import split_like
from jaxgemm._quant import packing
from jaxgemm._quant.blocks import spread
from jaxgemm._quant.storage import Storage


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def decode(storage: Storage, dtype: np.dtype, wide: np.dtype = FLOAT32) -> jax.Array:
    """`(code - zero_point) * scale` in `wide`, rounded once to `dtype`.

    The result has the stored axes, and ignores `order`. It is sharded as the codes are.
    """
    shape, block, axis = storage.shape, storage.block, storage.packed_axis

    def values(codes: jax.Array, scale: jax.Array, zero_point: jax.Array | None) -> list[jax.Array]:
        if axis is not None:
            codes = packing.values_of(packing.unpack(codes, axis, shape[axis]), storage.code_type)
        steps = packing.in_whole_bytes(codes).astype(wide)
        if zero_point is not None:
            steps -= spread(zero_point.astype(wide), shape, block)
        return [(steps * spread(scale.astype(wide), shape, block)).astype(dtype)]

    leaves = storage.codes, storage.scale, storage.zero_point
    return split_like(storage.codes, [shape], values, *leaves)[0]


def dequantize(storage: Storage) -> jax.Array:
    """The array that `storage` stands for."""
    values = decode(storage, storage.dtype)
    if storage.order is not None:
        values = _unsorted(values, storage.order, storage.order_axis)
    return values.transpose(storage.axes)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _unsorted(values: jax.Array, order: jax.Array, axis: int) -> jax.Array:
    def gather(values: jax.Array, order: jax.Array) -> list[jax.Array]:
        others = [i for i in range(order.ndim - 1, values.ndim) if i != axis]
        stored_index = jnp.expand_dims(jnp.argsort(order), others)
        return [jnp.take_along_axis(values, stored_index, axis, mode="promise_in_bounds")]

    return split_like(values, [values.shape], gather, values, order)[0]


dequantizes_p = Primitive("jaxgemm_dequantizes")


def marked(storage: Storage, reason: str) -> Storage:
    array = jax.ShapeDtypeStruct(storage.logical_shape, storage.code_type)
    codes = dequantizes_p.bind(storage.codes, array=array, reason=reason)
    return dataclasses.replace(storage, codes=codes)


dequantizes_p.def_impl(lambda codes, **_: codes)
dequantizes_p.def_abstract_eval(lambda codes, **_: codes)
mlir.register_lowering(dequantizes_p, lambda ctx, codes, **_: [codes])
ad.defjvp(dequantizes_p, lambda tangent, codes, **_: tangent)
batching.defvectorized(dequantizes_p)
