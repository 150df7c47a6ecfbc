"""Exact conversions on XLA that bring a product within reach of the kernels.

A 16-bit operand is widened against an f32 one. An integer result of fewer than 32 bits is the low
bits of the int32 one.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxgemm import _dtypes
from jaxgemm._primitives.activations import Arrays
from jaxgemm._primitives.product import Product


def widened_roles(product: Product, operands: Mapping[str, Any]) -> list[str]:
    if _dtypes.FLOAT32 not in (operands["a"].dtype, operands["b"].dtype):
        return []
    roles = ("a", "b", "up") if product.gated else ("a", "b")
    return [role for role in roles if operands[role].dtype != _dtypes.FLOAT32]


def written_type(product: Product) -> np.dtype:
    """Of the kernel's own result."""
    is_short = _dtypes.is_integer(product.dtype) and product.dtype.itemsize < 4
    return _dtypes.INT32 if is_short else product.dtype


def describe(product: Product, operands: Mapping[str, Any]) -> str:
    """What XLA converts, or "" if the kernels take the product as it is."""
    if roles := widened_roles(product, operands):
        return f"XLA widens {' and '.join(roles)} to float32"
    if written_type(product) != product.dtype:
        return f"XLA wraps the int32 result to {product.dtype}"
    return ""


def converted_types(
    product: Product, operands: Mapping[str, Any]
) -> tuple[Product, dict[str, Any]]:
    """The product that the kernel sees, and its operands' types."""
    widened = {
        role: jax.ShapeDtypeStruct(operands[role].shape, _dtypes.FLOAT32)
        for role in widened_roles(product, operands)
    }
    return dataclasses.replace(product, dtype=written_type(product)), {**operands, **widened}


def multiply_converted(
    product: Product,
    operands: Mapping[str, jax.Array],
    multiply: Callable[[Product, Mapping[str, jax.Array]], Arrays],
) -> Arrays:
    inner, types = converted_types(product, operands)
    results = multiply(inner, {role: x.astype(types[role].dtype) for role, x in operands.items()})
    return tuple(lax.convert_element_type(result, product.dtype) for result in results)
