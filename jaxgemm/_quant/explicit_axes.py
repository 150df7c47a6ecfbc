"""Pads, reshapes and gathers on arrays that Explicit mesh axes shard."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding

from jaxgemm._quant.blocks import Shape


def mesh_axes_of(entry: Any) -> tuple[Any, ...]:
    """The names in one entry of a PartitionSpec."""
    if entry is None or entry is jax.P.UNCONSTRAINED:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def shard_count(mesh: Any, entry: Any) -> int:
    return math.prod(mesh.shape[name] for name in mesh_axes_of(entry))


def entries_of(spec: jax.P, rank: int) -> tuple[Any, ...]:
    entries = tuple(spec.update(unreduced=frozenset(), reduced=frozenset()))
    return entries + (None,) * (rank - len(entries))


def split_like(
    like: Any, shapes: Sequence[Shape], fn: Callable[..., Sequence[Any]], *args: Any
) -> tuple[Any, ...]:
    """`fn(*args)`, whose results have `shapes`, each split as `like` is wherever that divides it.

    Explicit axes refuse a reshape or a slice that would not leave even shards, so `fn` sees them
    as Auto. XLA then communicates only where a shard really cuts a block or a run.
    """
    shardings = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(args)]
    split = [sharding for sharding in shardings if any(entries_of(sharding.spec, 0))]
    if not split:
        return tuple(fn(*args))
    mesh = split[0].mesh
    entries = entries_of(jax.typeof(like).sharding.spec, like.ndim)

    def sharding_of(shape: Shape) -> NamedSharding:
        pairs = zip(shape, entries, strict=True)
        kept = (None if length % shard_count(mesh, entry) else entry for length, entry in pairs)
        return NamedSharding(mesh, jax.P(*kept))

    return on_auto_axes(lambda *args: tuple(fn(*args)), mesh, tuple(map(sharding_of, shapes)))(
        *args
    )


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
    mesh = next((each.mesh for each in shardings if any(entries_of(each.spec, 0))), None)
    if mesh is None:
        return None
    new = entries_of(shardings[1].spec, indices.ndim)
    taken = {name for entry in new for name in mesh_axes_of(entry)}
    old = entries_of(shardings[0].spec, leaf.ndim)
    kept = [entry if taken.isdisjoint(mesh_axes_of(entry)) else None for entry in old]
    return NamedSharding(mesh, jax.P(*kept[:axis], *new, *kept[axis + 1 :]))
