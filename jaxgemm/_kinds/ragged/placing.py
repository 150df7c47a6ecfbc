"""Places a ragged product under `accelerate`, so that it moves no more bytes than the plain one.

XLA gathers split rows and groups. They stay in place here only where that is the cheaper, even if
XLA would share a gather among products.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

from jaxgemm._base.dtypes import is_narrow
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._primitives.sharding.placement import Placement, Splits, place, place_arrays
from jaxgemm._product.arrays import RESULT


@place_arrays.register
def _place_arrays(
    product: RaggedProduct,
    operands: Mapping[str, Any],
    mesh_shape: Mapping[Hashable, int],
    a: Splits,
    b: Splits,
    result: Splits,
) -> Placement:
    fixing = functools.partial(place, product, product.sizes(operands), mesh_shape, a, b, result)
    found = fixing({})
    if product.context is None or product.exchange is None or not product.is_static(operands):
        return found
    row, group = product.row, product.group
    types = (product.element_type(role, operands) for role in ("a", "b"))
    width = min((x.itemsize for x in types if not is_narrow(x)), default=1)
    summing = 2 * product.exchange.dtype.itemsize / width  # an all-reduce, against an all-gather
    fixed: Splits = {}

    # One gather of the stack serves a product and its input's gradient, which each have a sum.
    stack, ragged = _elements(product, found, group)
    if product.stack != RESULT and summing * sum(ragged) > stack:
        found = fixing(fixed := {group: ()})

    # Where the rows' mesh axes also split the stack along K or N, the smaller side travels.
    given = {"a": a, "b": b, RESULT: result}[product.stack]
    inner = {label: axes for label, axes in given.items() if label != group and axes}
    spanned = {axis for axes in inner.values() for axis in axes}
    if spanned.intersection(found.splits[row]):
        kept = fixing({**fixed, **inner})
        found = kept if sum(_elements(product, kept)[1]) < _elements(product, found)[0] else found

    # One of a weight gradient's operands may be gathered for another product anyway.
    stack, ragged = _elements(product, found, row)
    is_all_reduced = product.stack == RESULT and not spanned.issuperset(found.splits[row])
    return fixing({row: ()}) if is_all_reduced and summing * stack > min(ragged) else found


def _elements(product: RaggedProduct, placement: Placement, *whole: int) -> tuple[int, list[int]]:
    """In a device's stack and in each of its ragged arrays, if those labels were gathered."""
    splits = {**placement.splits, **dict.fromkeys(whole, ())}
    sizes = dataclasses.replace(placement, splits=splits).shard_sizes
    counts = {role: math.prod(sizes[x] for x in own) for role, own in product.arrays.items()}
    return counts.pop(product.stack), list(counts.values())
