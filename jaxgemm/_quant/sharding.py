"""Places the leaves of a `Storage` from the sharding of the array that it stands for."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.sharding import Mesh, NamedSharding, Sharding

from jaxgemm._base.errors import advised
from jaxgemm._base.meshes import mesh_axes_of, partitions, shard_count, where_even
from jaxgemm._quant.blocks import with_entry
from jaxgemm._quant.packing import RUN
from jaxgemm._quant.storage import Storage


def sharded(storage: Storage, sharding: Any) -> Storage:
    if isinstance(sharding, jax.P):
        sharding = NamedSharding(_mesh_in_use(sharding, storage.codes), sharding)
    if not isinstance(sharding, NamedSharding):
        return _on_every_device(storage, sharding)

    entries = _stored_entries(storage, sharding)
    storage = _with_whole_blocks(storage, sharding.mesh, entries)

    def place(leaf: Any, entries: tuple[Any, ...] = entries) -> Any:
        kept = where_even(sharding.mesh, leaf.shape, entries)
        return _placed(leaf, sharding.update(spec=sharding.spec.update(partitions=kept)))

    # Any shard of the codes can name any index of the array, so each device has the whole order.
    order_entries = (*entries[: storage.order_leading_axes], None)
    return dataclasses.replace(
        storage.map_scales(place),
        codes=place(storage.codes),
        order=None if storage.order is None else place(storage.order, order_entries),
    )


def with_blocks_for(storage: Storage, mesh: Any, spec: jax.P) -> Storage:
    """The same array, in the blocks that `sharded` would give it."""
    return _with_whole_blocks(storage, mesh, _in_stored_order(storage, spec))


def for_shard_map(storage: Storage, mesh: Any, spec: jax.P) -> tuple[Storage, dict[str, jax.P]]:
    """The same array, and by field the `in_specs` that make each shard one too."""
    entries = _in_stored_order(storage, spec)
    storage = _with_whole_blocks(storage, mesh, entries)
    for axis, (length, entry) in enumerate(zip(storage.shape, entries, strict=True)):
        if (count := shard_count(mesh, entry)) > 1:
            if storage.scale.shape[axis] == 1:  # a lone block, which all the shards then share
                storage = dataclasses.replace(storage, block=with_entry(storage.block, axis, None))
            _check_whole(storage, axis, length // count)
    specs = _leaf_specs(storage, entries)
    if mesh.explicit_axes:  # there, shard_map moves nothing itself
        placed = {
            field: jax.reshard(
                leaf, part_over(NamedSharding(mesh, specs[field]), mesh.explicit_axes)
            )
            for field in specs
            if (leaf := getattr(storage, field)) is not None
        }
        storage = dataclasses.replace(storage, **placed)
    return storage, specs


def from_shard_map(shard: Storage, spec: jax.P) -> tuple[Storage, dict[str, jax.P]]:
    """The same shard, and by field the `out_specs` that join all of them into one array."""
    entries = _in_stored_order(shard, spec)
    for axis, entry in enumerate(entries):
        if entry is not None:
            shard = _joinable(shard, axis)
    return shard, _leaf_specs(shard, entries)


def all_gathered(
    shard: Storage, axis: int, names: frozenset[Any], gather: Callable[[Any, int], Any]
) -> Storage:
    """Under `shard_map`, the shards of the mesh axes `names`, joined by `gather(leaf, axis)`."""

    def is_shared(*leaves: Any) -> bool:
        """Without `check_vma` not even the codes are known to vary, so nothing is shared."""
        codes, *rest = (
            jax.typeof(x).manual_axis_type.varying for x in jax.tree.leaves((shard.codes, leaves))
        )
        return names <= codes and all(map(names.isdisjoint, rest))

    axis, order = shard.axes[axis], shard.order
    if axis < shard.order_leading_axes:
        order = gather(order, axis)
    elif order is not None and not is_shared(order):
        raise ValueError("the shards that all_gather joins may each have their own act-order")
    if shard.block[axis] is None and is_shared(shard.scale, shard.zero_point):
        _check_whole(shard, axis, shard.shape[axis])
    else:
        shard = _joinable(shard, axis).map_scales(lambda leaf: gather(leaf, axis))
    codes = gather(shard.codes, axis)
    length = shard.shape[axis] * codes.shape[axis] // max(1, shard.codes.shape[axis])
    shape = with_entry(shard.shape, axis, length)
    return dataclasses.replace(shard, codes=codes, order=order, shape=shape)


def _joinable(shard: Storage, axis: int) -> Storage:
    """The same shard, in blocks that keep their meaning once it is joined to others."""
    block = with_entry(shard.block, axis, shard.block[axis] or shard.shape[axis])
    shard = dataclasses.replace(shard, block=block)
    _check_whole(shard, axis, shard.shape[axis])
    return shard


def _check_whole(storage: Storage, axis: int, piece: int) -> None:
    granule = math.lcm(storage.block[axis] or 1, RUN if axis == storage.packed_axis else 1)
    if piece % granule or axis == storage.order_axis:
        raise ValueError("shard_map would cut a block, a run of packed codes or an act-order")


def _leaf_specs(storage: Storage, entries: tuple[Any, ...]) -> dict[str, jax.P]:
    shared = (None if size is None else x for x, size in zip(entries, storage.block, strict=True))
    scales, order = jax.P(*shared), jax.P(*entries[: storage.order_leading_axes], None)
    return {"codes": jax.P(*entries), "scale": scales, "zero_point": scales, "order": order}


def _in_stored_order(storage: Storage, spec: jax.P) -> tuple[Any, ...]:
    entries = partitions(spec, len(storage.shape))
    return tuple(entries[storage.axes.index(axis)] for axis in range(len(entries)))


def _with_whole_blocks(storage: Storage, mesh: Any, entries: tuple[Any, ...]) -> Storage:
    for axis, entry in enumerate(entries):
        piece, size = storage.shape[axis] // shard_count(mesh, entry), storage.block[axis]
        is_split = piece < storage.shape[axis]
        # Shards that cut a run are gathered for every use, so finer blocks would not help.
        cuts_runs = axis == storage.packed_axis and piece % RUN
        if is_split and size is not None and size < storage.shape[axis] and not cuts_runs:
            storage = storage.refined(axis, math.gcd(size, piece))
    return storage


def _mesh_in_use(spec: jax.P, codes: Any) -> Any:
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.empty:
        try:
            concrete = jax.sharding.get_mesh()
        except ValueError:  # under jit
            return mesh
        return concrete if concrete.abstract_mesh == mesh else mesh
    own = jax.typeof(codes) if isinstance(codes, jax.core.Tracer) else codes
    mesh = getattr(getattr(own, "sharding", None), "mesh", mesh)
    if mesh.empty:
        raise ValueError(
            f"sharding={spec} needs a mesh, and none is set. Call shard under jax.set_mesh(mesh), "
            "or pass NamedSharding(mesh, spec)."
        )
    return mesh


def _stored_entries(storage: Storage, sharding: NamedSharding) -> tuple[Any, ...]:
    shape = storage.logical_shape
    entries = partitions(sharding.spec, len(shape))
    if len(entries) > len(shape):
        raise ValueError(
            f"sharding={sharding.spec} has {len(entries)} entries, but the array has shape "
            f"{shape}. Give at most {len(shape)}."
        )
    for axis, (length, entry) in enumerate(zip(shape, entries, strict=True)):
        if length % (count := shard_count(sharding.mesh, entry)):
            fault = f"sharding={sharding.spec} splits axis {axis} into {count}"
            advice = f"Split an axis that {count} divides."
            raise advised(ValueError, f"{fault}, but the array has shape {shape}", advice)
    return _in_stored_order(storage, sharding.spec)


def _on_every_device(storage: Storage, sharding: Any) -> Storage:
    is_whole = isinstance(sharding, Sharding) and sharding.is_fully_replicated
    if not is_whole:
        raise TypeError(
            "sharding must be a NamedSharding, a PartitionSpec or one device's sharding, got "
            f"{sharding!r}. To move the array to a device, use jax.device_put."
        )
    return jax.tree.map(lambda leaf: _placed(leaf, sharding), storage)


def _placed(leaf: Any, sharding: Any) -> Any:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
    if not isinstance(sharding, NamedSharding):
        return jax.device_put(leaf, sharding)
    mesh = sharding.mesh
    if isinstance(mesh, Mesh) and not isinstance(leaf, jax.core.Tracer):
        return jax.device_put(leaf, sharding)
    if mesh.explicit_axes:
        leaf = jax.reshard(leaf, part_over(sharding, mesh.explicit_axes))
    if mesh.auto_axes:
        leaf = lax.with_sharding_constraint(leaf, part_over(sharding, mesh.auto_axes))
    return leaf


def part_over(sharding: NamedSharding, names: tuple[Any, ...]) -> NamedSharding:
    """The part of `sharding` that uses the mesh axes `names`, which are all of one kind."""
    if len(names) == len(sharding.mesh.axis_names):
        return sharding
    entries = partitions(sharding.spec, 0)
    kept = (tuple(name for name in mesh_axes_of(entry) if name in names) for entry in entries)
    return sharding.update(spec=jax.P(*(entry or None for entry in kept)))
