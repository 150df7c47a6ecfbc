"""A product's settings, as the planner and the handlers take them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgemm._base.precision import FULL, TF32, kernel_precision
from jaxgemm._product.product import Product
from jaxgemm._route.exactness import is_thin_f32


def encoding_arguments(product: Product) -> dict[str, Any]:
    encoding = product.encoding
    labels = range(product.rank + len(product.contracted))
    blocks = [encoding.block(label) for label in labels] if encoding else []
    if encoding is None or encoding.packed_label is None:
        return {"blocks": blocks, "packed_label": -1, "packed_type": ""}
    packed_type = encoding.code_type(encoding.narrow_role).name
    return {"blocks": blocks, "packed_label": encoding.packed_label, "packed_type": packed_type}


def step_attributes(product: Product) -> dict[str, Any]:
    attributes: dict[str, Any]
    attributes = {"alpha": 1, "beta": 0, "activation": "", "gated": False, "saves": False}
    for step in product.steps:
        attributes |= step.attributes()
    return attributes | {name: np.float64(attributes[name]) for name in ("alpha", "beta")}


def epilogue_arguments(product: Product) -> dict[str, Any]:
    """Those that the planner takes."""
    return {x: y for x, y in step_attributes(product).items() if x not in ("alpha", "beta")}


def precision_argument(product: Product, operands: Mapping[str, Any]) -> str:
    """Of a product whose types the kernels take."""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    precision = kernel_precision(product.precision, a, b)
    assert precision is not None
    if precision != TF32:
        return precision
    # Under batch invariance, M and N may not decide how a row is rounded.
    is_thin = not product.options.batch_invariant and is_thin_f32(product, operands)
    is_outer = product.depth(product.sizes(operands)) == 1
    if (is_thin or is_outer) and product.options.admits(dtype="float32", family="simt"):
        return FULL
    return TF32
