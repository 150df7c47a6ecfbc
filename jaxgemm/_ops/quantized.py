"""A QuantizedArray as an operand: its type against the other, and whether it stays quantized."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import permuted_sharding
from jaxgemm._base.precision import kernel_precision, once_widened
from jaxgemm._product.arrays import Labels
from jaxgemm._product.dequantization import cheapest_to_dequantize
from jaxgemm._product.encoding import unpacked_type
from jaxgemm._product.product import Product
from jaxgemm._quant import decoding
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.packing import typed_codes
from jaxgemm._quant.reshaping import without_axis
from jaxgemm._quant.storage import Storage
from jaxgemm._route.reasons import Dequantizes, Lack, Reason

FP8_STEP = 128  # of K: the fp8 kernels can scale a partial sum this often


@dataclasses.dataclass(frozen=True)
class QuantizedOperand:
    """For checks of shapes and types, it looks like the array that it is multiplied as."""

    storage: Storage
    is_rounded: bool = False  # whether its values are rounded to `dtype` against a wider operand
    is_wide: bool = False  # whether they are f32 as written, so that their derivative must be

    @property
    def shape(self) -> tuple[int, ...]:
        return self.storage.logical_shape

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
        for position in sorted(axis, reverse=True):
            if (own := stored.axes[position]) == stored.packed_axis:  # its one code needs no run
                stored = dataclasses.replace(stored, codes=typed_codes(stored), packed_axis=None)
            stored = without_axis(stored, own)
        return dataclasses.replace(self, storage=stored)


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


def paired(a: Any, b: Any) -> dict[str, Any]:
    """`a` and `b` by role, with a QuantizedOperand for each QuantizedArray."""
    return {"a": _against(a, b), "b": _against(b, a)}


def paired_twice(x: Any, w_gate: Any, w_up: Any) -> dict[str, Any]:
    """`paired`, for the two weights of a gated product."""
    gate, up = paired(x, w_gate), paired(x, w_up)
    a = gate["a"] if gate["a"].dtype == up["a"].dtype else QuantizedOperand(x._storage())
    return {"a": a, "b": gate["b"], "up": up["b"]}


def _against(operand: Any, other: Any) -> Any:
    if not isinstance(operand, QuantizedArray):
        return operand
    if isinstance(other, QuantizedArray):
        dtype = jnp.result_type(operand.dtype, other.dtype)
    else:
        dtype = other.dtype if other.dtype in dtypes.KERNEL_INPUTS else operand.dtype
    return QuantizedOperand(dataclasses.replace(operand._storage(), dtype=dtype))


def within_reach(product: Product, operands: Mapping[str, Any]) -> tuple[Product, dict[str, Any]]:
    """With one operand dequantized, if no kernel on any GPU takes the two as they are."""
    operands = dict(operands)
    for weight in ("b", "up") if product.gated else ("b",):
        if not (why := why_out_of_reach(product, operands, weight)):
            continue
        quantized = quantized_among(operands, ("a", weight))
        role = cheapest_to_dequantize(quantized, operands, product.options)
        role = quantized[0] if product.gated else role  # one kernel may then read both weights
        operands[role] = as_dense(operands[role])
        note = Dequantizes.OPERAND(role, why)
        product = product.noting(note, precision=once_widened(product.precision))
    return product, operands


def quantized_among(operands: Mapping[str, Any], roles: Sequence[str] = ("a", "b")) -> list[str]:
    return [role for role in roles if isinstance(operands[role], QuantizedOperand)]


def why_out_of_reach(
    product: Product, operands: Mapping[str, Any], weight: str = "b"
) -> Reason | None:
    quantized = quantized_among(operands, ("a", weight))
    a, b = (code_type_of(operands[role]) for role in ("a", weight))
    if not quantized or dtypes.is_wide_float(a) or dtypes.is_wide_float(b):
        return None
    if not dtypes.is_8_bit_pair(a, b):
        return Lack.PAIR(a, b)
    stored = [operands[role].storage for role in quantized]
    if any(x.zero_point is not None for x in stored):
        return Lack.PAIR_ZERO_POINT()
    if any(x.order is not None for x in stored):
        return Lack.PAIR_ORDER()
    if stored[0].dtype not in dtypes.KERNEL_RESULTS or not dtypes.is_inexact(product.dtype):
        return Lack.PAIR_TYPES(stored[0].dtype, product.dtype)
    if kernel_precision(product.precision, a, b) is None:
        return Lack.PAIR_PRECISION(product.precision)
    sizes = product.sizes(operands)
    if dtypes.wraps_before_float(a, b, product.dtype, product.depth(sizes)):
        return Lack.PAIR_WIDE_SUM()

    blocks = [x for role in quantized for x in operands[role].blocks(product.axes[role]).items()]
    if any(label in product.groups()[0] and block != 1 for label, block in blocks):
        return Lack.PAIR_BATCH_BLOCKS()
    along_k = {block for label, block in blocks if label in product.contracted}
    if not along_k:
        return None
    if dtypes.is_integer(a):
        return Lack.PAIR_INTEGER_BLOCKS()
    if sum(sizes[label] != 1 for label in product.contracted) > 1:
        return Lack.PAIR_CONTRACTED_AXES()
    if len(along_k) > 1 or min(along_k) % FP8_STEP:
        given = " and ".join(map(str, sorted(along_k)))
        return Lack.PAIR_BLOCK(FP8_STEP, given)
    return None
