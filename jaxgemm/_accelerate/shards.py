"""Rewrites the body of a `shard_map`. A QuantizedArray stays packed if its shards are whole."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.trees import is_quantized
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.sharding import for_shard_map, from_shard_map

if TYPE_CHECKING:
    from jaxgemm._accelerate.rewriter import Rewriter


def _shard_map(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    entering = functools.partial(for_shard_map, mesh=params["mesh"])
    args, in_specs = _with_specs(entering, inputs, params["in_specs"])
    out_specs = list(params["out_specs"])

    def on_each_device(*shards: Any) -> list[Any]:
        results = rewriter.rewrite(params["jaxpr"], shards)(*shards)
        results, out_specs[:] = _with_specs(from_shard_map, results, params["out_specs"])
        return results

    mapped = functools.partial(
        jax.shard_map,
        mesh=params["mesh"],
        in_specs=tuple(in_specs),
        axis_names=params["newly_manual_axes"],
        check_vma=params["check_vma"],
    )
    if any(map(is_quantized, args)):  # only a trace tells which results need specs for leaves
        jax.eval_shape(mapped(lambda *shards: on_each_device(*shards)[:0], out_specs=[]), *args)
    return mapped(on_each_device, out_specs=list(out_specs))(*args)


def _with_specs(
    split: Callable[..., Any], values: Sequence[Any], specs: Sequence[jax.P]
) -> tuple[list[Any], list[Any]]:
    """The values, and their specs with one for each leaf of a QuantizedArray."""
    values, trees = list(values), list[Any](specs)
    for index, value in enumerate(values):
        if not is_quantized(value):
            continue
        try:
            storage, by_field = split(value._storage(), spec=specs[index])
        except ValueError as error:
            values[index] = packed.dequantized(value, str(error))
        else:
            values[index] = array = QuantizedArray._from_storage(storage)
            leaves = [by_field[field] for field in array._leaves]
            trees[index] = QuantizedArray.tree_unflatten(array._layout, leaves)
    return values, trees


RULES = {"shard_map": _shard_map}
