"""Places a ragged product under `accelerate`, so that it moves no more bytes than the plain one.

XLA gathers split rows and groups. They stay in place here only where that is the cheaper, even if
XLA would share a gather among products.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import jax

from jaxgemm._base.dtypes import is_narrow
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._primitives.sharding.placement import (
    Placement,
    Splits,
    common_prefix,
    devices_along,
    place,
    place_arrays,
)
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

    # Where the stack is split along K or N, it stays so if the rows are the cheaper to move.
    given = {"a": a, "b": b, RESULT: result}
    inner = [(x, axes) for x, axes in given[product.stack].items() if x != group and axes]
    kept = (x for count in range(len(inner)) for x in itertools.combinations(inner, count + 1))
    choices = [found, *(fixing({**fixed, **dict(x)}) for x in kept)]
    found = min(choices, key=lambda x: _bits_received(product, operands, given, x))
    spanned = {axis for _, axes in inner for axis in axes}

    # One of a weight gradient's operands may be gathered for another product anyway.
    stack, ragged = _elements(product, found, row)
    is_all_reduced = product.stack == RESULT and not spanned.issuperset(found.splits[row])
    return fixing({row: ()}) if is_all_reduced and summing * stack > min(ragged) else found


def _bits_received(
    product: RaggedProduct,
    operands: Mapping[str, Any],
    given: Mapping[str, Splits],
    placement: Placement,
) -> float:
    """By an average device, to bring the arrays from and to their `given` splits."""
    shards = functools.partial(devices_along, placement.mesh_shape)

    def size(splits: Splits) -> float:
        return math.prod(placement.sizes[x] for x in splits) / shards(*splits.values())

    def moving(old: Splits, new: Splits) -> float:
        given_up = (old[x][len(common_prefix(old[x], new[x])) :] for x in new)
        return size(new) * (1 - 1 / shards(*given_up))

    own = {role: {x: placement.splits[x] for x in given[role]} for role in given}
    summed = {x: axes + placement.scattered.get(x, ()) for x, axes in own[RESULT].items()}
    # A sum is a reduce-scatter, and then a gather of what is not to stay scattered.
    share = size(own[RESULT]) / shards(placement.summed_over)
    assert product.exchange is not None
    moves = [
        *((moving(given[x], own[x]), product.element_type(x, operands)) for x in ("a", "b")),
        (size(own[RESULT]) + size(summed) - 2 * share, product.exchange.dtype),
        (moving(summed, given[RESULT]), product.dtype),
    ]
    return sum(count * jax.dtypes.itemsize_bits(dtype) for count, dtype in moves)


def _elements(product: RaggedProduct, placement: Placement, whole: int) -> tuple[int, list[int]]:
    """In a device's stack and in each of its ragged arrays, if that label were gathered."""
    splits = {**placement.splits, whole: ()}
    sizes = dataclasses.replace(placement, splits=splits).shard_sizes
    counts = {role: math.prod(sizes[x] for x in own) for role, own in product.arrays.items()}
    return counts.pop(product.stack), list(counts.values())
