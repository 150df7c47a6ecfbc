"""Takes a QuantizedArray apart into the labelled operands of a product. No code moves."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.sharding import NamedSharding

from jaxgemm import _dtypes
from jaxgemm._act_order import ActOrder
from jaxgemm._primitives import Product, multiply
from jaxgemm._primitives.encoding import Encoding, unpacked_type
from jaxgemm._primitives.specs import permuted_sharding
from jaxgemm._quant import decoding, packing
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.storage import Storage
from jaxgemm._quant.stored_axes import logical_shape


@dataclasses.dataclass(frozen=True)
class QuantizedOperand:
    """For checks of shapes and types, it looks like the array that it is multiplied as."""

    storage: Storage

    @property
    def shape(self) -> tuple[int, ...]:
        return logical_shape(self.storage)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    def squeeze(self, axis: Sequence[int]) -> QuantizedOperand:
        stored = self.storage
        gone = [stored.axes[x] for x in axis]
        kept = [x for x in range(self.ndim) if x not in gone]
        codes, order = stored.codes, None
        if stored.packed_axis is not None and stored.packed_axis in gone:
            nibbles = packing.unpack(codes, stored.packed_axis, 1)
            codes = packing.codes_of(nibbles, stored.code_type)
        if stored.order is not None and stored.order_axis in kept:
            order = lax.squeeze(stored.order, [x for x in gone if x < stored.order.ndim - 1])

        def position(stored_axis: int | None) -> int | None:
            return kept.index(stored_axis) if stored_axis in kept else None

        zero = stored.zero_point
        squeezed = dataclasses.replace(
            stored,
            codes=lax.squeeze(codes, gone),
            scale=lax.squeeze(stored.scale, gone),
            zero_point=None if zero is None else lax.squeeze(zero, gone),
            shape=tuple(stored.shape[x] for x in kept),
            block=tuple(stored.block[x] for x in kept),
            packed_axis=position(stored.packed_axis),
            axes=tuple(kept.index(x) for x in stored.axes if x in kept),
            order=order,
            order_axis=position(stored.order_axis),
        )
        return QuantizedOperand(squeezed)


def type_of(operand: Any) -> ShapedArray:
    if not isinstance(operand, QuantizedOperand):
        return jax.typeof(operand)
    stored = operand.storage
    aval = unpacked_type(jax.typeof(stored.codes), stored.shape, stored.dtype)
    return aval.update(shape=operand.shape, sharding=permuted_sharding(aval.sharding, stored.axes))


def paired(a: Any, b: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """`a` and `b` with at most one quantized, against a wide float; and notes for `explain`."""
    operands, notes = {"a": a, "b": b}, []
    if isinstance(a, QuantizedArray) and isinstance(b, QuantizedArray):
        role = "b" if _size(b) < _size(a) else "a"
        operands[role] = _dequantized(operands[role]._storage(), jnp.result_type(a.dtype, b.dtype))
        notes.append(f"XLA dequantizes {role}, as no kernel takes two quantized operands")
    for role, other in (("a", "b"), ("b", "a")):
        if not isinstance(operands[role], QuantizedArray):
            continue
        storage, against = operands[role]._storage(), operands[other].dtype
        if _dtypes.is_wide_float(against):
            dtype = against if against in _dtypes.KERNEL_INPUTS else storage.dtype
            operands[role] = QuantizedOperand(dataclasses.replace(storage, dtype=dtype))
        else:
            operands[role] = _dequantized(storage, storage.dtype)
            notes.append(f"XLA dequantizes {role}, as no kernel multiplies its codes by {against}")
    return operands, tuple(notes)


def as_dense(operand: Any) -> Any:
    if isinstance(operand, QuantizedOperand):
        return _dequantized(operand.storage, operand.dtype)
    return operand


def multiply_operands(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> jax.Array:
    """`multiply`, where `a` or `b` may be a QuantizedOperand, labelled as its `.shape` is."""
    role = next((x for x in ("a", "b") if isinstance(operands[x], QuantizedOperand)), None)
    if role is None:
        return multiply(product, operands, out_sharding)
    stored: Storage = operands[role].storage
    labels = tuple(product.axes[role][stored.axes.index(x)] for x in range(len(stored.shape)))
    order = None if stored.order is None else ActOrder.of(stored, labels)
    if order is not None and not order.moves_outside(product):
        note = f"XLA dequantizes {role}, whose act-order changes along a contracted axis"
        product = dataclasses.replace(product, notes=(*product.notes, note))
        return multiply(product, {**operands, role: as_dense(operands[role])}, out_sharding)

    whole = [x for x, count in enumerate(stored.scale.shape) if count == 1]
    blocks = {label: stored.block[x] or 1 for x, label in enumerate(labels) if x not in whole}
    decoders = {"scale": stored.scale}
    if (zero := stored.zero_point) is not None:
        decoders["zero"] = zero if zero.dtype in _dtypes.KERNEL_ZEROS else zero.astype(jnp.float32)
    encoding = Encoding(role, stored.code_type, tuple(x for x in blocks.items() if x[1] != 1))
    if (packed := stored.packed_axis) is not None:
        encoding = dataclasses.replace(
            encoding, packed_label=labels[packed], packed_length=stored.shape[packed]
        )
    axes = {**product.axes, role: labels, **dict.fromkeys(decoders, tuple(blocks))}
    product = dataclasses.replace(product, encoding=encoding).relabelled(axes)
    leaves = {name: lax.squeeze(decoder, whole) for name, decoder in decoders.items()}
    operands = {**operands, role: stored.codes, **leaves}
    if order is None:
        return multiply(product, operands, out_sharding)
    # Relabelling may have renumbered the contracted axes.
    return ActOrder.of(stored, product.axes[role]).multiply(product, operands, out_sharding)


def _size(array: QuantizedArray) -> int:
    """Counting a symbolic length as 1: it is a batch's, and the other operand is the weight."""
    return int(np.prod([length for length in array.shape if isinstance(length, int)]))


def _dequantized(storage: Storage, dtype: np.dtype) -> jax.Array:
    return decoding.dequantize(dataclasses.replace(storage, dtype=dtype))
