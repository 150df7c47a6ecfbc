"""Leaves each device's partial sum where it is, for an unreduced `out_sharding`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jax
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base.compat import ALLOWS_UNREDUCED_IN_SHARD_MAP
from jaxgemm._base.meshes import has_shards, shard_count
from jaxgemm._primitives.sharding.placement import Placement, place, splits_of
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Addend


def multiply_unreduced(
    product: Product,
    values: Sequence[jax.Array],
    out_sharding: NamedSharding,
    multiply: Callable[..., jax.Array],
) -> jax.Array:
    """`multiply` gives each device the sum over its own part of K, or over its own groups."""
    unreduced = f"out_sharding={out_sharding.spec} is unreduced"
    for step in product.steps_of(Addend):
        raise ValueError(
            f"{unreduced}, so each device would add {step.name} to its partial sum. Add "
            f"{step.name} after the reduction."
        )
    if not product.is_linear or product.output.finished_as is not None:
        raise ValueError(
            f"{unreduced}, but an activation or a gate needs the whole sum. Ask for a result that "
            "is not unreduced, or apply it after the reduction."
        )
    avals = product.named(map(jax.typeof, values))
    result = product.output_type(avals, out_sharding).sharding
    placement = _placement(product, avals, result, unreduced)
    local = product.resized(placement.shard_sizes)

    def partial_sum(*shards: jax.Array) -> jax.Array:
        return multiply(*placement.positioned(local, product.named(shards)), None)

    return _map(partial_sum, values, placement.operand_specs(), placement.result_specs()[0], result)


def _placement(
    product: Product, avals: Mapping[str, Any], result: NamedSharding, unreduced: str
) -> Placement:
    """Split as the operands are along the sum, and elsewhere as the result is."""
    sizes, mesh = product.sizes(avals), result.mesh
    a, b = (splits_of(avals[role].sharding.spec, product.axes[role]) for role in ("a", "b"))
    a, b = ({x: axes if x in product.reduced else () for x, axes in y.items()} for y in (a, b))
    placement = place(product, sizes, mesh.shape, a, b, splits_of(result.spec, product.result))
    if {x for x in result.spec.unreduced if mesh.shape[x] > 1} == set(placement.summed_over):
        return dataclasses.replace(placement, scattered={})
    for label in product.contracted:
        if not product.can_split(label, sizes[label], shards := shard_count(mesh, a[label])):
            raise ValueError(
                f"{unreduced}, so each device multiplies its own shard, but {shards} shards of a "
                f"quantized axis of {sizes[label]} would cut a block or a run of 16 packed codes. "
                "Place the array with its .shard method, or ask for a result that is not unreduced."
            )
    raise ValueError(
        f"{unreduced}, but this product sums over the mesh axes {placement.summed_over}. Leave "
        "just those unreduced, or none."
    )


def _map(
    partial_sum: Callable[..., jax.Array],
    values: Sequence[jax.Array],
    in_specs: tuple[jax.P, ...],
    out_spec: jax.P,
    out_sharding: NamedSharding,
) -> jax.Array:
    """Each device's `partial_sum` of its shards, split as `out_spec` and then as `out_sharding`.

    JAX expands unreduced values before lowering, so no primitive of ours may return one.
    """
    mesh, unreduced = out_sharding.mesh, out_sharding.spec.unreduced
    summed = tuple(axis for axis in mesh.axis_names if axis in unreduced)
    is_nested = shard_count(mesh, mesh.manual_axes) > 1
    if is_nested and shard_count(mesh, summed) > 1 and not ALLOWS_UNREDUCED_IN_SHARD_MAP:
        raise NotImplementedError(
            f"out_sharding={out_sharding.spec} is unreduced, which jax {jax.__version__} cannot "
            f"compile inside a shard_map over {mesh.manual_axes}. Ask for a result that is not "
            f"unreduced, make {summed} manual too and sum with lax.psum, or use jax>=0.12.2."
        )
    if mesh.manual_axes:
        # JAX cannot lower the residuals that a nested `shard_map` computes, so keep only operands.
        partial_sum = jax.checkpoint(partial_sum, prevent_cse=False)

    in_place = NamedSharding(mesh, out_spec.update(unreduced=unreduced))
    placed = jax.reshard(tuple(values), tuple(NamedSharding(mesh, spec) for spec in in_specs))
    if not mesh.auto_axes and (not mesh.manual_axes or ALLOWS_UNREDUCED_IN_SHARD_MAP):
        # The partial sums are stacked, one on each device, and an unreduced sum leaves them there.
        # Unlike a cast, this has a vmap rule. On other meshes JAX cannot transpose it, and with
        # Auto axes JAX 0.10 and 0.11 compile it to wrong values.
        @jax.shard_map(mesh=mesh, in_specs=in_specs, out_specs=jax.P(summed, *out_spec.partitions))
        def stack(*shards: jax.Array) -> jax.Array:
            return partial_sum(*shards)[None]

        return jax.reshard(
            lax.reduce_sum(stack(*placed), (0,), out_sharding=in_place), out_sharding
        )

    if not has_shards(mesh):
        # JAX 0.10 and 0.11 cannot lower an unreduced result of a `shard_map` over one device.
        whole = jax.reshard(tuple(values), NamedSharding(mesh, jax.P()))
        return jax.reshard(partial_sum(*whole), out_sharding)

    @jax.shard_map(mesh=mesh, in_specs=in_specs, out_specs=in_place.spec)
    def cast(*shards: jax.Array) -> jax.Array:
        total = partial_sum(*shards)
        _refuse_vmap(total, out_sharding)
        if constant := unreduced - jax.typeof(total).manual_axis_type.varying:  # of size 1
            total = lax.pcast(total, tuple(constant), to="varying")
        return lax.pcast(total, summed, to="unreduced")

    return jax.reshard(cast(*placed), out_sharding)


def _refuse_vmap(total: jax.Array, out_sharding: NamedSharding) -> None:
    """Dead code whose vmap rule raises before that of `lax.pcast` does, which gives no reason."""
    identity = jax.custom_batching.custom_vmap(lambda x: x)

    @identity.def_vmap
    def refuse(*_: Any) -> NoReturn:
        mesh = out_sharding.mesh
        raise NotImplementedError(
            f"out_sharding={out_sharding.spec} is unreduced, which vmap cannot map on a mesh whose "
            f"axes {(*mesh.auto_axes, *mesh.manual_axes)} are not Explicit. Give the operands a "
            "batch axis in place of vmap, or ask for a result that is not unreduced."
        )

    identity(lax.stop_gradient(total))
