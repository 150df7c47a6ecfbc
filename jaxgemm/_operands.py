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
from jaxgemm._primitives import Product, multiply_all
from jaxgemm._primitives.activations import Arrays
from jaxgemm._primitives.encoding import Encoding, unpacked_type
from jaxgemm._primitives.product import TWINS, Labels
from jaxgemm._primitives.specs import permuted_sharding
from jaxgemm._primitives.unfused import multiply_then_gate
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


def paired_twice(x: Any, w_gate: Any, w_up: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """`paired`, for the two weights of a gated product."""
    notes: tuple[str, ...] = ()
    plain = not any(isinstance(w, QuantizedArray) for w in (w_gate, w_up))
    if isinstance(x, QuantizedArray) and not (plain and w_gate.dtype == w_up.dtype):
        x, notes = x.dequantize(), ("XLA dequantizes a, as the weights are quantized or differ",)
    (gate, gate_notes), (up, up_notes) = paired(x, w_gate), paired(x, w_up)
    return {**gate, "up": up["b"]}, tuple(dict.fromkeys((*notes, *gate_notes, *up_notes)))


def as_dense(operand: Any) -> Any:
    if isinstance(operand, QuantizedOperand):
        return _dequantized(operand.storage, operand.dtype)
    return operand


def multiply_operands(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> jax.Array:
    """`multiply`, where a multiplicand may be a QuantizedOperand, labelled as its `.shape` is."""
    return _multiply(dataclasses.replace(product, saves=False), operands, out_sharding)[0]


def multiply_and_save(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    """Likewise, but gives (result, pre-activation), or (result, gate, up) if it is gated."""
    if product.is_linear:
        return (multiply_operands(product, operands, out_sharding),) * 2
    return _multiply(dataclasses.replace(product, saves=True), operands, out_sharding)


def _multiply(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    if product.gated and (why := _why_two_products(product, operands)):
        return multiply_then_gate(product, operands, out_sharding, why, multiply_operands)
    role = next((x for x in ("a", "b") if isinstance(operands[x], QuantizedOperand)), None)
    if role is None:
        return multiply_all(product, operands, out_sharding)
    stored: Storage = operands[role].storage
    labels = _stored_labels(stored, product.axes[role])
    order = None if stored.order is None else ActOrder.of(stored, labels)
    if order is not None and not order.moves_outside(product):
        note = f"XLA dequantizes {role}, whose act-order changes along a contracted axis"
        product = dataclasses.replace(product, notes=(*product.notes, note))
        return multiply_all(product, {**operands, role: as_dense(operands[role])}, out_sharding)

    encoding, axes, leaves = _taken_apart(stored, role, labels)
    if product.gated:
        _, _, up = _taken_apart(operands["up"].storage, role, labels)
        twins = {twin: own for twin, own in TWINS.items() if own in up}
        axes |= {twin: axes[own] for twin, own in twins.items()}
        leaves |= {twin: up[own] for twin, own in twins.items()}
    product = dataclasses.replace(product, encoding=encoding).relabelled(product.axes | axes)
    operands = {**operands, **leaves}
    if order is None:
        return multiply_all(product, operands, out_sharding)
    # Relabelling may have renumbered the contracted axes.
    return ActOrder.of(stored, product.axes[role]).multiply(product, operands, out_sharding)


def _stored_labels(stored: Storage, labels: Labels) -> Labels:
    return tuple(labels[stored.axes.index(x)] for x in range(len(stored.shape)))


def _taken_apart(
    stored: Storage, role: str, labels: Labels
) -> tuple[Encoding, dict[str, Labels], dict[str, jax.Array]]:
    """The encoding, and the labels and values of the codes, the scale and the zero point."""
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
    axes = {role: labels, **dict.fromkeys(decoders, tuple(blocks))}
    leaves = {name: lax.squeeze(decoder, whole) for name, decoder in decoders.items()}
    return encoding, axes, {role: stored.codes, **leaves}


def _why_two_products(product: Product, operands: Mapping[str, Any]) -> str | None:
    """Why no one kernel can read both weights of a gated product, or None if one can."""
    a, b = operands["a"], operands["b"]
    if a.dtype == b.dtype == _dtypes.INT8:
        return "no kernel gates int32 sums"
    narrow = _dtypes.is_narrow(a.dtype) and _dtypes.tensor_core_type(a.dtype, b.dtype) is not None
    if narrow or isinstance(a, QuantizedOperand):
        return "the operand that they share is the narrow one"
    gate, up = (_traits(operands[role], product.axes[role]) for role in ("b", "up"))
    if gate.get("act-order") or up.get("act-order"):
        return "each weight may have its own act-order"
    differing = next((trait for trait in gate if gate[trait] != up[trait]), None)
    return differing and f"the two weights differ in {differing}"


def _traits(weight: Any, labels: Labels) -> dict[str, Any]:
    if not isinstance(weight, QuantizedOperand):
        return {"being quantized": False, "type": weight.dtype, "layout": labels}
    stored = weight.storage
    blocks = zip(stored.block, stored.scale.shape, strict=True)
    return {
        "being quantized": True,
        "type": (stored.code_type, stored.dtype),
        "layout": (_stored_labels(stored, labels), stored.packed_axis),
        "blocks": [None if count == 1 else block for block, count in blocks],
        "their scales' type": stored.scale.dtype,
        "their zero points": None if stored.zero_point is None else stored.zero_point.dtype.name,
        "act-order": stored.order is not None,
    }


def _size(array: QuantizedArray) -> int:
    """Counting a symbolic length as 1: it is a batch's, and the other operand is the weight."""
    return int(np.prod([length for length in array.shape if isinstance(length, int)]))


def _dequantized(storage: Storage, dtype: np.dtype) -> jax.Array:
    return decoding.dequantize(dataclasses.replace(storage, dtype=dtype))
