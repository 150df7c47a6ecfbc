"""A grouped product on XLA's own ops: a loop over the groups, and over tiles of their rows.

No term of one group meets another's, even as a zero, and nothing grows with the number of groups.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgemm._kinds.ragged.edges import computed_edges
from jaxgemm._kinds.ragged.folding import Grouped
from jaxgemm._kinds.ragged.product import OFFSET, SIZES
from jaxgemm._primitives.per_device import all_on_xla
from jaxgemm._product.arrays import convert

_TILE_ROWS = (8, 512)  # the fewest and the most; between them, an average group's

# Of the carry, the tile's first row, and which of its rows to use.
Step = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def multiply_on_xla(
    grouped: Grouped, operands: Mapping[str, jax.Array], platform: str
) -> jax.Array:
    rows, segments = operands["a"].shape[0], len(operands[SIZES])
    count = segments * grouped.groups
    edges = computed_edges(operands[SIZES], operands.get(OFFSET), grouped.groups, rows // segments)
    edges += lax.iota(jnp.int32, segments)[:, None] * (rows // segments)
    starts, ends = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    tile = _tile_rows(rows, count)
    is_depth = grouped.ragged == "depth"
    layer = grouped.layer.summed(operands) if is_depth else grouped.layer
    row = layer.axes["a"][0]

    def over_tiles(group: jax.Array, step: Step, carry: jax.Array) -> jax.Array:
        def one_tile(index: jax.Array, carry: jax.Array) -> jax.Array:
            wanted = starts[group] + index * tile
            first = jnp.minimum(wanted, rows - tile)
            position = first + lax.iota(jnp.int32, tile)[:, None]
            return step(carry, first, (position >= wanted) & (position < ends[group]))

        tiles = -((starts[group] - ends[group]) // tile)
        return lax.fori_loop(jnp.int32(0), tiles, one_tile, carry)

    def part(role: str, group: jax.Array, first: jax.Array) -> jax.Array:
        value = operands[role]
        if role in grouped.stacked:
            return lax.dynamic_index_in_dim(value, group % len(value), keepdims=False)
        return lax.dynamic_slice_in_dim(value, first, tile) if row in layer.axes[role] else value

    def write_rows(group: jax.Array, result: jax.Array) -> jax.Array:
        def step(result: jax.Array, first: jax.Array, used: jax.Array) -> jax.Array:
            parts = (part(role, group, first) for role in layer.axes)
            (new,) = all_on_xla(*parts, product=layer, platform=platform)
            kept = jnp.where(used, new, lax.dynamic_slice_in_dim(result, first, tile))
            return lax.dynamic_update_slice_in_dim(result, kept, first, 0)

        return over_tiles(group, step, result)

    def sum_rows(group: jax.Array) -> jax.Array:
        def step(total: jax.Array, first: jax.Array, used: jax.Array) -> jax.Array:
            parts = (part(role, group, first) for role in layer.axes)
            masked = (jnp.where(used, x, jnp.zeros_like(x)) for x in parts)
            return total + all_on_xla(*masked, product=layer, platform=platform)[0]

        total = over_tiles(group, step, jnp.zeros(shape[1:], layer.dtype))
        return convert(total, grouped.layer.dtype)

    shape = grouped.result_shape(operands)
    if is_depth:
        return lax.map(sum_rows, lax.iota(jnp.int32, count))
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), write_rows, jnp.zeros(shape, layer.dtype))


def _tile_rows(rows: Any, groups: int) -> Any:
    fewest, most = _TILE_ROWS
    return jax.core.min_dim(rows, jax.core.min_dim(jax.core.max_dim(rows // groups, fewest), most))
