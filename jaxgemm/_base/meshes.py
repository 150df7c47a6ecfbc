"""Reads and rearranges the shardings that are part of a type, and works around their rules."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, NamedSharding

from jaxgemm._base.tracing import Shape


def partitions(spec: jax.P, rank: int) -> tuple[Any, ...]:
    """The spec's entry for each of `rank` axes."""
    return (*spec.partitions, *[None] * (rank - len(spec.partitions)))


def permuted_sharding(sharding: Any, order: Iterable[int]) -> Any:
    """The NamedSharding, PartitionSpec or None that an array has after `transpose(order)`."""
    if sharding is None:
        return None
    if not isinstance(sharding, jax.P):
        return sharding.update(spec=permuted_sharding(sharding.spec, order))
    order = list(order)
    entries = partitions(sharding, len(order))
    return sharding.update(partitions=tuple(entries[axis] for axis in order))


def without_mesh() -> AbstractContextManager[Any]:
    """Traces as if no mesh were set, so that no sharding rule applies."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def explicit_sharding(aval: ShapedArray) -> NamedSharding | None:
    """The sharding to ask for, if it is part of the type."""
    return aval.sharding if aval.sharding.mesh.explicit_axes else None


def mesh_axes_of(entry: Any) -> tuple[Any, ...]:
    """The names in one entry of a PartitionSpec."""
    if entry is None or entry is jax.P.UNCONSTRAINED:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def shard_count(mesh: Any, entry: Any) -> int:
    return math.prod(mesh.shape[name] for name in mesh_axes_of(entry))


def has_shards(mesh: Any) -> bool:
    """Whether an array may be split over several devices, apart from those of Manual axes."""
    return shard_count(mesh, (*mesh.explicit_axes, *mesh.auto_axes)) > 1


def where_even(mesh: Any, shape: Shape, entries: Sequence[Any]) -> tuple[Any, ...]:
    """A spec's entries, with None for each that would not split its axis evenly."""
    pairs = zip(shape, entries, strict=True)
    return tuple(None if length % shard_count(mesh, entry) else entry for length, entry in pairs)


def split_like(
    like: Any, shapes: Sequence[Shape], fn: Callable[..., Sequence[Any]], *args: Any
) -> tuple[Any, ...]:
    """`fn(*args)`, whose results have `shapes`, each split as `like` is wherever that divides it.

    Explicit axes refuse a reshape or a slice that would not leave even shards, so `fn` sees them
    as Auto. XLA then communicates only where a shard really cuts a block or a run.
    """
    shardings = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(args)]
    split = [sharding for sharding in shardings if any(partitions(sharding.spec, 0))]
    if not split:
        return tuple(fn(*args))
    mesh = split[0].mesh
    entries = partitions(jax.typeof(like).sharding.spec, like.ndim)
    results = tuple(NamedSharding(mesh, jax.P(*where_even(mesh, x, entries))) for x in shapes)
    return on_auto_axes(lambda *args: tuple(fn(*args)), mesh, results)(*args)


def on_auto_axes(fn: Callable[..., Any], mesh: Any, out_sharding: Any) -> Callable[..., Any]:
    """`jax.sharding.auto_axes`, which also works where no mesh is set."""

    def call(*args: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            wrapped = jax.sharding.auto_axes(fn, axes=mesh.explicit_axes, out_sharding=out_sharding)
            return wrapped(*args)

    return call


def gathered_sharding(leaf: Any, axis: int, indices: Any) -> NamedSharding | None:
    """For `leaf` indexed along `axis`: split as `indices` is, and elsewhere as `leaf` is."""
    if not isinstance(leaf, jax.Array) and not isinstance(indices, jax.Array):
        return None
    shardings = [jax.typeof(x).sharding for x in (leaf, indices)]
    mesh = next((each.mesh for each in shardings if any(partitions(each.spec, 0))), None)
    if mesh is None:
        return None
    new = partitions(shardings[1].spec, indices.ndim)
    taken = {name for entry in new for name in mesh_axes_of(entry)}
    old = partitions(shardings[0].spec, leaf.ndim)
    kept = [entry if taken.isdisjoint(mesh_axes_of(entry)) else None for entry in old]
    return NamedSharding(mesh, jax.P(*kept[:axis], *new, *kept[axis + 1 :]))


def varying_alike(*values: Any) -> list[jax.Array]:
    """Under `shard_map`, a primitive's operands must all vary over the same mesh axes."""
    axes = frozenset().union(*(jax.typeof(value).manual_axis_type.varying for value in values))
    return [varying_over(value, axes) for value in values]


def decides_placement(result: ShapedArray) -> bool:
    """Whether the types alone say how the product is split."""
    mesh = result.sharding.mesh
    return bool(mesh.explicit_axes) and all(mesh.shape[axis] == 1 for axis in mesh.auto_axes)


def varying_over(value: jax.Array, axes: Collection[Any]) -> jax.Array:
    missing = frozenset(axes) - jax.typeof(value).manual_axis_type.varying
    return lax.pcast(value, tuple(sorted(missing, key=str)), to="varying") if missing else value
