"""The narrow operands that XLA widens before a ragged product, one at a time."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxgemm._base import dtypes
from jaxgemm._kinds.ragged.folding import Fold
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._product import dequantization


def role_to_widen(product: RaggedProduct, operands: Mapping[str, Any]) -> str | None:
    """A ragged operand before the stack, which is larger. None if no widening would be exact."""
    types = {role: product.element_type(role, operands) for role in ("a", "b")}
    if product.encoding is None and all(map(dtypes.is_integer, types.values())):
        return None
    roles = (*product.ragged_operands, product.stack)
    return next((x for x in roles if x in types and dtypes.is_narrow(types[x])), None)


def why_it_cannot_fold(product: RaggedProduct, operands: Mapping[str, Any]) -> str | None:
    """Why no grouped call, on any device, takes the operand that `role_to_widen` names."""
    role = role_to_widen(product, operands)
    if role is None:
        return None
    is_fp8 = all(product.element_type(x, operands) in dtypes.FP8_TYPES for x in ("a", "b"))
    if role != product.stack and not (is_fp8 and product.stack == "b"):
        return "the grouped kernels take narrow rows only as fp8 against fp8 weights"
    if (encoding := product.encoding) is None:
        return None
    fold = Fold(product, product.sizes(operands))
    if not fold.reads_in_place or encoding.packed_label in fold.layers:
        return "each group's codes do not lie together as a matrix"
    return None


def widened(
    product: RaggedProduct, operands: Mapping[str, jax.Array]
) -> tuple[Any, dict[str, jax.Array]]:
    role, dtype = _widening(product, operands)
    if role in product.quantized_roles:
        value = dequantization.decode(product, operands, role, product.sizes(operands), dtype)
    else:
        value = operands[role].astype(dtype)
    return dequantization.with_wide_operand(product, operands, role, value)


def widened_types(
    product: RaggedProduct, operands: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    role, dtype = _widening(product, operands)
    value = jax.ShapeDtypeStruct(product.shape(role, product.sizes(operands)), dtype)
    return dequantization.with_wide_operand(product, operands, role, value)


def _widening(product: RaggedProduct, operands: Mapping[str, Any]) -> tuple[str, np.dtype]:
    role = role_to_widen(product, operands)
    assert role is not None
    if product.encoding is None and all(dtypes.is_narrow(operands[x].dtype) for x in ("a", "b")):
        return role, dtypes.BFLOAT16  # which holds every code
    return role, dequantization.decoded_type(product, operands, role)
