"""`quantize` in XLA's ops: round to nearest, with a scale from each block's extremes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import split_like
from jaxgemm._quant.blocks import Block, block_count, scale_shape, spread

F32 = jnp.finfo(dtypes.FLOAT32)
# In f32 ulps: how far a division may land above its true result.
DIVISION_ERROR = 4
# Against bf16 the kernels split a 4-bit code's scale into two terms, which is exact up to here.
TWO_TERM_DIGITS = 12


def round_on_xla(
    x: jax.Array, code_type: np.dtype, block: Block, symmetric: bool = True
) -> tuple[jax.Array, ...]:
    """The codes, the scales and any zero points."""
    leaves: Callable[..., list[jax.Array]] = _float_leaves
    if dtypes.is_integer(code_type):
        leaves = _symmetric_leaves if symmetric else _asymmetric_leaves
    has_zero_point = not symmetric or jnp.issubdtype(code_type, jnp.unsignedinteger)
    shapes = [x.shape] + [scale_shape(x.shape, block)] * (1 + has_zero_point)
    return split_like(x, shapes, lambda x: leaves(x, code_type, block), x)


def largest_fp8_scale(x: jax.Array, code_type: np.dtype) -> float:
    return _largest_scale(x, float(jnp.finfo(code_type).max), F32.nmant + 1)


def _symmetric_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    info, scale_type = jnp.iinfo(code_type), _integer_scale_type(x)
    middle = (info.min + info.max + 1) // 2
    top = info.max - middle
    largest = block_max(jnp.abs(x), block)
    scale = _usable(_rounded_up(largest / top, scale_type, code_type), largest)
    scale = jnp.minimum(scale, _largest_scale(x, top, _scale_digits(scale_type, code_type)))
    steps = jnp.clip(jnp.round(_in_steps(x, scale, block)), -top, top)
    leaves = [(steps + middle).astype(code_type), scale.astype(scale_type)]
    return (
        [*leaves, jnp.full_like(scale, middle, dtypes.byte_type(code_type))] if middle else leaves
    )


def _asymmetric_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    info, scale_type = jnp.iinfo(code_type), _integer_scale_type(x)
    span = info.max - info.min
    above, below = block_max(x, block), block_max(-x, block)
    scale = above / span + below / span  # their sum could overflow
    scale = _usable(_rounded_up(scale, scale_type, code_type), jnp.maximum(above, below))
    zero_point = info.min + jnp.clip(jnp.round(jnp.nan_to_num(below / scale)), 0, span)
    # Half a step past the largest finite value would dequantize to infinity.
    reach = jnp.floor(jnp.nan_to_num(largest_value(x) / scale * (1 - DIVISION_ERROR * F32.eps)))
    reach = spread(reach, x.shape, block)
    steps = jnp.clip(jnp.round(_in_steps(x, scale, block)), -reach, reach)
    codes = jnp.clip(steps + spread(zero_point, x.shape, block), info.min, info.max)
    return [
        codes.astype(code_type),
        scale.astype(scale_type),
        zero_point.astype(dtypes.byte_type(code_type)),
    ]


def _float_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    top = float(jnp.finfo(code_type).max)
    largest = block_max(jnp.abs(x), block)
    if code_type == dtypes.FLOAT4:
        # The MX rule: the largest value's exponent becomes the largest code's.
        power = _with_mantissa_cut(largest, F32.nmant) / 2 ** (jnp.finfo(code_type).maxexp - 1)
        scale, scale_type = _usable(power, largest), dtypes.E8M0
    else:
        scale, scale_type = _usable(largest / top, largest), dtypes.FLOAT32
        scale = jnp.minimum(scale, largest_fp8_scale(x, code_type))
    codes = jnp.clip(_in_steps(x, scale, block), -top, top)
    return [codes.astype(code_type), scale.astype(scale_type)]


def block_max(x: jax.Array, block: Block) -> jax.Array:
    """In f32, and at least 0. Infinities do not count, and NaN does."""
    x = x.astype(dtypes.FLOAT32)
    # NaN goes through as infinity, since the CPU backend's long reductions can lose it.
    x = jnp.where(jnp.isnan(x), np.inf, jnp.where(jnp.isinf(x), 0, x))
    blocks = in_blocks(x, block)
    largest = blocks.max(tuple(range(1, blocks.ndim, 2)), initial=0)
    return jnp.where(jnp.isinf(largest), np.nan, largest)


def in_blocks(x: jax.Array, block: Block) -> jax.Array:
    """Each axis becomes two: which block, and where in it. Zeros fill a short one."""
    counts = tuple(map(block_count, x.shape, block))
    sizes = [min_dim(size or length, length) for length, size in zip(x.shape, block, strict=True)]
    filling = [
        (0, n * size - have, 0) for n, size, have in zip(counts, sizes, x.shape, strict=True)
    ]
    filled = lax.pad(x, np.zeros((), x.dtype), filling)
    return filled.reshape(np.ravel([counts, sizes], "F").tolist())


def _in_steps(x: jax.Array, scale: jax.Array, block: Block) -> jax.Array:
    steps = x.astype(dtypes.FLOAT32) / spread(scale, x.shape, block)
    return jnp.where(jnp.isnan(steps), 0, steps)  # the scale carries the NaN


def _usable(scale: jax.Array, extent: jax.Array) -> jax.Array:
    """1 where `extent` is 0, NaN where it is NaN, and never a subnormal, which XLA may flush."""
    return jnp.where(extent > 0, jnp.maximum(scale, F32.smallest_normal), extent + 1)


def _scale_digits(scale_type: np.dtype, code_type: np.dtype) -> int:
    """The significant bits of an integer code's scale."""
    digits = int(jnp.finfo(scale_type).nmant) + 1
    return min(digits, TWO_TERM_DIGITS) if code_type in dtypes.PACKED_TYPES else digits


def _rounded_up(scale: jax.Array, scale_type: np.dtype, code_type: np.dtype) -> jax.Array:
    """The next scale that can be kept, as f32: rounding down would clip the block's extremes.

    It works on the bits, since XLA may drop a conversion to 16 bits and back.
    """
    rounded = scale
    if spare_bits := F32.nmant + 1 - _scale_digits(scale_type, code_type):
        rounded = _with_mantissa_cut(scale, spare_bits, carry=2**spare_bits - 1 - DIVISION_ERROR)
    if scale_type == dtypes.FLOAT16:
        step = float(jnp.finfo(dtypes.FLOAT16).smallest_subnormal)
        rounded = jnp.ceil(rounded / step) * step
    return rounded


def _with_mantissa_cut(x: jax.Array, bits: int, carry: int = 0) -> jax.Array:
    pattern = lax.bitcast_convert_type(x, jnp.uint32) + carry
    return lax.bitcast_convert_type(pattern >> bits << bits, dtypes.FLOAT32)


def _integer_scale_type(x: jax.Array) -> np.dtype:
    return x.dtype if x.dtype in dtypes.SCALE_TYPES else dtypes.FLOAT32


def largest_value(x: jax.Array) -> float:
    return min(float(jnp.finfo(x.dtype).max), float(F32.max))


def _largest_scale(x: jax.Array, top: float, digits: int) -> float:
    """The largest of that many bits under which the code `top` is still finite in `x`'s type."""
    fraction, exponent = np.frexp(largest_value(x) / top)
    return float(np.ldexp(np.floor(np.ldexp(fraction, digits)), exponent - digits))
