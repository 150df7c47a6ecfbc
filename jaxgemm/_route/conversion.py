"""Conversions on XLA that bring a product within reach of the kernels.

Unlike operands are split into `terms`, widened to f32, or rounded to the 16-bit type that an
algorithm names. Another integer result is the low bits of the int32 one, and an fp8 result is the
f32 one, rounded.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.precision import input_type
from jaxgemm._base.tracing import Arrays
from jaxgemm._product import terms
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product


def operand_types(product: Product, operands: Mapping[str, Any]) -> dict[str, np.dtype]:
    """The new type of each operand that needs one."""
    if product.is_scaled_pair:
        return dict.fromkeys(_scales_to_widen(product, operands), dtypes.FLOAT32)
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    dtype = input_type(product.precision, a, b)
    if dtype is None or dtypes.is_narrow(dtype):
        return {}

    def is_read_as_it_is(role: str) -> bool:
        own = operands[role].dtype
        is_quantized = TWINS.get(role, role) in product.quantized_roles
        return own == dtype or is_quantized or (dtypes.is_narrow(own) and dtype != dtypes.FLOAT32)

    roles = ("a", "b", "up") if product.gated else ("a", "b")
    return {role: dtype for role in roles if not is_read_as_it_is(role)}


def _scales_to_widen(product: Product, operands: Mapping[str, Any]) -> list[str]:
    """If either of a pair's scales varies along K, the kernels read both as f32."""
    assert product.encoding is not None
    scales = [product.encoding.scale(role) for role in product.encoding.roles]
    varies = any(label in product.contracted for x in scales for label in product.axes[x])
    taken = (dtypes.FLOAT32,) if varies else dtypes.KERNEL_RESULTS
    return [scale for scale in scales if operands[scale].dtype not in taken]


def written_type(product: Product) -> np.dtype:
    """Of the kernel's own result."""
    if product.dtype in dtypes.FP8_TYPES:
        return dtypes.FLOAT32
    is_short = dtypes.is_integer(product.dtype) and product.dtype.itemsize < 4
    has_same_bits = product.dtype == dtypes.UINT32 and not product.steps
    return dtypes.INT32 if is_short or has_same_bits else product.dtype


def describe(product: Product, operands: Mapping[str, Any]) -> str:
    """What XLA converts, or "" if the kernels take the product as it is."""
    if role := terms.role_to_split(product, operands):
        return terms.describe(product, operands, role)
    clauses = []
    if types := operand_types(product, operands):
        (dtype,) = set(types.values())
        verb = "widens" if dtype == dtypes.FLOAT32 else "rounds"
        clauses.append(f"XLA {verb} {' and '.join(types)} to {dtype}")
    if (written := written_type(product)) != product.dtype:
        verb = "wraps" if written == dtypes.INT32 else "rounds"
        clauses.append(f"XLA {verb} the {written} result to {product.dtype}")
    return "; ".join(clauses)


def converted_types(
    product: Product, operands: Mapping[str, Any]
) -> tuple[Product, dict[str, Any]]:
    """The product that the kernel sees, and its operands' types."""
    if role := terms.role_to_split(product, operands):
        return terms.last_product(product, operands, role)
    converted = {
        role: jax.ShapeDtypeStruct(operands[role].shape, dtype)
        for role, dtype in operand_types(product, operands).items()
    }
    finished_as = product.output.finished_as or product.dtype
    inner = product.writing(dtype=written_type(product), finished_as=finished_as)
    return inner, {**operands, **converted}


def multiply_converted(
    product: Product,
    operands: Mapping[str, jax.Array],
    multiply: terms.Multiply,
) -> Arrays:
    if role := terms.role_to_split(product, operands):
        return terms.multiply_split(product, operands, role, multiply)
    inner, types = converted_types(product, operands)
    results = multiply(inner, {role: x.astype(types[role].dtype) for role, x in operands.items()})
    return tuple(lax.convert_element_type(result, product.dtype) for result in results)
