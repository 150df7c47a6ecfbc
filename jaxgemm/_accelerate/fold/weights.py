"""Pairs a product's operands so that a QuantizedArray means what the traced function saw.

That is an array of its `dtype`. A direct call differs: it rounds the values to the other operand's.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxgemm._accelerate import packed
from jaxgemm._base import dtypes
from jaxgemm._base.precision import is_algorithm, is_full_f32
from jaxgemm._ops.pairing import paired, paired_twice
from jaxgemm._ops.trees import is_quantized
from jaxgemm._product.product import Product
from jaxgemm._product.quantized_operand import QuantizedOperand
from jaxgemm._product.steps import Addend

MATRICES = ("a", "b", "up")


def paired_as_written(product: Product, operands: Mapping[str, Any]) -> dict[str, Any]:
    matrices = {role: operands[role] for role in MATRICES if role in operands}
    if not is_algorithm(product.precision):
        matrices |= _widened(product, matrices)
    pairs = paired_twice(*matrices.values()) if product.gated else paired(*matrices.values())
    widest = max(x.dtype.itemsize for x in pairs.values())
    for role, operand in pairs.items():
        if isinstance(operand, QuantizedOperand) and operand.dtype.itemsize < widest:
            pairs[role] = dataclasses.replace(operand, is_rounded=True)
    return {**operands, **pairs}


def _widened(product: Product, matrices: Mapping[str, Any]) -> dict[str, Any]:
    """The operands that must be f32 arrays, since the kernel for their types is too coarse."""
    quantized = [role for role, x in matrices.items() if is_quantized(x)]
    types = {matrices[role].dtype for role in quantized}
    is_highest = is_full_f32(product.precision, dtypes.FLOAT32, dtypes.FLOAT32)
    if is_highest and len(quantized) == len(matrices) and dtypes.FLOAT32 in types:
        if matrices["a"].code_type not in dtypes.FP8_TYPES:
            return {}
        why = "the fp8 kernels' sums are too short for precision='highest'"
        return {"a": packed.dequantized(matrices["a"], why).astype(dtypes.FLOAT32)}
    # Rounding the weights adds one rounding to a 16-bit result's own, unless an addend cancels.
    if product.dtype != dtypes.FLOAT32 and not (is_highest or product.steps_of(Addend)):
        return {}
    return {
        role: x.astype(dtypes.FLOAT32)
        for role, x in matrices.items()
        if role not in quantized and x.dtype in dtypes.KERNEL_INPUTS and types - {x.dtype}
    }
