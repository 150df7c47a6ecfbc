"""Sorts the rows of several segments into one, so that all those of a layer lie together."""

from __future__ import annotations

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxgemm._kinds.ragged.edges import computed_edges


@dataclasses.dataclass(frozen=True)
class RowOrder:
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
