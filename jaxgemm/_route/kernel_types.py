"""Which types and precisions have a kernel, on any card and in any layout."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxgemm._base import dtypes
from jaxgemm._base.precision import algorithms_for, kernel_precision
from jaxgemm._product.product import Product
from jaxgemm._route import conversion


def why_unsupported(product: Product, operands: Mapping[str, Any]) -> str | None:
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    dtype = dtypes.kernel_type(a, b)
    if dtype is None:
        return f"no kernel multiplies {a} by {b}; {_nearest_types(a, b)}"
    results = (*dtypes.KERNEL_RESULTS, *[dtypes.INT32] * (dtype == dtypes.INT8))
    if conversion.written_type(product) not in results:
        return f"no kernel writes {product.dtype}; they write {_one_of(map(str, results))}"
    if kernel_precision(product.precision, a, b) is None:
        return (
            f"no kernel follows precision={product.precision} for {a} by {b}; they follow "
            f"{_one_of(['any lax.Precision', *algorithms_for(a, b)])}"
        )
    return None


def _nearest_types(a: np.dtype, b: np.dtype) -> str:
    if dtypes.is_integer(a) and dtypes.is_integer(b):
        return "two integer operands must each be int8 or uint8"
    if dtypes.is_narrow(a) and dtypes.is_narrow(b):
        return "two narrow operands must each be int8 or uint8, or float8_e4m3fn or float8_e5m2"
    return "they take float16, bfloat16 or float32 against one of those, or a narrow operand"


def _one_of(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"
