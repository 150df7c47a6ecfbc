"""A QuantizedArray as the operand of a product."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgemm._base.meshes import permuted_sharding
from jaxgemm._product.arrays import Labels
from jaxgemm._product.encoding import unpacked_type
from jaxgemm._quant import decoding, packing
from jaxgemm._quant.storage import Storage, logical_shape


@dataclasses.dataclass(frozen=True)
class QuantizedOperand:
    """For checks of shapes and types, it looks like the array that it is multiplied as."""

    storage: Storage
    is_rounded: bool = False  # whether its values are rounded to `dtype` against a wider operand

    @property
    def shape(self) -> tuple[int, ...]:
        return logical_shape(self.storage)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    def stored_labels(self, labels: Labels) -> Labels:
        """Those of the stored axes, from those of `shape`."""
        return tuple(labels[self.storage.axes.index(x)] for x in range(self.ndim))

    def blocks(self, labels: Labels) -> dict[int, int]:
        """By label, in stored order, for each axis along which the scale varies."""
        axes = self.stored_labels(labels), self.storage.block, self.storage.scale.shape
        return {label: block or 1 for label, block, count in zip(*axes, strict=True) if count != 1}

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
        return dataclasses.replace(self, storage=squeezed)


def type_of(operand: Any) -> ShapedArray:
    if not isinstance(operand, QuantizedOperand):
        return jax.typeof(operand)
    stored = operand.storage
    aval = unpacked_type(jax.typeof(stored.codes), stored.shape, stored.dtype)
    return aval.update(shape=operand.shape, sharding=permuted_sharding(aval.sharding, stored.axes))


def as_dense(operand: Any) -> Any:
    is_quantized = isinstance(operand, QuantizedOperand)
    return decoding.dequantize(operand.storage) if is_quantized else operand


def code_type_of(operand: Any) -> np.dtype:
    return operand.storage.code_type if isinstance(operand, QuantizedOperand) else operand.dtype
