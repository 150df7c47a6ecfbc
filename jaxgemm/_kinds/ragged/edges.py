"""Where each group's rows start and end, clamped as the kernels clamp them."""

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
