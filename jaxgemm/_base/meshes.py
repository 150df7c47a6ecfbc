"""Reads and rearranges the shardings that are part of a type."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, NamedSharding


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
