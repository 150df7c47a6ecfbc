"""Where each group's rows start and end, clamped as the kernels clamp them, and their order."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def edges_of(sizes: jax.Array, rows: Any) -> jax.Array:
    """Along the last axis, 0 and then where each group ends. `sizes` is int32."""
    limit = jnp.asarray(rows).astype(jnp.uint32)
    steps = jnp.minimum(jnp.maximum(sizes, 0).astype(jnp.uint32), limit)
    # The sum reaches `rows` before it can wrap, and the running maximum then holds it there.
    ends = jnp.minimum(jnp.cumsum(steps, -1, jnp.uint32), limit)
    ends = lax.cummax(ends, sizes.ndim - 1).astype(jnp.int32)
    return jnp.pad(ends, [(0, 0)] * (sizes.ndim - 1) + [(1, 0)])


def computed_edges(sizes: jax.Array, offset: jax.Array | None, groups: int, rows: Any) -> jax.Array:
    """`[segments, groups + 1]`: the edges of the groups from `offset` on. Absent ones are empty."""
    segments, all_groups = sizes.shape
    if offset is None:
        offset = jnp.zeros(segments, jnp.int32)
    index = jnp.clip(offset, -groups, all_groups)[:, None] + lax.iota(jnp.int32, groups + 1)[None]
    return jnp.take_along_axis(edges_of(sizes, rows), jnp.clip(index, 0, all_groups), axis=1)


def sizes_within(sizes: jax.Array, start: jax.Array, rows: Any) -> jax.Array:
    """How many of the `rows` rows from `start` on each group has."""
    return jnp.diff(jnp.maximum(edges_of(sizes, start + rows), start))


@dataclasses.dataclass(frozen=True)
class RowOrder:
    """Sorts the rows of several segments into one, so that all those of a layer lie together."""

    sources: jax.Array  # for each sorted row, where it was. Rows in no group come last.
    sizes: jax.Array  # of each layer's group

    @classmethod
    def by_layer(
        cls, sizes: jax.Array, offset: jax.Array | None, rows: int, layers: jax.Array, count: int
    ) -> RowOrder:
        """`layers[segment, group]` is the one, of `count`, that those rows belong to."""
        edges = computed_edges(sizes, offset, layers.shape[1], rows)
        edges_before = functools.partial(
            jnp.searchsorted, v=lax.iota(jnp.int32, rows), side="right", method="scan_unrolled"
        )
        or_none = jnp.pad(layers, ((0, 0), (1, 1)), constant_values=count)
        layer_of_row = jnp.take_along_axis(or_none, jax.vmap(edges_before)(edges), axis=1)
        totals = jnp.zeros(count, jnp.int32).at[layers].add(jnp.diff(edges))
        return cls(jnp.argsort(layer_of_row.ravel(), stable=True), totals)

    def sort(self, rows: jax.Array) -> jax.Array:
        return _permuted(rows, self.sources)

    def unsort(self, rows: jax.Array) -> jax.Array:
        return _permuted(rows, jnp.argsort(self.sources))


def _permuted(rows: jax.Array, sources: jax.Array) -> jax.Array:
    return rows.at[sources].get(mode="promise_in_bounds", unique_indices=True)
