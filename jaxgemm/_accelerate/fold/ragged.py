"""What sets a ragged product apart from a dense one, for folding and binding."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax import lax

from jaxgemm._kinds.ragged.construction import in_one_order, labelled_product
from jaxgemm._kinds.ragged.product import SIZES, RaggedProduct
from jaxgemm._ops import ragged_arguments
from jaxgemm._product.product import Product

LAX_NAME = "ragged_dot_general"  # its primitive is not public
NUMBERS = "ragged_dot_dimension_numbers"


def product_of(numbers: lax.RaggedDotDimensionNumbers, avals: Sequence[Any], **fields: Any) -> Any:
    """That of `lax.ragged_dot_general`. With a ragged batch axis it is a dense one."""
    a, b, sizes = avals
    dot_numbers = numbers.dot_dimension_numbers
    if numbers.lhs_ragged_dimensions[0] in dot_numbers[1][0]:
        return Product.from_dimension_numbers(a.ndim, b.ndim, dot_numbers, **fields)
    return labelled_product({"a": a, "b": b, SIZES: sizes}, numbers, **fields)


def is_ragged(product: Product) -> bool:
    return isinstance(product, RaggedProduct)


def ragged_operands(product: Product) -> tuple[str, ...]:
    """Those that its groups divide. A kernel reads them neither as broadcasts nor widened."""
    return product.ragged_operands if isinstance(product, RaggedProduct) else ()


def prepared(product: Product, operands: Mapping[str, Any]) -> tuple[Product, dict[str, Any]]:
    """As `jaxgemm.ragged_dot_general` would bind it."""
    if not isinstance(product, RaggedProduct):
        return product, dict(operands)
    return in_one_order(product, {**operands, SIZES: ragged_arguments.saturated(operands[SIZES])})
