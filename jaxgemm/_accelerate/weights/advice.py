"""For `explain` and `strict`: the block that would keep a dequantized weight packed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr

from jaxgemm._accelerate.weights.grouping import (
    GRANULE,
    grouping_for,
    sizes_on_the_way,
    why_dequantized,
)
from jaxgemm._accelerate.weights.uses import uses_of
from jaxgemm._explain.advice import Advice, advises_p
from jaxgemm._explain.report import describe_array
from jaxgemm._ops.trees import is_quantized
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.blocks import without_leading_ones


def offer_advice(jaxpr: Jaxpr, args: Sequence[Any]) -> None:
    """Leaves it in the trace, to be worked out only if something is dequantized."""
    arrays = {
        index: jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arg)
        for index, arg in enumerate(args)
        if is_quantized(arg) and all(isinstance(n, int) and n for n in arg.shape)
    }
    if arrays:
        advises_p.bind(advise=functools.partial(_advice, jaxpr, arrays))


def _advice(jaxpr: Jaxpr, arrays: Mapping[int, QuantizedArray]) -> Iterator[Advice]:
    for index, uses in uses_of(jaxpr, arrays).items():
        array, reads = arrays[index], tuple(uses.reads)
        if not uses.is_weight or uses.unpacked_as or array.order is not None:
            continue
        if not why_dequantized(array, reads):
            continue
        largest = max((size or 1 for size in array.block), default=1)
        group = None if largest == 1 else -(-largest // GRANULE) * GRANULE
        grouping = grouping_for(array.shape, array.code_type, group, reads)
        if isinstance(grouping, str):
            continue
        codes = describe_array(jax.ShapeDtypeStruct(array.shape, array.code_type))
        remedy = f"block={without_leading_ones(grouping.block)}"
        if grouping.order != tuple(range(array.ndim)):
            remedy += f" on its transpose by {grouping.order}, transposed back,"
        text = (
            f"the weight {codes} has block={array.block}, and {remedy} would keep it packed, as "
            "quantize_model finds"
        )
        yield Advice(text, array.code_type, sizes_on_the_way(array, reads))
