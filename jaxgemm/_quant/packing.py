"""4-bit codes in bytes. NumPy arrays stay NumPy, and JAX arrays JAX.

Along the packed axis, each run of 16 codes becomes 8 bytes: byte j has code j in its low half and
code j + 8 in its high half. A tensor-core operand pairs its elements in just that way, so the
kernels shuffle nothing, whichever axis they contract. A short last run is filled with zeros.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base.dtypes import INT4, PACKED_TYPES, UINT4, byte_type
from jaxgemm._base.errors import advised
from jaxgemm._base.meshes import split_like
from jaxgemm._base.tracing import Shape
from jaxgemm._quant.blocks import widest_axis, with_entry
from jaxgemm._quant.storage import Storage

RUN = 16
RUN_BYTES = RUN // 2


def packed_length(length: int) -> int:
    return -(-length // RUN) * RUN_BYTES


def pack(nibbles: Any, axis: int) -> Any:
    """`nibbles` is uint8, with each code's bits in the low half and zeros above."""
    xp: Any = np if isinstance(nibbles, np.ndarray) else jnp
    axis %= nibbles.ndim
    before, length, after = nibbles.shape[:axis], nibbles.shape[axis], nibbles.shape[axis + 1 :]
    if length % RUN:
        filling = [(0, -length % RUN if i == axis else 0) for i in range(nibbles.ndim)]
        nibbles = xp.pad(nibbles, filling)
    runs = nibbles.reshape(*before, -(-length // RUN), 2, RUN_BYTES, *after)
    low, high = (runs[(slice(None),) * (axis + 1) + (half,)] for half in (0, 1))
    return (low | high << 4).reshape(*before, packed_length(length), *after)


def unpack(data: Any, axis: int, length: int) -> Any:
    """The inverse of `pack`."""
    xp: Any = np if isinstance(data, np.ndarray) else jnp
    axis %= data.ndim
    before, count, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    runs = data.reshape(*before, count // RUN_BYTES, RUN_BYTES, *after)
    nibbles = xp.stack([runs & 15, runs >> 4], axis + 1).reshape(*before, 2 * count, *after)
    return nibbles if length == 2 * count else nibbles[(slice(None),) * axis + (slice(length),)]


def nibbles_of(codes: Any) -> Any:
    """The bits of a JAX array of one of `PACKED_TYPES`, as uint8."""
    return lax.bitcast_convert_type(codes, jnp.uint4).astype(jnp.uint8)


def in_whole_bytes(array: jax.Array) -> jax.Array:
    """For a product of XLA's, which on a GPU can misread 4-bit integers that it transposes."""
    if array.dtype not in (INT4, UINT4):
        return array
    return lax.optimization_barrier(array.astype(byte_type(array.dtype)))


def values_of(nibbles: jax.Array, code_type: np.dtype) -> jax.Array:
    """In f32, and for the same reason by way of no 4-bit array."""
    if code_type == UINT4:
        return nibbles.astype(jnp.float32)
    if code_type == INT4:
        return ((nibbles ^ 8).astype(jnp.int8) - 8).astype(jnp.float32)
    bits = nibbles & 7  # two of the exponent, and one of the mantissa
    halves = jnp.where(bits < 2, bits, (2 | bits & 1) << (bits >> 1) >> 1)
    return jnp.where(nibbles < 8, np.float32(0.5), np.float32(-0.5)) * halves.astype(jnp.float32)


def packed(storage: Storage) -> Storage:
    """As the kernels read it. 4-bit codes may come packed, unpacked or in their own type."""
    if storage.code_type not in PACKED_TYPES:
        return storage
    if not storage.shape:
        advice = "For a single value, call .dequantize() first."
        raise advised(ValueError, "4-bit codes need an axis", advice)
    if storage.packed_axis is None:
        axis = widest_axis(storage.block)
        if isinstance(storage.codes, np.ndarray):
            codes = pack(storage.codes.view(np.uint8) & 15, axis)
        else:
            codes = _pack(storage.codes, axis)
        storage = dataclasses.replace(storage, codes=codes, packed_axis=axis)
    return storage.with_packed_axis_major()


def unpacked(storage: Storage) -> Storage:
    """With a code in each byte and no `packed_axis`. It is packed again before others see it."""
    codes, axis = storage.codes, storage.packed_axis
    if axis is None:
        return storage
    if isinstance(codes, np.ndarray):
        codes = unpack(codes, axis, storage.shape[axis])
    else:
        codes = _unpack(codes, axis, storage.shape)
    return dataclasses.replace(storage, codes=codes, packed_axis=None)


def typed_codes(storage: Storage) -> Any:
    """The codes in their own type, with the stored axes."""
    if storage.packed_axis is None:
        return storage.codes
    nibbles = unpacked(storage).codes
    if isinstance(nibbles, np.ndarray):
        return nibbles.view(storage.code_type)
    return lax.bitcast_convert_type(nibbles.astype(jnp.uint4), storage.code_type)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _pack(codes: jax.Array, axis: int) -> jax.Array:
    def in_bytes(codes: jax.Array) -> list[jax.Array]:
        return [pack(codes if codes.dtype == np.uint8 else nibbles_of(codes), axis)]

    shape = with_entry(codes.shape, axis, packed_length(codes.shape[axis]))
    return split_like(codes, [shape], in_bytes, codes)[0]


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _unpack(codes: jax.Array, axis: int, shape: Shape) -> jax.Array:
    return split_like(codes, [shape], lambda x: [unpack(x, axis, shape[axis])], codes)[0]
