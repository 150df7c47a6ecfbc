"""A grouped product on XLA's own ops: a loop over the groups, and over tiles of their rows.

No term of one group meets another's, even as a zero, and nothing grows with the number of groups.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged.folding import Grouped
from jaxgemm._kinds.ragged.groups import computed_edges
from jaxgemm._kinds.ragged.product import OFFSET, SIZES, RaggedProduct
from jaxgemm._kinds.ragged.routing import Widen, checked_fold, why_it_cannot_fold
from jaxgemm._product.arrays import convert
from jaxgemm._product.product import MAX_DIMENSION
from jaxgemm._product.reference import on_xla
from jaxgemm._route.rewrites import Unfuse

_TILE_ROWS = (8, 512)  # the fewest and the most; between them, an average group's

# Of the carry, the tile's first row, and which of its rows to use.
Step = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


@on_xla.register
def _ragged_on_xla(
    product: RaggedProduct, operands: Mapping[str, jax.Array], platform: str
) -> Arrays:
    rest = functools.partial(_ragged_on_xla, platform=platform)
    if product.steps:
        return Unfuse(product, operands).apply(operands, rest)
    if 0 in product.sizes(operands).values():
        return (jnp.zeros(product.result_shape(operands), product.dtype),)
    if product.encoding and (why := why_it_cannot_fold(product, operands)):
        return Widen(product, operands, why).apply(operands, rest)
    fold = checked_fold(product, operands, MAX_DIMENSION)
    on_matrices = functools.partial(_grouped_on_xla, platform=platform)
    return fold.multiply(operands, lambda *folded: (on_matrices(*folded),))


def _grouped_on_xla(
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
            (new,) = on_xla(layer, layer.named(parts), platform)
            kept = jnp.where(used, new, lax.dynamic_slice_in_dim(result, first, tile))
            return lax.dynamic_update_slice_in_dim(result, kept, first, 0)

        return over_tiles(group, step, result)

    def sum_rows(group: jax.Array) -> jax.Array:
        def step(total: jax.Array, first: jax.Array, used: jax.Array) -> jax.Array:
            parts = (part(role, group, first) for role in layer.axes)
            masked = (jnp.where(used, x, jnp.zeros_like(x)) for x in parts)
            return total + on_xla(layer, layer.named(masked), platform)[0]

        total = over_tiles(group, step, jnp.zeros(shape[1:], layer.dtype))
        return convert(total, grouped.layer.dtype)

    shape = grouped.result_shape(operands)
    if is_depth:
        return lax.map(sum_rows, lax.iota(jnp.int32, count))
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), write_rows, jnp.zeros(shape, layer.dtype))


def _tile_rows(rows: Any, groups: int) -> Any:
    fewest, most = _TILE_ROWS
    return jax.core.min_dim(rows, jax.core.min_dim(jax.core.max_dim(rows // groups, fewest), most))
