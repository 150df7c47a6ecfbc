"""A product's settings, as the planner and the handlers take them."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from jaxgemm._extension import native
from jaxgemm._primitives.precision import FULL, TF32, kernel_precision
from jaxgemm._primitives.product import Product


def encoding_arguments(product: Product) -> dict[str, Any]:
    encoding = product.encoding
    labels = range(product.rank + len(product.contracted))
    blocks = [encoding.block(label) for label in labels] if encoding else []
    if encoding is None or encoding.packed_label is None:
        return {"blocks": blocks, "packed_label": -1, "packed_type": ""}
    packed_type = encoding.code_type(encoding.narrow_role).name
    return {"blocks": blocks, "packed_label": encoding.packed_label, "packed_type": packed_type}


def epilogue_arguments(product: Product) -> dict[str, Any]:
    return {"activation": product.activation or "", "gated": product.gated, "saves": product.saves}


def precision_argument(product: Product, operands: Mapping[str, Any]) -> str:
    """Of a product whose types the kernels take."""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    precision = kernel_precision(product.precision, a, b)
    assert precision is not None
    # XLA does not round an outer product either, and rotary angles depend on that.
    is_outer = precision == TF32 and product.depth(product.sizes(operands)) == 1
    return FULL if is_outer and _allows_full_f32(product.options.kernel or "*") else precision


def _allows_full_f32(glob: str) -> bool:
    able = (x for x in native().kernels() if (x.dtype, x.precision) == ("float32", FULL))
    return any(fnmatch.fnmatchcase(kernel.name, glob) for kernel in able)
