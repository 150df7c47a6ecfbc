"""Rewrites the body of a `shard_map`. A QuantizedArray stays packed if its shards are whole."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.calls.nested import Traced
from jaxgemm._accelerate.graph import Step
from jaxgemm._base.compat import convert_constvars_jaxpr
from jaxgemm._ops.trees import is_quantized
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.sharding import for_shard_map, from_shard_map

if TYPE_CHECKING:
    from jaxgemm._accelerate.rewriter import Rewriter


def _shard_map(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    """It binds the primitive, since `jax.shard_map` refuses some specs that gradients have."""
    primitive, params = step.eqn.primitive, step.params
    entering = functools.partial(for_shard_map, mesh=params["mesh"])
    args, in_specs = _with_specs(entering, inputs, params["in_specs"])
    leaves, tree = jax.tree.flatten(args)
    found: dict[str, Any] = {}

    def rewritten(*shards: Any) -> list[Any]:
        results = rewriter.rewrite(params["jaxpr"], shards)(*shards)
        results, found["specs"] = _with_specs(from_shard_map, results, params["out_specs"])
        return results

    # The body can be traced only in here, where the mesh axes are manual.
    def on_each_device(*shards: Any) -> Any:
        body = found["body"] = Traced.of(rewritten, jax.tree.unflatten(tree, shards))
        changes = {"jaxpr": convert_constvars_jaxpr(body.closed.jaxpr), "out_specs": found["specs"]}
        (evaluate,) = primitive.get_bind_params(params | changes)["subfuns"]
        return evaluate(*body.closed.consts, *shards)

    bound = primitive.get_bind_params(params)
    bound.update(subfuns=(on_each_device,), in_specs=in_specs)
    bound["debug_info"] = bound["debug_info"].with_unknown_names()
    results = list(primitive.bind(*leaves, **bound))
    return found["body"].regrouped(results)


def _with_specs(
    split: Callable[..., Any], values: Sequence[Any], specs: Sequence[jax.P]
) -> tuple[list[Any], tuple[jax.P, ...]]:
    """The values, and a spec for each of their leaves."""
    pairs = [_with_spec(split, value, spec) for value, spec in zip(values, specs, strict=True)]
    return [value for value, _ in pairs], tuple(spec for _, each in pairs for spec in each)


def _with_spec(split: Callable[..., Any], value: Any, spec: jax.P) -> tuple[Any, list[jax.P]]:
    if not is_quantized(value):
        return value, [spec]
    try:
        storage, by_field = split(value._storage(), spec=spec)
    except ValueError as error:
        return packed.dequantized(value, str(error)), [spec]
    array = QuantizedArray._from_storage(storage)
    return array, [by_field[field] for field in array._leaves]


RULES = {"shard_map": _shard_map}
