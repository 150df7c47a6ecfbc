"""Auto mesh axes: XLA propagates shardings through the product, then calls back to split it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from jaxgemm._jax_private import tile_of_each_device
from jaxgemm._primitives import xla_ops
from jaxgemm._primitives.per_device import multiply_on_device
from jaxgemm._primitives.product import Labels, Product
from jaxgemm._primitives.sharding.placement import MeshAxes, place


def lower(ctx: mlir.LoweringRuleContext, *values: Any, product: Product, devices: int) -> Any:
    context = ctx.module_context.axis_context
    mesh = _finest_mesh(getattr(context, "abstract_mesh", None), devices)

    partitioned = custom_partitioning(
        lambda values: multiply_on_device(product, product.named(values))
    )
    partitioned.def_partition(
        functools.partial(_partition, product, mesh),
        sharding_rule=_sharding_rule(product),
        decode_shardings=False,
    )
    # custom_partitioning insists on concrete devices, but only counts them. Stand-ins keep the
    # lowered program independent of its devices, and let an AbstractMesh lower.
    stand_ins = mlir.ShardingContext(devices, (jax.devices()[0],) * devices)
    unplaced = ctx.replace(module_context=ctx.module_context.replace(axis_context=stand_ins))
    outputs = mlir.lower_fun(lambda *values: partitioned(values), multiple_results=False)(
        unplaced, *values
    )

    sharding = xla_ops.explicit_sharding(ctx.avals_out[0])
    if sharding is None:
        return outputs
    constrain = mlir.lower_fun(lambda x: jax.reshard(x, sharding), multiple_results=False)
    return constrain(ctx.replace(avals_in=ctx.avals_out), *outputs)


def _sharding_rule(product: Product) -> SdyShardingRule:
    def factors(labels: Labels) -> tuple[str, ...]:
        return tuple(f"axis{label}" for label in labels)

    return SdyShardingRule(
        tuple(ArrayMapping(*factors(labels)) for labels in product.axes.values()),
        (ArrayMapping(*factors(product.result)),),
        reduction_factors=factors(product.contracted),
    )


def _finest_mesh(mesh: AbstractMesh | None, devices: int) -> AbstractMesh:
    """The devices as a mesh of prime-sized axes, since XLA may split by part of a user's axis."""
    sizes = []
    for size in (devices,) if mesh is None or mesh.size != devices else mesh.axis_sizes:
        for factor in range(2, size + 1):
            while size % factor == 0:
                sizes.append(factor)
                size //= factor
    names = tuple(f"part{index}" for index in range(len(sizes)))
    return AbstractMesh(tuple(sizes), names, (AxisType.Auto,) * len(sizes))


def _decode(array: jax.ShapeDtypeStruct, labels: Labels, mesh: AbstractMesh) -> dict[int, MeshAxes]:
    """The mesh axes that split each label; none where the mesh cannot express XLA's tiling."""
    tiles = tile_of_each_device(array.sharding, array.ndim, mesh.size)
    position = np.indices(mesh.axis_sizes).reshape(len(mesh.axis_sizes), -1)
    splits: dict[int, MeshAxes] = {}
    for label, tile in zip(labels, tiles.T, strict=True):
        # How far one step along each mesh axis moves through the tiles.
        steps = [tile[math.prod(mesh.axis_sizes[axis + 1 :])] for axis in range(len(position))]
        axes = [axis for axis in np.argsort(steps)[::-1] if steps[axis] > 0]
        expected = np.zeros_like(tile)
        for axis in axes:
            expected = expected * mesh.axis_sizes[axis] + position[axis]
        fits = np.array_equal(tile, expected)
        splits[label] = tuple(mesh.axis_names[axis] for axis in axes) if fits else ()
    return splits


def _partition(
    product: Product,
    mesh: AbstractMesh,
    _: Any,
    arguments: Sequence[Sequence[jax.ShapeDtypeStruct]],
    result: jax.ShapeDtypeStruct,
) -> tuple[Any, ...]:
    operands = product.named(arguments[0])
    placement = place(
        product,
        product.sizes(operands),
        mesh.shape,
        a=_decode(operands["a"], product.axes["a"], mesh),
        b=_decode(operands["b"], product.axes["b"], mesh),
        result=_decode(result, product.result, mesh),
    )

    def on_each_device(shards: Sequence[jax.Array]) -> jax.Array:
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            return placement.multiply(*shards)

    return (
        mesh,
        on_each_device,
        NamedSharding(mesh, placement.result_spec()),
        (tuple(NamedSharding(mesh, spec) for spec in placement.operand_specs()),),
    )
