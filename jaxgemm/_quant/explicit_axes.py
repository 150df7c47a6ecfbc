"""Runs code that pads, splits and merges axes on arrays that Explicit mesh axes shard."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding

from jaxgemm._quant.blocks import Shape


def shard_count(mesh: Any, entry: Any) -> int:
    """How many pieces one entry of a PartitionSpec cuts an axis into."""
    if entry is None or entry is jax.P.UNCONSTRAINED:
        return 1
    return math.prod(mesh.shape[name] for name in (entry if isinstance(entry, tuple) else (entry,)))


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

    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(
            lambda *args: tuple(fn(*args)),
            axes=mesh.explicit_axes,
            out_sharding=tuple(map(sharding_of, shapes)),
        )(*args)
