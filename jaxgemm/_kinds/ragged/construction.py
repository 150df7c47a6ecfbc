"""Makes a `RaggedProduct` of JAX's dimension numbers, for the drop-ins and for `accelerate`."""

import dataclasses
from typing import Any

from jax import lax

from jaxgemm._base.precision import once_widened
from jaxgemm._kinds.ragged.product import OFFSET, SIZES, RaggedProduct
from jaxgemm._product.product import Product
from jaxgemm._product.quantized_operand import QuantizedOperand, as_dense
from jaxgemm._route.reasons import Dequantizes

_GROUP, _ALL_GROUPS = -1, -2  # labels that no product uses


def labelled_product(
    operands: dict[str, Any], numbers: lax.RaggedDotDimensionNumbers, **fields: Any
) -> Any:
    ranks, dot_numbers = (operands["a"].ndim, operands["b"].ndim), numbers.dot_dimension_numbers
    dense = Product.from_dimension_numbers(*ranks, dot_numbers, **fields)
    axes, (batch, free, _) = dense.axes, dense.groups()
    row = axes["a"][numbers.lhs_ragged_dimensions[0]]
    if row in free:
        (axis,) = numbers.rhs_group_dimensions
        group, count, peers = axes["b"][axis], operands["b"].shape[axis], free
        result = tuple(label for label in dense.result if label != group)
    else:
        group, count = _GROUP, operands[SIZES].shape[-1]
        peers, result = tuple(axes["a"][x] for x in dot_numbers[0][0]), (group, *dense.result)
    outer = (*batch, *peers[: peers.index(row)]) if operands[SIZES].ndim > 1 else ()
    axes[SIZES] = (*outer, _ALL_GROUPS)
    if OFFSET in operands:
        axes[OFFSET] = ()
    return RaggedProduct.labelled(axes, result, row=row, group=group, group_count=count, **fields)


def in_one_order(
    product: RaggedProduct, operands: dict[str, Any]
) -> tuple[RaggedProduct, dict[str, Any]]:
    """With an operand dequantized if one permutation of the rows' columns cannot undo its order."""
    for role in ("a", "b"):
        operand = operands[role]
        if not isinstance(operand, QuantizedOperand) or (stored := operand.storage).order is None:
            continue
        assert stored.order_axis is not None
        label = operand.stored_labels(product.axes[role])[stored.order_axis]
        is_shared = stored.order.ndim == 1 and label not in (product.group, *product.axes[SIZES])
        if role != product.stack or not is_shared:
            note = Dequantizes.ORDER_BY_GROUP(role)
            operands = {**operands, role: as_dense(operand)}
            product = dataclasses.replace(
                product, notes=(*product.notes, note), precision=once_widened(product.precision)
            )
    return product, operands
