"""Explicit mesh axes: the types say where everything is, so a `shard_map` does the work.

XLA gathers an array once for all its users. But from jax 0.11 it aborts if one of its own dots is
handed what a `jax.reshard` gathered, as the two hold shardings in different forms. So an operand
that must move passes through `_MOVE`, an identity whose partitioner asks for it as a dot would.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.sharding import NamedSharding

from jaxgemm._base import compat
from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.sharding.handover import Handover
from jaxgemm._primitives.sharding.placement import MeshAxes, placement_of, splits_of
from jaxgemm._primitives.sharding.tilings import Tiled, auto_mesh
from jaxgemm._product.product import Product

_MOVE = "jaxgemm_move"


def lower(ctx: mlir.LoweringRuleContext, *values: Any, product: Product) -> Any:
    avals: list[Any] = list(ctx.avals_in)
    types, result = product.named(avals), ctx.avals_out[0]
    outside = ([(x.shape, _splits(x)) for x in each] for each in (avals, ctx.avals_out))
    handover = Handover.of(placement_of(product, types, result), *outside)
    operands = [
        _ready_to_move(ctx, value, aval) if _must_move(aval, spec) else value
        for value, aval, spec in zip(values, avals, handover.operand_specs(), strict=True)
    ]
    on_shards = functools.partial(_multiply_shards, handover, result)
    return mlir.lower_fun(on_shards, multiple_results=True)(ctx, *operands)


def _multiply_shards(handover: Handover, result: ShapedArray, *values: jax.Array) -> Arrays:
    mesh, specs = result.sharding.mesh, handover.operand_specs()
    with jax.sharding.use_abstract_mesh(mesh):
        placed = [
            jax.reshard(value, NamedSharding(mesh, spec))
            for value, spec in zip(values, specs, strict=True)
        ]
        results = jax.shard_map(
            handover.multiply,
            in_specs=specs,
            out_specs=handover.result_specs(),
            axis_names={*mesh.explicit_axes, *mesh.auto_axes},
            check_vma=False,
        )(*placed)
        wanted = (x.type_beside(result).sharding for x in handover.placement.product.results)
        return jax.reshard(results, tuple(wanted))


def _splits(aval: ShapedArray, spec: jax.P | None = None) -> list[MeshAxes]:
    """Of each axis, by `spec` or else by its own."""
    found = splits_of(aval.sharding.spec if spec is None else spec, tuple(range(aval.ndim)))
    return [tuple(x for x in axes if aval.sharding.mesh.shape[x] > 1) for axes in found.values()]


def _must_move(aval: ShapedArray, spec: jax.P) -> bool:
    """Whether it has shards, and those are not the ones of `spec`."""
    return any(own := _splits(aval)) and own != _splits(aval, spec)


def _ready_to_move(ctx: mlir.LoweringRuleContext, value: Any, aval: ShapedArray) -> Any:
    alone = ctx.replace(avals_in=[aval], avals_out=[aval])
    if compat.is_exporting(ctx):  # which takes no further call, so a copy moves apart from the rest
        copy = functools.partial(jax.reshard, out_shardings=aval.sharding)
        return mlir.lower_fun(copy, multiple_results=False)(alone, value)[0]
    _register()
    call = jax.ffi.ffi_lowering(
        _MOVE, backend_config="", skip_ffi_layout_processing=True, api_version=2
    )
    return call(alone, value)[0]


def _partition(
    shapes: Sequence[Any], tilings: Sequence[Any], result: Any, tiling: Any, config: bytes
) -> tuple[bytes, list[Any], Any]:
    with without_mesh(), jax.enable_x64(True):
        types = [Tiled(result, tiling).shard_type()]
        identity = compat.lowered_for_shards(lambda x: x, types, auto_mesh({"alone": 1}), "cpu")
    return identity, [tiling], tiling


@functools.cache
def _register() -> None:
    compat.register_partitioner(_MOVE, _partition, lambda *_: None)
