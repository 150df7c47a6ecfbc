"""Leaves each device's partial sum where it is, for an unreduced `out_sharding`."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base.compat import ALLOWS_UNREDUCED_IN_SHARD_MAP
from jaxgemm._base.meshes import shard_count


def map_unreduced(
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

    if shard_count(mesh, (*mesh.explicit_axes, *mesh.auto_axes)) == 1:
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
