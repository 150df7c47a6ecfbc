"""Products whose epilogue no one kernel can apply: wide sums from the kernels, the rest on XLA."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import explicit_sharding, varying_alike
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.outer import multiply
from jaxgemm._product.product import Product
from jaxgemm._route.reasons import Note


def multiply_then_gate(
    product: Product,
    operands: Mapping[str, Any],
    out_sharding: NamedSharding | None,
    why: str,
    multiply_branch: Callable[..., jax.Array] = multiply,
) -> Arrays:
    """A gated product as two. Here `up` may differ from `b` in anything but its sizes."""
    notes = (*product.notes, Note.TWO_PRODUCTS(why))
    sums = []
    for role, branch in zip(("b", "up"), product.branches(operands), strict=True):
        summed = dataclasses.replace(product.unfinished(branch), notes=notes)
        summed = summed.relabelled({**summed.axes, "b": product.axes[role]})
        sums.append(multiply_branch(summed, branch, out_sharding))
        out_sharding = explicit_sharding(jax.typeof(sums[0]))
    return product.finish(varying_alike(*sums), operands)
