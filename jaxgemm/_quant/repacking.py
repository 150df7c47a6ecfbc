"""Packs and unpacks the 4-bit codes of a `Storage`. NumPy leaves stay NumPy.

An unpacked one has a code in each byte and no `packed_axis`. It is a step on the way, and is packed
again before anything else sees it.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxgemm._base.dtypes import PACKED_TYPES
from jaxgemm._base.meshes import split_like
from jaxgemm._base.tracing import Shape
from jaxgemm._quant import packing
from jaxgemm._quant.blocks import widest_axis, with_entry
from jaxgemm._quant.storage import Storage, with_packed_axis_major


def packed(storage: Storage) -> Storage:
    """As the kernels read it. 4-bit codes may come packed, unpacked or in their own type."""
    if storage.code_type not in PACKED_TYPES:
        return storage
    if not storage.shape:
        raise ValueError("4-bit codes need an axis. For a single value, call .dequantize() first.")
    if storage.packed_axis is None:
        axis = widest_axis(storage.block)
        if isinstance(storage.codes, np.ndarray):
            codes = packing.pack(storage.codes.view(np.uint8) & 15, axis)
        else:
            codes = _pack(storage.codes, axis)
        storage = dataclasses.replace(storage, codes=codes, packed_axis=axis)
    return with_packed_axis_major(storage)


def unpacked(storage: Storage) -> Storage:
    codes, axis = storage.codes, storage.packed_axis
    if axis is None:
        return storage
    if isinstance(codes, np.ndarray):
        codes = packing.unpack(codes, axis, storage.shape[axis])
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
    return packing.codes_of(nibbles, storage.code_type)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _pack(codes: jax.Array, axis: int) -> jax.Array:
    def pack(codes: jax.Array) -> list[jax.Array]:
        return [packing.pack(codes if codes.dtype == np.uint8 else packing.nibbles_of(codes), axis)]

    shape = with_entry(codes.shape, axis, packing.packed_length(codes.shape[axis]))
    return split_like(codes, [shape], pack, codes)[0]


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _unpack(codes: jax.Array, axis: int, shape: Shape) -> jax.Array:
    return split_like(codes, [shape], lambda x: [packing.unpack(x, axis, shape[axis])], codes)[0]
