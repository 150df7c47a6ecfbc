"""`quantize(search=True)`: clips each block's extremes as far as that lowers its error."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import split_like
from jaxgemm._quant.blocks import Block, spread
from jaxgemm._quant.rounding import block_max, in_blocks, largest_value, round_on_xla

SEARCHED_TYPES = (dtypes.INT4, dtypes.UINT4, dtypes.FLOAT4)

# Each pair multiplies a block's least and greatest value. The first is plain rounding.
_SYMMETRIC = [(x, x) for x in np.linspace(1, 0.7, 13)]
_ASYMMETRIC = list(itertools.product(np.linspace(1, 0.82, 4), repeat=2))
_POWERS_OF_TWO = [(1, 1), (2, 2), (0.5, 0.5)]  # the MX rule itself clips, so a wider range may win


def round_with_search(
    x: jax.Array, code_type: np.dtype, block: Block, symmetric: bool
) -> tuple[jax.Array, ...]:
    """As `round_on_xla`. A block that no other range improves keeps the result of that."""
    plain = round_on_xla(x, code_type, block, symmetric)
    if x.size == 0:
        return plain

    def search(x: jax.Array, *plain: jax.Array) -> list[jax.Array]:
        return _searched(x, plain, block, symmetric)

    return split_like(x, [leaf.shape for leaf in plain], search, x, *plain)


def _searched(
    x: jax.Array, plain: tuple[jax.Array, ...], block: Block, symmetric: bool
) -> list[jax.Array]:
    code_type, is_integer = plain[0].dtype, dtypes.is_integer(plain[0].dtype)
    ratios = _POWERS_OF_TWO if not is_integer else _SYMMETRIC if symmetric else _ASYMMETRIC
    extremes = jnp.stack([-block_max(-x, block), block_max(x, block)], -1)
    blocks = in_blocks(x, block)
    inner = tuple(range(1, blocks.ndim, 2))

    def per_block(leaf: jax.Array) -> jax.Array:
        return jnp.expand_dims(leaf.astype(dtypes.FLOAT32), inner)

    def decoders(ratio: jax.Array) -> list[jax.Array]:
        """The scale and any zero point, which depend on a block's extremes alone."""
        clipped = (extremes * jnp.expand_dims(ratio, range(x.ndim))).astype(x.dtype)
        leaves = round_on_xla(clipped, code_type, (1,) * x.ndim + (None,), symmetric)
        return [leaf[..., 0] for leaf in leaves[1:]]

    def errors(leaves: list[jax.Array]) -> list[jax.Array]:
        """Squared, each times its value's magnitude; and squared alone.

        The latter clips the largest weights too readily, and a model leans most on those.
        """
        scale, *zero_point = map(per_block, leaves)
        values, step = blocks.astype(dtypes.FLOAT32), per_block(plain[1])
        rounded = (_codes(values, code_type, scale, *zero_point) - sum(zero_point)) * scale
        # In plain steps, so that the squares of very large or small values stay in range.
        misses = jnp.square((rounded - values) / step)
        misses = jnp.where(jnp.abs(rounded) > largest_value(x), np.inf, misses)
        return [(misses * jnp.abs(values / step)).sum(inner), misses.sum(inner)]

    def keep_better(best: list[jax.Array], ratio: jax.Array) -> tuple[list[jax.Array], None]:
        leaves = decoders(ratio)
        weighted, squared = errors(leaves)
        wins = (weighted < best[0]) & (squared <= plain_squared)
        pairs = zip([weighted, *leaves], best, strict=True)
        return [jnp.where(wins, *pair) for pair in pairs], None

    plain_weighted, plain_squared = errors(list(plain[1:]))
    first = [plain_weighted, *plain[1:]]
    (least, *leaves), _ = lax.scan(keep_better, first, jnp.array(ratios[1:], dtypes.FLOAT32))
    wide = (spread(leaf.astype(dtypes.FLOAT32), x.shape, block) for leaf in leaves)
    codes = _codes(x.astype(dtypes.FLOAT32), code_type, *wide)
    is_better = jnp.broadcast_to(spread(least < plain_weighted, x.shape, block), x.shape)
    kept = plain[0].astype(dtypes.FLOAT32)
    return [jnp.where(is_better, codes, kept).astype(code_type), *leaves]


def _codes(
    x: jax.Array, code_type: np.dtype, scale: jax.Array, zero_point: jax.Array | float = 0.0
) -> jax.Array:
    """The nearest, as f32. Symmetric integers too may take the lowest code."""
    steps = x / scale
    if dtypes.is_integer(code_type):
        limits = jnp.iinfo(code_type)
        return jnp.clip(jnp.round(steps) + zero_point, limits.min, limits.max)
    # By arithmetic, since XLA may drop a conversion to the codes and back.
    spacing = jnp.where(jnp.abs(steps) < 2, 0.5, jnp.where(jnp.abs(steps) < 4, 1.0, 2.0))
    top = float(jnp.finfo(code_type).max)
    return jnp.clip(jnp.round(steps / spacing) * spacing, -top, top)
